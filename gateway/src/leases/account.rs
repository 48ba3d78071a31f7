//! A user's account as one lease uses it, and as the broker does for that lease's child.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_auth::Identity;
use jangate_broker::{Denial, Egress, Outcome, Payer, Room, Usage};
use jangate_config::{Limits, ModelChoice, Profile, Tokens};
use jangate_lease::{SessionPermit, Spent};
use jangate_protocol::event::Cost;
use jangate_protocol::gateway::{Owner, Refusal};

use super::{BufferLimit, LeaseHandle, Leases, Reservation};
use crate::clock::today;
use crate::current_config::CurrentConfig;
use crate::quota::{Account, Budgets, Charge, Quota};
use crate::telemetry::{LeaseNames, METRICS, ModelLabels, note_egress};

/// Stands for a name that a runtime has not given.
const UNKNOWN: &str = "unknown";

pub(super) struct LeaseAccount {
    this: Weak<Self>,
    owner: Owner,
    /// The back end that opened the lease for them.
    actor: Option<Owner>,
    run: Option<String>,
    /// Those of the lease's newest token, which decide its plans.
    scopes: Mutex<Arc<[String]>>,
    profile: Arc<Profile>,
    lease: LeaseHandle,
    account: Arc<Account>,
    quota: Arc<Quota>,
    config: CurrentConfig,
    buffer_limit: Arc<BufferLimit>,
    /// What its [`BrokerRoom`]s hold outside that limit.
    assured_bytes: Mutex<usize>,
    /// In this turn.
    has_used_broker: AtomicBool,
    /// The lease's totals when its last turn ended.
    before_turn: Mutex<Total>,
}

/// What a lease has been charged.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    tokens: i64,
    /// `None` until it uses a model whose cost is known.
    cost: Option<i64>,
}

impl Total {
    pub(super) fn cost(self) -> Option<Cost> {
        self.cost.map(|cost| Cost(cost.max(0) as u64))
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LeaseAccount {
    pub(super) fn new(
        leases: &Leases,
        caller: &Identity,
        profile: Arc<Profile>,
        lease: LeaseHandle,
        run: Option<String>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            owner: caller.owner.clone(),
            actor: caller.acted_by().cloned(),
            run,
            scopes: Mutex::new(caller.scopes[..].into()),
            profile,
            lease,
            account: leases.quota.account(&caller.owner),
            quota: leases.quota.clone(),
            config: leases.config.clone(),
            buffer_limit: leases.buffer_limit.clone(),
            assured_bytes: Mutex::default(),
            has_used_broker: false.into(),
            before_turn: Mutex::default(),
        })
    }

    pub(super) fn set_scopes(&self, scopes: &[String]) {
        *lock(&self.scopes) = scopes.into();
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is in use")
    }

    fn limits(&self) -> Limits {
        self.quota.limits(&lock(&self.scopes))
    }

    fn budgets(&self) -> Budgets {
        self.quota.budgets(&self.owner, &lock(&self.scopes))
    }

    /// Reads what the user has spent before this process, or on other nodes, if a budget applies.
    pub(super) async fn refresh(&self) {
        self.quota.refresh(&self.account, &self.budgets()).await;
    }

    /// By the prices in force, unless a reload has taken the model's away.
    fn open(&self, model: ModelChoice) -> Request {
        let config = self.config.get();
        let mut profiles =
            config.profiles.get(&self.profile.name).into_iter().chain([&self.profile]);
        let prices = profiles.find_map(|it| it.providers.prices_of(model.provider, model.model));
        Request {
            charge: self.quota.open_charge(
                &self.account,
                self.budgets(),
                &model.to_string(),
                prices,
            ),
            labels: ModelLabels::new(&self.profile, model),
            payer: self.shared(),
        }
    }
}

/// One request to a model, as it counts for the user, the lease and the metrics.
struct Request {
    charge: Charge,
    labels: ModelLabels,
    payer: Arc<LeaseAccount>,
}

impl jangate_lease::Charge for Request {
    fn set(&mut self, tokens: Tokens, cost: Option<Cost>) {
        let change = self.charge.set(tokens, cost);
        let total = &mut *lock(&self.payer.lease.charged);
        total.tokens = total.tokens.saturating_add(change.tokens);
        if cost.is_some() || self.charge.has_prices() {
            total.cost = Some(total.cost.unwrap_or(0).saturating_add(change.cost));
        }
    }
}

