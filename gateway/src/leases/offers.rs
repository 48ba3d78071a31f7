//! The leases whose holders can give them up, such as those of runs that wait for an answer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_protocol::gateway::Owner;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Ready once an offer that was taken up has been dropped. Its holder may still have kept the lease.
pub(super) type Answered = WaitForCancellationFutureOwned;

/// There is at most one for each lease.
#[derive(Clone, Default)]
pub(super) struct Offers(Arc<Mutex<Listed>>);

#[derive(Default)]
struct Listed {
    made: u64,
    oldest_first: BTreeMap<u64, Entry>,
}

struct Entry {
    owner: Owner,
    wanted: CancellationToken,
    dropped: CancellationToken,
}

impl Entry {
    fn take_up(&self) -> Answered {
        self.wanted.cancel();
        self.dropped.clone().cancelled_owned()
    }
}

/// Says that a lease's holder can give it up at any time. Dropping it withdraws the offer, and lets an
/// admission that has taken it up try again. So a holder that gives the lease up ends that first.
pub(crate) struct Offer {
    offers: Offers,
    number: u64,
    wanted: CancellationToken,
}

impl Offer {
    /// Waits until its user needs the lease, or anyone needs its child's place in the pool. Cancel safe.
    pub(crate) async fn wanted(&mut self) {
        self.wanted.cancelled().await;
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(entry) = self.offers.listed().oldest_first.remove(&self.number) {
            entry.dropped.cancel();
        }
    }
}

impl Offers {
    fn listed(&self) -> MutexGuard<'_, Listed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, owner: &Owner) -> Offer {
        let (mut listed, wanted) = (self.listed(), CancellationToken::new());
        listed.made += 1;
        let (number, dropped) = (listed.made, CancellationToken::new());
        let entry = Entry { owner: owner.clone(), wanted: wanted.clone(), dropped };
        listed.oldest_first.insert(number, entry);
        Offer { offers: self.clone(), number, wanted }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.listed().oldest_first.is_empty()
    }

    /// For room under a user's limits. One that is already wanted, for its place in the pool, comes
    /// before an older one, since it frees that room as well.
    pub(super) fn take_up_of(&self, owner: &Owner) -> Option<Answered> {
        let listed = self.listed();
        let own = listed.oldest_first.values().filter(|entry| entry.owner == *owner);
        own.min_by_key(|entry| !entry.wanted.is_cancelled()).map(Entry::take_up)
    }

    /// For a place in the pool. One that is already wanted has its place spoken for.
    pub(super) fn take_up_any(&self) -> Option<Answered> {
        let listed = self.listed();
        listed.oldest_first.values().find(|entry| !entry.wanted.is_cancelled()).map(Entry::take_up)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn owner(subject: &str) -> Owner {
        Owner { issuer: "i".into(), tenant: None, subject: subject.into() }
    }

    fn which_are_wanted<const N: usize>(offers: &mut [Offer; N]) -> [bool; N] {
        offers.each_mut().map(|offer| offer.wanted().now_or_never().is_some())
    }

    #[test]
    fn the_oldest_offer_that_helps_is_taken_up() {
        let offers = Offers::default();
        let mut made = ["ada", "bo", "bo", "ada"].map(|name| offers.add(&owner(name)));
        assert!(offers.take_up_of(&owner("cy")).is_none());
        assert!(offers.take_up_of(&owner("bo")).is_some());
        assert_eq!(which_are_wanted(&mut made), [false, true, false, false]);
        assert!(offers.take_up_any().is_some() && offers.take_up_any().is_some());
        assert_eq!(which_are_wanted(&mut made), [true, true, true, false]);
    }

    #[test]
    fn a_lease_that_is_being_given_up_serves_its_user_too_but_not_a_second_place() {
        let offers = Offers::default();
        let [first, second] = ["ada"; 2].map(|name| offers.add(&owner(name)));
        let both = [offers.take_up_any(), offers.take_up_of(&owner("ada"))];
        let mut both = both.map(|answered| Box::pin(answered.unwrap()));
        let mut are_answered = || both.each_mut().map(|it| it.now_or_never().is_some());
        assert!(!second.wanted.is_cancelled());
        drop(second);
        assert!(offers.take_up_any().is_none());
        assert_eq!(are_answered(), [false; 2]);
        drop(first);
        assert_eq!(are_answered(), [true; 2]);
        assert!(offers.is_empty());
    }

    #[test]
    fn whoever_takes_up_an_offer_as_it_is_withdrawn_is_not_left_waiting() {
        let offers = Offers::default();
        for _ in 0..500 {
            let offer = offers.add(&owner("ada"));
            let withdrawing = std::thread::spawn(|| drop(offer));
            let answered = offers.take_up_any();
            withdrawing.join().unwrap();
            assert!(answered.is_none_or(|it| it.now_or_never().is_some()) && offers.is_empty());
        }
    }
}
