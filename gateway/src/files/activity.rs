//! What each user has under way on this node: their requests, and the room that uploads have claimed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use jangate_protocol::gateway::{ErrorKind, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const MAX_REQUESTS: usize = 16;
/// A page asks for all of its images at once, and those take turns instead of failing.
const SLOT_WAIT: Duration = Duration::from_secs(2);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By the user's folder.
#[derive(Default)]
pub(super) struct Activities(Mutex<HashMap<PathBuf, Weak<Activity>>>);

struct Activity {
    slots: Arc<Semaphore>,
    writing: Mutex<()>,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// What `limits.disk` left when the folder was last measured.
    room: u64,
    /// By uploads, which no measurement sees until they are published.
    claimed: u64,
}

impl Activities {
    pub(super) async fn take_slot(&self, folder: &Path) -> Result<Slot, Refusal> {
        let activity = self.of(folder);
        let Ok(Ok(_permit)) = timeout(SLOT_WAIT, activity.slots.clone().acquire_owned()).await
        else {
            let why = format!("you have {MAX_REQUESTS} requests for files under way already");
            return Err(ErrorKind::RateLimited.because(why));
        };
        Ok(Slot { activity, _permit })
    }

    fn of(&self, folder: &Path) -> Arc<Activity> {
        let mut all = lock(&self.0);
        all.get(folder).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, activity| activity.strong_count() > 0);
            let (slots, (writing, space)) = (Semaphore::new(MAX_REQUESTS), Default::default());
            let activity = Arc::new(Activity { slots: slots.into(), writing, space });
            all.insert(folder.into(), Arc::downgrade(&activity));
            activity
        })
    }
}

/// One of a user's requests.
pub(super) struct Slot {
    activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    /// Held to measure the folder and to publish a file, so that neither overtakes the other. Blocks.
    pub(super) fn lock_folder(&self) -> MutexGuard<'_, ()> {
        lock(&self.activity.writing)
    }

    pub(super) fn set_room(&self, room: u64) {
        lock(&self.activity.space).room = room;
    }

    pub(super) fn empty_claim(&self) -> Claim {
        Claim { activity: self.activity.clone(), bytes: 0 }
    }
}

/// Part of a user's room, until it is dropped.
pub(super) struct Claim {
    activity: Arc<Activity>,
    bytes: u64,
}

impl Claim {
    /// False, with nothing changed, if all of the user's claims would then not fit.
    pub(super) fn grow_to(&mut self, bytes: u64) -> bool {
        let (mut space, more) = (lock(&self.activity.space), bytes.saturating_sub(self.bytes));
        let fits = more <= space.room.saturating_sub(space.claimed);
        if fits {
            space.claimed += more;
            self.bytes += more;
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.activity.space).claimed -= self.bytes;
    }
}
