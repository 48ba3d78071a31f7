//! What each user has used and holds, and whether they may have more.
//!
//! Every check is made in memory. Usage is stored, and sent to other nodes, in the background.

mod account;
mod charge;
mod counter;
mod due;
mod shared;
mod spending;
mod storing;
mod tally;

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::Identity;
use jangate_config::{Budget, Limits};
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::Store;

pub(crate) use self::account::{Account, HeldLease};
pub(crate) use self::charge::Charge;
pub(crate) use self::counter::Permit;
use self::due::DueUsers;
pub(crate) use self::spending::Budgets;
use self::spending::SharedTally;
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
    /// By issuer and tenant.
    tenants: DashMap<(String, String), SharedTally>,
    /// Those whose leases or sessions other nodes have to hear of.
    to_share: Arc<DueUsers>,
    to_store: DueUsers,
    /// Held while usage is stored. It has the number of the last update.
    storing: Arc<tokio::sync::Mutex<u64>>,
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
    pub(crate) fn new(config: CurrentConfig, store: Store, cluster: Option<Arc<Cluster>>) -> Self {
        let (accounts, tenants, to_share, to_store, storing) = Default::default();
        Self { accounts, config, store, cluster, tenants, to_share, to_store, storing }
    }

    /// Those of a token with these scopes, under its plans.
    pub(crate) fn limits(&self, scopes: &[String]) -> Limits {
        self.config.get().limits_for(scopes)
    }

    pub(crate) fn budgets(&self, owner: &Owner, scopes: &[String]) -> Budgets {
        let config = self.config.get();
        let tenant = if owner.tenant.is_some() { config.tenant_limits } else { Budget::default() };
        Budgets { user: config.limits_for(scopes).budget(), tenant }
    }

    pub(crate) fn account(&self, owner: &Owner) -> Arc<Account> {
        let new = || {
            let tenant = owner
                .tenant
                .clone()
                .map(|it| self.tenants.entry((owner.issuer.clone(), it)).or_default().clone());
            Arc::new(Account::new(
                owner.clone(),
                tenant,
                self.cluster.as_ref().map(|_| self.to_share.clone()),
            ))
        };
        self.accounts.entry(owner.clone()).or_insert_with(new).clone()
    }

    /// An error says which budget is spent.
    pub(crate) fn check_budgets(
        &self,
        account: &Account,
        budgets: &Budgets,
    ) -> Result<(), Refusal> {
        let checked =
            if budgets.is_any_set() { account.spending.check(budgets, today()) } else { Ok(()) };
        // What another node had spent may have been an estimate, and lower since.
        if checked.is_err() && self.want_totals(account, budgets) {
            self.to_store.add(&account.owner);
        }
        checked
    }

    /// Whether the caller could begin a turn now.
    pub(crate) async fn check_turn(
        self: &Arc<Self>,
        Identity { owner, scopes, .. }: &Identity,
    ) -> Result<(), Refusal> {
        let (account, budgets) = (self.account(owner), self.budgets(owner, scopes));
        self.refresh(&account, &budgets).await;
        self.check_budgets(&account, &budgets)?;
        account.take_turns(&self.limits(scopes), 0, Instant::now())
    }

    /// Where the user's work on large JSON queues.
    pub(crate) fn work_queue(&self, owner: &Owner) -> WorkQueue {
        self.account(owner).work_queue.clone()
    }

    /// Counts an HTTP request against `limits.frames_per_minute`. A lease counts its own frames.
    pub(crate) async fn spend_request(&self, caller: &Identity) -> Result<(), Refusal> {
        let spent = self.account(&caller.owner).spend_frame(
            &self.limits(&caller.scopes),
            0,
            Instant::now(),
        );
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
}