impl jangate_broker::Charge for Request {
    fn set(&mut self, Usage { tokens, cost }: Usage, is_writing: bool) {
        jangate_lease::Charge::set(self, tokens, cost);
        let LeaseAccount { quota, account, lease, .. } = &*self.payer;
        // A reload may have set a budget since the request began.
        if is_writing && let Err(refusal) = quota.check_budgets(account, &self.payer.budgets()) {
            lease.over_budget(refusal);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        METRICS.models.charged(&self.labels, self.charge.used());
    }
}

/// Memory that the broker holds for a lease's child. The lease may always hold one request of the
/// largest size, or a user's other buffers could fail a turn that is under way. The rest needs room.
struct BrokerRoom {
    payer: Arc<LeaseAccount>,
    /// Its part of what the lease may always hold.
    assured: usize,
    rest: Reservation,
}

impl Room for BrokerRoom {
    fn grow_to(&mut self, bytes: usize) -> bool {
        let limit = self.payer.config.get().limits.max_model_request;
        let held = &mut *lock(&self.payer.assured_bytes);
        let more = bytes.saturating_sub(self.assured).min(limit.saturating_sub(*held));
        (*held, self.assured) = (*held + more, self.assured + more);
        self.rest.grow_to(bytes.saturating_sub(self.assured))
    }
}

impl Drop for BrokerRoom {
    fn drop(&mut self) {
        *lock(&self.payer.assured_bytes) -= self.assured;
    }
}

impl Payer for LeaseAccount {
    fn user(&self) -> &Owner {
        &self.owner
    }

    fn note_request(&self) {
        self.has_used_broker.store(true, Ordering::Relaxed);
    }

    fn room(&self) -> Box<dyn Room> {
        Box::new(BrokerRoom {
            payer: self.shared(),
            assured: 0,
            rest: self.buffer_limit.reserve(&self.owner),
        })
    }

    fn admit<'a>(
        &'a self,
        model: ModelChoice<'a>,
    ) -> BoxFuture<'a, Result<Box<dyn jangate_broker::Charge>, Denial>> {
        let admitting = async move {
            self.refresh().await;
            let budgets = self.budgets();
            if let Err(refusal) = self.quota.check_budgets(&self.account, &budgets) {
                self.lease.over_budget(refusal.clone());
                return Err(Denial::BudgetSpent(refusal.message));
            }
            match self.open(model) {
                request if budgets.count_money() && !request.charge.has_prices() => {
                    Err(Denial::NoPrice)
                }
                request => Ok(Box::new(request) as _),
            }
        };
        admitting.boxed()
    }

    fn note_outcome(&self, provider: &str, outcome: Outcome) {
        METRICS.models.request_ended(provider, outcome.as_str());
    }

    fn note_egress(&self, host: &str, port: u16, outcome: Egress) {
        let names = LeaseNames { lease: self.lease.id().into(), run: self.run.clone() };
        note_egress(&self.owner, self.actor.as_ref(), &names, (host, port), outcome);
    }
}

impl jangate_lease::Quota for LeaseAccount {
    fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.account.spend_frame(&self.limits(), bytes, now)
    }

    fn pause_after(&self, bytes: usize, was_refused: bool, now: Instant) -> Option<Instant> {
        self.account.pause_after(&self.limits(), bytes, was_refused, now)
    }

    fn admit_turn(&self, now: Instant) -> Result<(), Refusal> {
        self.check_budget()?;
        self.account.take_turns(&self.limits(), 1, now)
    }

    fn record_turn(&self) {
        self.account.count_turn(today());
    }

    fn check_budget(&self) -> Result<(), Refusal> {
        self.quota.check_budgets(&self.account, &self.budgets())
    }

    fn has_used_broker(&self) -> bool {
        self.has_used_broker.load(Ordering::Relaxed)
    }

    fn open_charge(&self, provider: &str, model: &str) -> Box<dyn jangate_lease::Charge> {
        let [provider, model] =
            [provider, model].map(|name| if name.is_empty() { UNKNOWN } else { name });
        Box::new(self.open(ModelChoice { provider, model }))
    }

    fn end_turn(&self) -> Spent {
        self.has_used_broker.store(false, Ordering::Relaxed);
        let now = *lock(&self.lease.charged);
        let before = std::mem::replace(&mut *lock(&self.before_turn), now);
        let cost = now.cost.map(|cost| cost - before.cost.unwrap_or(0));
        Spent {
            tokens: (now.tokens - before.tokens).max(0) as u64,
            cost: Total { cost, ..now }.cost(),
        }
    }

    fn admit_session(&self) -> Result<SessionPermit, Refusal> {
        Ok(Box::new(self.account.take_session(&self.limits())?))
    }

    fn publish(&self) {
        self.account.tell_other_nodes();
    }
}
