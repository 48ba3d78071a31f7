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
use tokio::sync::Mutex;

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
    /// A cluster adds up nodes' usage by this, because it survives a restart and a node's id does not.
    store_id: String,
    /// Held from reading totals until they are stored, so that older ones cannot overwrite newer ones.
    storing: Mutex<()>,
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
    /// Reads today's usage from the store.
    pub(crate) async fn restore(
        config: CurrentConfig,
        store: Store,
        cluster: Option<Arc<Cluster>>,
    ) -> Result<Self, StoreError> {
        let used = store.usage_since(today(), None, u64::MAX).await?;
        let (store_id, storing) = (store.id().await?, Mutex::default());
        let changed = Arc::new(ChangedUsers::new(cluster.is_some()));
        let quota =
            Self { accounts: DashMap::new(), config, store, store_id, storing, cluster, changed };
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
        let _in_order = account.syncing.lock().await;
        if !account.add_lease(lease, limit) {
            return Err(too_many());
        }
        let permit = LeasePermit { account: account.clone(), id };
        if self.sync_within(&account, limit).await { Ok(permit) } else { Err(too_many()) }
    }

    /// Tells the other nodes which thread a lease runs in, if that was not known when it was taken.
    pub(crate) async fn name_thread(&self, owner: &Owner, lease_id: &str, digest: String) {
        let account = self.account(owner);
        account.name_thread(lease_id, digest);
        self.sync(&account).await;
    }

    /// The user's leases on every node, oldest first. This also brings their account up to date.
    pub(crate) async fn leases_of(&self, owner: &Owner) -> Vec<HeldLease> {
        let account = self.account(owner);
        self.sync(&account).await;
        account.leases()
    }

    /// This node's totals from `first_day` on: the newest day first, and in a day the most tokens first.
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
        let _in_order = self.storing.lock().await;
        let totals = self.unstored();
        if totals.is_empty() {
            return Ok(());
        }
        self.store.set_usage(totals.clone()).await?;
        for (owner, usage) in totals {
            self.account(&owner).note_stored(usage);
        }
        Ok(())
    }

    fn unstored(&self) -> Vec<(Owner, DayUsage)> {
        let mut totals = Vec::new();
        for account in &self.accounts {
            totals.extend(account.unstored().into_iter().map(|it| (account.owner.clone(), it)));
        }
        totals
    }
}
