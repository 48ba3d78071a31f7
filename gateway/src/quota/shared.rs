//! Limits across a cluster.
//!
//! A node writes all that a user has on it to Valkey, and reads back what they have on the others,
//! in one script. So writing twice does no harm, and an empty Valkey is simply written again.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use jangate_protocol::gateway::Owner;
use jangate_store::DayUsage;
use redis::Script;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::account::{Elsewhere, Holding};
use super::{Account, Quota};
use crate::clock::today;
use crate::cluster::{ClusterEvent, NODE_ID, SharedState};

const SYNCED_AT_ONCE: usize = 64;

static SYNC_USER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("user.lua")));

/// The users whom other nodes need to hear about.
pub(super) struct ChangedUsers {
    /// `None` on a lone node.
    owners: Option<Mutex<HashSet<Owner>>>,
    added: Notify,
}

impl ChangedUsers {
    pub(super) fn new(is_in_cluster: bool) -> Self {
        Self { owners: is_in_cluster.then(Mutex::default), added: Notify::new() }
    }

    pub(super) fn add(&self, owner: &Owner) {
        if let Some(owners) = &self.owners {
            owners.lock().unwrap_or_else(PoisonError::into_inner).insert(owner.clone());
            self.added.notify_one();
        }
    }

    fn take(&self) -> HashSet<Owner> {
        let Some(owners) = &self.owners else { return HashSet::new() };
        std::mem::take(&mut *owners.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What the script returns, and publishes to the other nodes.
#[derive(Deserialize)]
struct News {
    user: UserOnAllNodes,
}

/// The script passes each value on as the text that it was given.
#[derive(Deserialize)]
struct UserOnAllNodes {
    at: String,
    owner: String,
    day: String,
    /// By node id.
    holdings: HashMap<String, String>,
    /// By the id of each node's store.
    usage: HashMap<String, String>,
}

impl Quota {
    /// Tells Valkey what the user has on this node, and learns what they have on the others.
    pub(super) async fn sync(&self, account: &Account) {
        let _in_order = account.syncing.lock().await;
        self.sync_within(account, 0).await;
    }

    /// The same, but false if the user would have more than `lease_limit` leases. The caller holds
    /// the account's `syncing` lock. While Valkey is down, limits are per node.
    pub(super) async fn sync_within(&self, account: &Account, lease_limit: usize) -> bool {
        let Some(cluster) = &self.cluster else { return true };
        let Some(mut valkey) = cluster.connection() else {
            account.forget_other_nodes();
            return true;
        };
        let ((holding, used), user) = (account.on_this_node(today()), account.owner.digest());
        let mut script = SYNC_USER.key(cluster.nodes_key());
        script.key(cluster.key(&format!("holdings:{user}")));
        script.key(cluster.key(&format!("usage:{}:{user}", used.day)));
        script.arg(&*NODE_ID).arg(json!(holding).to_string()).arg(lease_limit);
        script.arg(&self.store_id).arg(json!([used.tokens, used.turns]).to_string());
        script.arg(cluster.news_channel()).arg(json!(account.owner).to_string()).arg(used.day);
        match cluster.check(script.invoke_async::<Option<String>>(&mut valkey).await) {
            Some(Some(news)) => {
                self.learn(news.as_bytes());
                true
            }
            Some(None) => false,
            None => true,
        }
    }

    /// Sends each change to Valkey as it comes. It never returns.
    pub(crate) async fn keep_in_sync(self: Arc<Self>) {
        loop {
            self.changed.added.notified().await;
            self.flush().await;
        }
    }

    /// Ignores news that is not about a user who has an account here.
    fn learn(&self, news: &[u8]) -> Option<()> {
        let News { user } = serde_json::from_slice(news).ok()?;
        let account = self.accounts.get(&serde_json::from_str(&user.owner).ok()?)?.clone();
        let day = user.day.parse().ok()?;
        let mut elsewhere = Elsewhere {
            as_of: user.at.parse().ok()?,
            holding: Holding::default(),
            usage: DayUsage::none_on(day),
        };
        for (_, holding) in user.holdings.iter().filter(|(node, _)| **node != *NODE_ID) {
            let Holding { leases, sessions } = serde_json::from_str(holding).unwrap_or_default();
            elsewhere.holding.leases.extend(leases);
            elsewhere.holding.sessions = elsewhere.holding.sessions.saturating_add(sessions);
        }
        for (_, usage) in user.usage.iter().filter(|(store_id, _)| **store_id != self.store_id) {
            let (tokens, turns) = serde_json::from_str(usage).unwrap_or((0, 0));
            elsewhere.usage.add(DayUsage { day, tokens, turns });
        }
        account.learn(elsewhere);
        Some(())
    }
}

impl SharedState for Quota {
    fn on_event(&self, event: ClusterEvent<'_>) {
        match event {
            ClusterEvent::News(news) => _ = self.learn(news),
            ClusterEvent::Joined | ClusterEvent::NodeLost => {
                self.accounts.iter().for_each(|account| account.tell_other_nodes());
            }
            ClusterEvent::Disconnected => {
                self.accounts.iter().for_each(|account| account.forget_other_nodes());
            }
        }
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        let sync = move |owner| async move { self.sync(&self.account(&owner)).await };
        Box::pin(stream::iter(self.changed.take()).for_each_concurrent(SYNCED_AT_ONCE, sync))
    }
}
