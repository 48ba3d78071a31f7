//! Storing each user's share of this node, and learning what they have on the others.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_store::Error as StoreError;
use jangate_store::shares::NewShare;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Account, Quota};
use crate::clock::today;
use crate::cluster::{ClusterEvent, NODE_ID, News, SharedState};

/// On Postgres a transaction keeps its users' admissions waiting. On SQLite each costs a sync.
const USERS_AT_ONCE_ON_POSTGRES: usize = 32;
const USERS_AT_ONCE: usize = 1024;
/// Short, because an admission waits for the answer.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// The users whom other nodes need to hear about.
pub(super) struct ChangedUsers {
    /// `None` on SQLite.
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

impl Quota {
    /// Brings the account up to date. False if the user would then have more than `lease_limit` leases on all
    /// nodes, where 0 is no limit. While Postgres is down or slow, limits are per node.
    pub(super) async fn sync(&self, account: &Arc<Account>, lease_limit: usize) -> bool {
        if self.cluster.as_ref().is_none_or(|cluster| !cluster.is_connected()) {
            return true;
        }
        let shared =
            timeout(PATIENCE, self.share(std::slice::from_ref(account), lease_limit)).await;
        shared.ok().and_then(Result::ok).unwrap_or_else(|| {
            account.tell_other_nodes();
            true
        })
    }

    pub(super) async fn share_all(&self, accounts: &[Arc<Account>]) -> Result<(), StoreError> {
        let at_once =
            if self.cluster.is_some() { USERS_AT_ONCE_ON_POSTGRES } else { USERS_AT_ONCE };
        for accounts in accounts.chunks(at_once) {
            self.share(accounts, 0).await?;
        }
        Ok(())
    }

    /// False if a share was refused.
    async fn share(
        &self,
        accounts: &[Arc<Account>],
        lease_limit: usize,
    ) -> Result<bool, StoreError> {
        let shares: Vec<_> = accounts.iter().map(|it| it.share(today(), lease_limit)).collect();
        let usage_in = |it: &NewShare| [&it.earlier[..], &[it.share.usage]].concat();
        let sent: Vec<_> = shares.iter().map(usage_in).collect();
        let answers = self.store.set_shares(shares).await?;
        let is_taken = answers.iter().all(Option::is_some);
        for ((account, sent), all) in accounts.iter().zip(sent).zip(answers) {
            let Some(all) = all else { continue };
            account.note_stored(&sent);
            account.learn(&all);
            let others = all.shares.iter().map(|it| it.node.as_str()).filter(|it| **it != *NODE_ID);
            if let Some(cluster) = self.cluster.as_ref().filter(|_| all.shares.len() > 1) {
                cluster.tell(others, &News::User(account.owner.clone(), all.clone()));
            }
        }
        Ok(is_taken)
    }

    /// Stores each change as it comes. It never returns.
    pub(crate) async fn keep_in_sync(self: Arc<Self>) {
        loop {
            self.changed.added.notified().await;
            let accounts: Vec<_> = self.changed.take().iter().map(|it| self.account(it)).collect();
            if self.share_all(&accounts).await.is_err() {
                accounts.iter().for_each(|account| account.tell_other_nodes());
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

impl SharedState for Quota {
    fn on_event(&self, event: ClusterEvent<'_>) {
        let share_again = |is_due: fn(&Account) -> bool| {
            self.accounts.iter().filter(|it| is_due(it)).for_each(|it| it.tell_other_nodes());
        };
        match event {
            ClusterEvent::News(News::User(owner, all)) => {
                self.accounts.get(owner).into_iter().for_each(|account| account.learn(all));
            }
            ClusterEvent::Joined => share_again(Account::has_share),
            ClusterEvent::NodeLost => share_again(Account::holds_any_elsewhere),
            ClusterEvent::Disconnected => {
                self.accounts.iter().for_each(|account| account.forget_other_nodes());
            }
            ClusterEvent::News(_) | ClusterEvent::Beat { .. } => {}
        }
    }
}
