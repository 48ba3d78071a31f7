//! What each user has used and holds, and whether they may have more.
//!
//! Every check is made in memory. Usage is stored, and sent to other nodes, in the background.

mod account;
mod counter;
mod for_lease;
mod shared;

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::Identity;
use jangate_config::Limits;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::{DayUsage, Error as StoreError, Store};

pub(crate) use self::account::{Account, HeldLease};
pub(crate) use self::counter::Permit;
use self::shared::ChangedUsers;
use crate::clock::today;
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::offload::WorkQueue;

/// A refusal is delayed by this much, so that a client in a tight loop is slowed and not just refused.
const REFUSAL_DELAY: Duration = Duration::from_millis(20);

pub(crate) struct Quota {
    accounts: DashMap<Owner, Arc<Account>>,
    config: CurrentConfig,
    store: Store,
    cluster: Option<Arc<Cluster>>,
    changed: Arc<ChangedUsers>,
}

/// A lease's place under `limits.leases_per_user`, until it is dropped.
pub(crate) struct LeasePermit {
    account: Arc<Account>,
    id: String,
}

impl Drop for LeasePermit {
    fn drop(&mut self) {
        self.account.remove_lease(&self.id);
    }
}

impl Quota {
    /// Reads today's usage from SQLite. On Postgres a user's is read at each admission, since other nodes add to it.
    pub(crate) async fn restore(
        config: CurrentConfig,
        store: Store,
        cluster: Option<Arc<Cluster>>,
    ) -> Result<Self, StoreError> {
        let used = match cluster {
            None => store.usage_since(today(), None, u64::MAX).await?,
            Some(_) => Vec::new(),
        };
        let changed = Arc::new(ChangedUsers::new(cluster.is_some()));
        let quota = Self { accounts: DashMap::new(), config, store, cluster, changed };
        used.into_iter().for_each(|(owner, usage)| quota.account(&owner).restore(usage));
        Ok(quota)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.config.get().limits.clone()
    }

    pub(crate) fn account(&self, owner: &Owner) -> Arc<Account> {
        let new =
            || Arc::new(Account::new(owner.clone(), self.config.clone(), self.changed.clone()));
        self.accounts.entry(owner.clone()).or_insert_with(new).clone()
    }

    /// Where the user's work on large JSON queues.
    pub(crate) fn work_queue(&self, owner: &Owner) -> WorkQueue {
        self.account(owner).work_queue.clone()
    }

    /// Counts an HTTP request against `limits.frames_per_minute`. A lease counts its own frames.
    pub(crate) async fn spend_request(&self, caller: &Identity) -> Result<(), Refusal> {
        let spent = self.account(&caller.owner).spend_frame(0, Instant::now());
        if spent.is_err() {
            tokio::time::sleep(REFUSAL_DELAY).await;
        }
        spent.map_err(|refusal| caller.attribute(refusal))
    }

    /// Refuses if the user would then have more than `limit` leases on all nodes. 0 is no limit.
    pub(crate) async fn take_lease(
        &self,
        owner: &Owner,
        lease: HeldLease,
        limit: usize,
    ) -> Result<LeasePermit, Refusal> {
        let too_many = || {
            ErrorKind::QuotaExceeded.because(format!(
                "you already hold {limit} leases, which is limits.leases_per_user"
            ))
        };
        let (account, id) = (self.account(owner), lease.id.clone());
        if !account.add_lease(lease, limit) {
            return Err(too_many());
        }
        let permit = LeasePermit { account: account.clone(), id };
        if self.sync(&account, limit).await { Ok(permit) } else { Err(too_many()) }
    }

    /// The user's leases on every node, oldest first. This also brings their account up to date.
    pub(crate) async fn leases_of(&self, owner: &Owner) -> Vec<HeldLease> {
        let account = self.account(owner);
        self.sync(&account, 0).await;
        account.leases()
    }

    /// All nodes' totals from `first_day` on: the newest day first, and in a day the most tokens first.
    pub(crate) async fn usage_since(
        &self,
        first_day: u64,
        subject: Option<String>,
        max_rows: u64,
    ) -> Result<Vec<(Owner, DayUsage)>, StoreError> {
        self.store().await?;
        self.store.usage_since(first_day, subject, max_rows).await
    }

    /// Stores the usage that has changed, and forgets the accounts that hold nothing.
    pub(crate) async fn store(&self) -> Result<(), StoreError> {
        let (now, day) = (Instant::now(), today());
        self.accounts
            .retain(|_, account| Arc::strong_count(account) > 1 || !account.is_blank(now, day));
        let unstored = self.accounts.iter().filter(|account| account.has_unstored_usage());
        let unstored: Vec<_> = unstored.map(|account| account.clone()).collect();
        self.share_all(&unstored).await
    }

    /// Deletes the shares of days that no node can still be counting.
    pub(crate) async fn forget_old_shares(&self) -> Result<(), StoreError> {
        self.store.forget_shares(today().saturating_sub(1)).await
    }
}
