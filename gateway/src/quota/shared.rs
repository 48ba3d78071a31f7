//! Telling other nodes of each user's leases and sessions, and learning what they hold on the others.

use std::sync::Arc;

use jangate_store::Error as StoreError;
use tokio::time::{sleep, timeout};

use super::storing::{PATIENCE, PAUSE_AFTER_ERROR};
use super::{Account, Quota};
use crate::clock::today;
use crate::cluster::{ClusterEvent, NODE_ID, News, SharedState};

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

    async fn share_all(&self, accounts: &[Arc<Account>]) -> Result<(), StoreError> {
        for accounts in accounts.chunks(self.users_at_once()) {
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
        let answers = self.store.set_shares(shares).await?;
        let is_taken = answers.iter().all(Option::is_some);
        for (account, all) in accounts.iter().zip(answers) {
            let Some(all) = all else { continue };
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
            self.to_share.added.notified().await;
            let accounts: Vec<_> = self.to_share.take().iter().map(|it| self.account(it)).collect();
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
            ClusterEvent::Joined => share_again(Account::has_leases),
            ClusterEvent::NodeLost => share_again(Account::holds_any_elsewhere),
            ClusterEvent::Disconnected => {
                self.accounts.iter().for_each(|account| account.forget_other_nodes());
            }
            ClusterEvent::News(_) | ClusterEvent::Beat { .. } => {}
        }
    }
}
