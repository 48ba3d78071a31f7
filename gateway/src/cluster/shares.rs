//! Each node's share of a user's limits.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use futures_util::{StreamExt, stream};
use jangate_auth::Owner;
use redis::Script;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::valkey::News;
use super::{Cluster, NODE_ID};
use crate::accounts::{DayUsage, Elsewhere};
use crate::app::App;
use crate::clock::today;

const SHARED_AT_ONCE: usize = 64;

static USER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("user.lua")));

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HeldLease {
    pub(crate) id: String,
    pub(crate) profile: String,
    /// Seconds since the Unix epoch.
    pub(crate) started_at: u64,
    /// A digest of the id of the chat whose turn it runs.
    pub(crate) chat: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) leases: Vec<HeldLease>,
    pub(crate) sessions: usize,
}

/// A user on every node. Valkey passes the parts on as text.
#[derive(Serialize, Deserialize)]
pub(super) struct View {
    at: String,
    owner: String,
    day: String,
    holdings: HashMap<String, String>,
    usage: HashMap<String, String>,
}

impl View {
    pub(super) fn apply(self, app: &App) {
        let (Ok(owner), Ok(day), Ok(at)) =
            (serde_json::from_str(&self.owner), self.day.parse(), self.at.parse())
        else {
            return;
        };
        let Some(account) = app.accounts.find(&owner) else { return };
        let mut elsewhere = Elsewhere {
            as_of: at,
            holding: Holding::default(),
            usage: DayUsage { day, ..DayUsage::default() },
        };
        for (_, holding) in self.holdings.iter().filter(|(node, _)| **node != *NODE_ID) {
            let Holding { leases, sessions } = serde_json::from_str(holding).unwrap_or_default();
            elsewhere.holding.leases.extend(leases);
            elsewhere.holding.sessions = elsewhere.holding.sessions.saturating_add(sessions);
        }
        for (_, usage) in self.usage.iter().filter(|(store, _)| **store != app.records.id) {
            let (tokens, turns) = serde_json::from_str(usage).unwrap_or((0, 0));
            elsewhere.usage.add(DayUsage { day, tokens, turns });
        }
        account.learn(elsewhere);
    }
}

impl Cluster {
    /// Tells Valkey what the user has on this node, and learns what they have on the others.
    pub(crate) async fn share(&self, app: &App, owner: &Owner) {
        let account = app.accounts.of(owner);
        let _in_order = account.sharing.lock().await;
        self.share_within(app, owner, 0).await;
    }

    /// False if that makes more than `lease_limit`. The caller holds the account's `sharing` lock.
    pub(crate) async fn share_within(&self, app: &App, owner: &Owner, lease_limit: usize) -> bool {
        let account = app.accounts.of(owner);
        let Some(mut valkey) = self.connection() else {
            account.forget_other_nodes();
            return true;
        };
        let leases = app.registry.of(owner).iter().map(HeldLease::from).collect();
        let (holding, used) =
            (Holding { leases, sessions: account.own_sessions() }, account.own_usage(today()));
        let user = owner.digest();
        let mut script = USER.key(self.key("nodes"));
        script
            .key(self.key(&format!("holdings:{user}")))
            .key(self.key(&format!("usage:{}:{user}", used.day)));
        script.arg(&self.own.id).arg(json!(holding).to_string()).arg(lease_limit);
        // Under the data folder's id, since a node that restarts goes on from its stored totals.
        script.arg(&app.records.id).arg(json!([used.tokens, used.turns]).to_string());
        script.arg(self.key("news")).arg(json!(owner).to_string()).arg(used.day);
        let Some(view) = self.note(script.invoke_async::<Option<String>>(&mut valkey).await) else {
            return true;
        };
        if let Some(Ok(News::User(view))) = view.as_deref().map(serde_json::from_str) {
            view.apply(app);
        }
        view.is_some()
    }

    pub(super) async fn share_changed(&self, app: &App) {
        let share = |owner| async move { self.share(app, &owner).await };
        stream::iter(app.accounts.changes.take()).for_each_concurrent(SHARED_AT_ONCE, share).await;
    }

    pub(super) async fn keep_sharing(self: Arc<Self>, app: Arc<App>) {
        loop {
            app.accounts.changes.arrived().await;
            self.share_changed(&app).await;
        }
    }
}
