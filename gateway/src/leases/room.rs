//! Finds room for a new lease, under its user's limits and in the pool. Where there is none, it
//! takes up offers.

use std::time::Duration;

use jangate_config::{Config, Limits};
use jangate_lease::policy::ClientKind;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Leases, Offer, Purpose, Urgency};
use crate::pool::Slot;
use crate::quota::{HeldLease, LeasePermit, Permit};

/// A user whose leases are all taken can still have this many that ask about threads, or close runs.
const EXTRA_LEASES: usize = 4;
/// Runs that have yet to begin leave this part of any limit to those whom someone waits for.
const FOREGROUND_PART: usize = 8;
/// How long an admission waits for offered leases to be given up.
const OFFER_WAIT: Duration = Duration::from_secs(3);
/// A place in the pool is free only once its child has gone. If that takes longer than this, the
/// offer was probably withdrawn, or the place has gone to another.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// A lease's room under its user's limits, until it is dropped.
pub(super) struct UsersRoom {
    /// A run's one session. It goes first, so that other nodes are told of both when the lease goes.
    _session: Option<Permit>,
    _lease: LeasePermit,
}

/// 0 is no limit.
fn lease_limit(limits: &Limits, purpose: &Purpose) -> usize {
    match (limits.leases_per_user, purpose) {
        (0, _) => 0,
        (limit, Purpose::Threads { .. } | Purpose::Run { urgency: Urgency::Closing, .. }) => {
            limit.saturating_add(EXTRA_LEASES)
        }
        (limit, Purpose::Run { urgency: Urgency::Background, .. }) => {
            limit - limit / FOREGROUND_PART
        }
        (limit, _) => limit,
    }
}

impl Leases {
    pub(crate) fn offer_back(&self, owner: &Owner) -> Offer {
        let offer = self.offers.add(owner);
        self.pool.room_changes.send_replace(());
        offer
    }

    /// Changes whenever a lease or a session has ended, a place in the pool is free again, there is a
    /// new [`Offer`], or the config has been reloaded. A change costs nothing while nobody waits for one.
    pub(crate) fn room_changes(&self) -> watch::Receiver<()> {
        self.pool.room_changes.subscribe()
    }

    /// Also says whether an offer was taken up for it.
    pub(super) async fn take_users_room(
        &self,
        owner: &Owner,
        held: HeldLease,
        purpose: &Purpose,
        limits: &Limits,
    ) -> Result<(UsersRoom, bool), Refusal> {
        let (account, client) = (self.quota.account(owner), purpose.client());
        let deadline = Instant::now() + OFFER_WAIT;
        let _in_order = account.admitting.lock().await;
        let (mut is_last_try, mut took_offer) = (false, false);
        loop {
            let lease = self.quota.take_lease(owner, held.clone(), lease_limit(limits, purpose));
            let room = lease.await.and_then(|lease| {
                let has_session = matches!(client, ClientKind::Run { .. });
                let session = has_session.then(|| account.take_session(limits)).transpose()?;
                Ok(UsersRoom { _session: session, _lease: lease })
            });
            // An RPC client is admitted without room for a session, but will most likely want one.
            let wants_session = client == ClientKind::Rpc
                && (1..=account.sessions()).contains(&limits.sessions_per_user);
            if room.is_ok() && !wants_session || is_last_try {
                return room.map(|room| (room, took_offer));
            }
            // Even with no offer there is a last try, since one may have just been given up unasked.
            is_last_try = match self.offers.take_up_of(owner) {
                Some(answered) => {
                    took_offer = true;
                    timeout_at(deadline, answered).await.is_err() || deadline <= Instant::now()
                }
                None => true,
            };
        }
    }

    /// `took_offer` says that a child is already on its way out for this lease.
    pub(super) async fn take_slot(
        &self,
        urgency: Urgency,
        took_offer: bool,
        config: &Config,
    ) -> Result<Slot, Refusal> {
        let slot = match self.try_take_slot(urgency) {
            Some(slot) => Some(slot),
            // Boxed, so that the usual admission is small.
            None if urgency == Urgency::Foreground => {
                Box::pin(self.wait_for_slot(took_offer, config.pool.wait_timeout)).await
            }
            None => Box::pin(self.wait_for_offered_slot(took_offer, urgency)).await,
        };
        slot.ok_or_else(|| {
            ErrorKind::NoCapacity.because("every runtime is in use; try again shortly")
        })
    }

    pub(super) fn may_take_slot(&self, urgency: Urgency) -> bool {
        urgency != Urgency::Background || {
            let (free, max) = self.pool.free_and_max_slots();
            free > max / FOREGROUND_PART
        }
    }

    /// False if a lease that does not wait would surely find the pool full.
    pub(crate) fn may_have_room(&self, urgency: Urgency) -> bool {
        self.pool.free_and_max_slots().0 > 0 && self.may_take_slot(urgency)
            || !self.offers.is_empty()
    }

    fn try_take_slot(&self, urgency: Urgency) -> Option<Slot> {
        self.may_take_slot(urgency).then(|| self.pool.try_take_slot()).flatten()
    }

    /// Waits in the pool's queue, and meanwhile takes up offers, those that are made later too.
    async fn wait_for_slot(&self, took_offer: bool, usual_wait: Duration) -> Option<Slot> {
        let expects_one = took_offer || !self.offers.is_empty();
        let wait = if expects_one { usual_wait.max(OFFER_WAIT) } else { usual_wait };
        let mut changes = self.room_changes();
        let taking_up = async {
            self.take_up_offers(took_offer).await;
            while changes.changed().await.is_ok() {
                self.take_up_offers(false).await;
            }
        };
        tokio::select! {
            biased;
            slot = self.pool.wait_for_slot(wait) => slot,
            () = taking_up => None,
        }
    }

    /// Waits only while an offer may free a place, and behind all who are in the pool's queue.
    async fn wait_for_offered_slot(&self, took_offer: bool, urgency: Urgency) -> Option<Slot> {
        let mut changes = self.room_changes();
        let freed = async {
            loop {
                if let Some(slot) = self.try_take_slot(urgency) {
                    return Some(slot);
                }
                changes.changed().await.ok()?;
            }
        };
        tokio::select! {
            biased;
            slot = freed => slot,
            _ = timeout(OFFER_WAIT, self.take_up_offers(took_offer)) => None,
        }
    }

    /// Takes up one after another, until there are no more. Drop it once there is a place.
    async fn take_up_offers(&self, took_offer: bool) {
        if took_offer {
            sleep(EXIT_WAIT).await;
        }
        while let Some(answered) = self.offers.take_up_any() {
            answered.await;
            sleep(EXIT_WAIT).await;
        }
    }
}
