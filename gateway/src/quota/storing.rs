//! Storing usage, and learning what the store and the other nodes have of it.
//!
//! A node has one such operation at a time, so each answer holds exactly what was sent before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jangate_store::Error as StoreError;
use jangate_store::usage::{ReportQuery, ReportRow, UsageUpdate, UsageUpdates};
use tokio::time::{sleep, timeout_at};

use super::spending::Spending;
use super::{Account, Budgets, Quota};
use crate::clock::{first_of_month, today};
use crate::cluster::NODE_ID;
use crate::tasks;

/// On Postgres each user takes several round trips, while admissions wait. On SQLite each batch costs a sync.
const USERS_AT_ONCE_ON_POSTGRES: usize = 32;
const USERS_AT_ONCE: usize = 1024;
/// Short, because a request waits for the answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// On SQLite it waits only once, and until then nothing is known of what the user has spent.
const PATIENCE_ON_SQLITE: Duration = Duration::from_secs(10);
/// A node that was cut off for longer would count its last day twice.
const DAYS_OF_UPDATES_KEPT: u64 = 35;
pub(super) const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A request is charged to the day on which it began, so yesterday is still being counted.
pub(super) fn first_open_day() -> u64 {
    today().saturating_sub(1)
}

impl Quota {
    pub(super) fn users_at_once(&self) -> usize {
        if self.cluster.is_some() { USERS_AT_ONCE_ON_POSTGRES } else { USERS_AT_ONCE }
    }

    /// Asks that the account's next update reads what these budgets need. Returns whether they need any.
    pub(super) fn want_totals(
        &self,
        account: &Account,
        Budgets { user, tenant }: &Budgets,
    ) -> bool {
        account.spending.want_totals(user.is_set(), tenant.is_set(), self.cluster.is_some())
    }

    /// Makes sure that a check of these budgets sees every request that has ended. With no budget it
    /// costs nothing, and on SQLite only the first call reads.
    pub(crate) async fn refresh(self: &Arc<Self>, account: &Account, budgets: &Budgets) {
        if self.want_totals(account, budgets) {
            self.update_now(account).await;
        }
    }

    /// The same for figures that are shown. It stores them too, so no crash takes back what a user has seen.
    pub(crate) async fn refresh_to_show(self: &Arc<Self>, account: &Account, budgets: &Budgets) {
        account.spending.want_totals(true, budgets.tenant.is_set(), self.cluster.is_some());
        self.update_now(account).await;
    }

    /// While the store is down or slow, budgets go by what this node knows.
    async fn update_now(self: &Arc<Self>, account: &Account) {
        if self.cluster.as_ref().is_some_and(|cluster| !cluster.is_connected()) {
            return;
        }
        self.to_store.add(&account.owner);
        let patience = if self.cluster.is_some() { PATIENCE } else { PATIENCE_ON_SQLITE };
        let deadline = (Instant::now() + patience).into();
        let Ok(mut version) = timeout_at(deadline, self.storing.clone().lock_owned()).await else {
            return;
        };
        // Whoever had the turn before has taken along all who were waiting.
        if self.to_store.contains(&account.owner) {
            let quota = self.clone();
            // In a task, since an update that was given up halfway would lose count of what is stored.
            let _ = timeout_at(
                deadline,
                tasks::spawn(async move { _ = quota.update_due(&mut version).await }),
            )
            .await;
        }
    }

    /// Stores each request's usage as it ends. It never returns.
    pub(crate) async fn store_as_due(self: Arc<Self>) {
        loop {
            self.to_store.added.notified().await;
            let stored = self.update_due(&mut *self.storing.lock().await).await;
            if stored.is_err() {
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    async fn update_due(&self, version: &mut u64) -> Result<(), StoreError> {
        let accounts: Vec<_> = self.to_store.take().iter().map(|it| self.account(it)).collect();
        let mut outcome = Ok(());
        for accounts in accounts.chunks(self.users_at_once()) {
            outcome = outcome.and(self.update(accounts, version).await);
        }
        outcome
    }

    /// Stores all usage that has changed, and forgets the accounts that hold nothing.
    pub(crate) async fn store(&self) -> Result<(), StoreError> {
        let changed: Vec<_> = {
            // An update that is under way may yet fail, and its accounts then count as changed again.
            let _turn = self.storing.lock().await;
            let (now, first_day) = (Instant::now(), first_open_day());
            self.accounts.retain(|_, account| {
                !account.spending.forget_before(first_day)
                    || Arc::strong_count(account) > 1
                    || !account.is_blank(now)
            });
            self.tenants.retain(|_, tally| Arc::strong_count(tally) > 1);
            self.accounts
                .iter()
                .filter(|it| it.spending.is_changed())
                .map(|it| it.clone())
                .collect()
        };
        for accounts in changed.chunks(self.users_at_once()) {
            self.update(accounts, &mut *self.storing.lock().await).await?;
        }
        Ok(())
    }

    /// Those that only read go apart, so that a full disk does not hide what users have spent.
    async fn update(&self, accounts: &[Arc<Account>], version: &mut u64) -> Result<(), StoreError> {
        let updates = accounts
            .iter()
            .filter_map(|it| Some((&it.spending, it.spending.take_update(&it.owner)?)));
        let (reads, writes) = updates.partition(|(_, update)| update.days.is_empty());
        self.send(writes, version).await.and(self.send(reads, version).await)
    }

    async fn send(
        &self,
        updates: Vec<(&Spending, UsageUpdate)>,
        version: &mut u64,
    ) -> Result<(), StoreError> {
        if updates.is_empty() {
            return Ok(());
        }
        *version += 1;
        let (spendings, users): (Vec<_>, Vec<_>) = updates.into_iter().unzip();
        let (sent, today): (Vec<_>, _) = (users.iter().map(Spending::sums_of).collect(), today());
        let (node, first_of_month) = (NODE_ID.clone(), first_of_month(today));
        let answers = self
            .store
            .update_usage(UsageUpdates { node, version: *version, today, first_of_month, users })
            .await;
        // All are noted before any total is taken, since a tenant's total holds several of them.
        spendings.iter().zip(&sent).for_each(|(it, sent)| it.note_outcome(sent, answers.is_ok()));
        spendings.iter().zip(answers?).for_each(|(it, totals)| it.learn(today, totals));
        Ok(())
    }

    /// All nodes' totals, with all that this node has counted.
    pub(crate) async fn report(
        self: &Arc<Self>,
        query: ReportQuery,
    ) -> Result<Vec<ReportRow>, StoreError> {
        let quota = self.clone();
        // In a task, as above, since the request can be dropped.
        tokio::spawn(async move { quota.store().await }).await.unwrap_or(Ok(()))?;
        self.store.usage_report(query).await
    }

    /// Deletes what the store keeps of each node, for the days that none can still be counting.
    pub(crate) async fn forget_old_days(&self) -> Result<(), StoreError> {
        let forgotten = self.store.forget_shares(first_open_day()).await;
        forgotten
            .and(self.store.forget_node_usage(today().saturating_sub(DAYS_OF_UPDATES_KEPT)).await)
    }
}
