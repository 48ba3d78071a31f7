//! One user's usage of models: on this node by day and model, and with their tenant on all nodes. No I/O.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_config::Budget;
use jangate_protocol::gateway::{Owner, Refusal};
use jangate_store::usage::{Totals, UsageUpdate, Used, UsedByModel, UsersTotals};

use super::tally::{Spender, Tally};

/// A pattern lets users name any model, and some servers answer to every name.
const MAX_MODELS_A_DAY: usize = 64;
const OTHER_MODELS: &str = "other";

pub(super) type SharedTally = Arc<Mutex<Tally>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The budgets that hold for one token.
#[derive(Clone, Copy)]
pub(crate) struct Budgets {
    pub(crate) user: Budget,
    /// Not set for a user who has no tenant.
    pub(crate) tenant: Budget,
}

impl Budgets {
    pub(crate) fn is_any_set(&self) -> bool {
        self.user.is_set() || self.tenant.is_set()
    }

    pub(crate) fn count_money(&self) -> bool {
        self.user.counts_money() || self.tenant.counts_money()
    }
}

#[derive(Default)]
struct Day {
    used: UsedByModel,
    /// What the store is known to have of it, over all models.
    stored: Used,
    is_changed: bool,
}

#[derive(Default)]
struct State {
    /// In this process.
    days: BTreeMap<u64, Day>,
    tally: Tally,
    /// What the next update has to read.
    wants_user: bool,
    wants_tenant: bool,
}

pub(crate) struct Spending {
    state: Mutex<State>,
    tenant: Option<SharedTally>,
}

fn sum(used: &UsedByModel) -> Used {
    used.values().fold(Used::default(), |sum, it| sum + *it)
}

impl Spending {
    pub(super) fn new(tenant: Option<SharedTally>) -> Self {
        Self { state: Mutex::default(), tenant }
    }

    /// The name that a request to `model` is counted under.
    pub(super) fn name_for(&self, day: u64, model: String) -> String {
        let used = &mut lock(&self.state).days;
        let used = &mut used.entry(day).or_default().used;
        // A refused request leaves nothing, and so frees its name.
        used.retain(|_, it| *it != Used::default());
        if used.len() < MAX_MODELS_A_DAY || used.contains_key(&model) {
            model
        } else {
            OTHER_MODELS.into()
        }
    }

    /// `change` is negative where an estimate was too high.
    pub(super) fn add(&self, day: u64, model: &str, change: Used) {
        let mut state = lock(&self.state);
        let Day { used, is_changed, .. } = state.days.entry(day).or_default();
        match used.get_mut(model) {
            Some(used) => *used += change,
            None => drop(used.insert(model.into(), change)),
        }
        *is_changed = true;
        state.tally.add(day, change);
        self.tenant.iter().for_each(|tenant| lock(tenant).add(day, change));
    }

    pub(super) fn check(&self, budgets: &Budgets, day: u64) -> Result<(), Refusal> {
        lock(&self.state).tally.check(&budgets.user, Spender::User, day)?;
        self.tenant.iter().try_for_each(|it| lock(it).check(&budgets.tenant, Spender::Tenant, day))
    }

    /// The user's, and their tenant's.
    pub(crate) fn totals(&self, day: u64) -> (Totals, Option<Totals>) {
        (lock(&self.state).tally.on(day), self.tenant.as_ref().map(|it| lock(it).on(day)))
    }

    /// Asks the next update for totals, unless they are known and only this node adds to them.
    /// Returns whether it has asked.
    pub(super) fn want_totals(
        &self,
        of_user: bool,
        of_tenant: bool,
        has_other_nodes: bool,
    ) -> bool {
        let mut state = lock(&self.state);
        let is_needed = |tally: &Tally| has_other_nodes || !tally.has_read_store;
        let of_user = of_user && is_needed(&state.tally);
        let of_tenant = of_tenant && self.tenant.as_ref().is_some_and(|it| is_needed(&lock(it)));
        state.wants_user |= of_user;
        state.wants_tenant |= of_tenant;
        of_user || of_tenant
    }

    pub(super) fn is_changed(&self) -> bool {
        lock(&self.state).days.values().any(|day| day.is_changed)
    }

    /// `None` if there is nothing to write or read. Its outcome has to be noted before the next is taken.
    pub(super) fn take_update(&self, owner: &Owner) -> Option<UsageUpdate> {
        let State { days, wants_user, wants_tenant, .. } = &mut *lock(&self.state);
        let changed = days.iter_mut().filter_map(|(number, day)| {
            std::mem::take(&mut day.is_changed).then(|| (*number, day.used.clone()))
        });
        let (days, reads_user, reads_tenant): (Vec<_>, _, _) =
            (changed.collect(), std::mem::take(wants_user), std::mem::take(wants_tenant));
        (!days.is_empty() || reads_user || reads_tenant).then(|| UsageUpdate {
            owner: owner.clone(),
            days,
            reads_user,
            reads_tenant,
        })
    }

    /// What [`Self::note_outcome`] needs of an update.
    pub(super) fn sums_of(update: &UsageUpdate) -> Vec<(u64, Used)> {
        update.days.iter().map(|(day, used)| (*day, sum(used))).collect()
    }

    pub(super) fn note_outcome(&self, sent: &[(u64, Used)], is_stored: bool) {
        let State { days, tally, .. } = &mut *lock(&self.state);
        for &(number, sent) in sent {
            let day = days.entry(number).or_default();
            if is_stored {
                let change = sent - std::mem::replace(&mut day.stored, sent);
                tally.note_stored(number, change);
                self.tenant.iter().for_each(|tenant| lock(tenant).note_stored(number, change));
            } else {
                day.is_changed = true;
            }
        }
    }

    pub(super) fn learn(&self, day: u64, UsersTotals { user, tenant }: UsersTotals) {
        user.into_iter().for_each(|totals| lock(&self.state).tally.learn(day, totals));
        self.tenant.iter().zip(tenant).for_each(|(tally, totals)| lock(tally).learn(day, totals));
    }

    /// Forgets the stored days before `first_day`, and says whether none is left. A day that the
    /// node may still add to has to stay, since each update replaces the last.
    pub(super) fn forget_before(&self, first_day: u64) -> bool {
        let days = &mut lock(&self.state).days;
        days.retain(|number, day| *number >= first_day || day.is_changed);
        days.is_empty()
    }
}
