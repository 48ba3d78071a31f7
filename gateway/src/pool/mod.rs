//! The pool of children. Each is started ahead of need, serves one lease, and is never reused.

mod capacity;
mod child;
mod homes;
mod keeper;
mod ledger;
mod recipe;
mod supervisor;
pub(crate) mod users;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jangate_config::Config;
use jangate_os::{Spawner, check_writable};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use serde::Serialize;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use self::capacity::max_children;
pub(crate) use self::child::Child;
pub(crate) use self::homes::Homes;
use self::keeper::{Keeper, Message};
pub(crate) use self::recipe::Recipe;
use self::supervisor::Nursery;

const QUEUED_MESSAGES: usize = 256;
const MIN_QUEUE: usize = 16;
const DISK_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize)]
pub(crate) struct PoolStatus {
    pub(crate) max: usize,
    /// In any state, leased included.
    pub(crate) children: usize,
    pub(crate) profiles: Vec<ProfileStatus>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct ProfileStatus {
    pub(crate) name: String,
    pub(crate) warm: usize,
    pub(crate) starting: usize,
    /// Clients that wait for a child to start.
    pub(crate) waiting: usize,
    /// Its last child failed to start.
    pub(crate) failing: bool,
    /// One of its children has become warm.
    #[serde(skip)]
    proven: bool,
}

pub(crate) struct Pool {
    status: watch::Receiver<PoolStatus>,
    keeper: mpsc::Sender<Message>,
    /// One for each child that may be leased. It is free again once that child has been reaped.
    places: Arc<Semaphore>,
    /// One for each client that may wait for a place. Others are refused at once.
    queue: Semaphore,
    homes: Arc<Homes>,
    /// Held while the folders are checked.
    checking: Arc<Mutex<()>>,
    wait_timeout: Duration,
    start_timeout: Duration,
}

impl Pool {
    /// The task ends once `stopping` is cancelled and every child has gone.
    pub(crate) fn start(
        config: &Config,
        recipes: Vec<Recipe>,
        max: usize,
        homes: Homes,
        spawner: Spawner,
        stopping: CancellationToken,
    ) -> (Self, JoinHandle<()>) {
        let (keeper, messages) = mpsc::channel(QUEUED_MESSAGES);
        let profile = |recipe: &Recipe| ProfileStatus {
            name: recipe.profile.name.clone(),
            ..Default::default()
        };
        let (reports, status) = watch::channel(PoolStatus {
            max,
            children: 0,
            profiles: recipes.iter().map(profile).collect(),
        });
        let homes = Arc::new(homes);
        let pool = Self {
            homes: homes.clone(),
            checking: Arc::default(),
            status,
            keeper: keeper.clone(),
            places: Arc::new(Semaphore::new(max)),
            queue: Semaphore::new(MIN_QUEUE.max(max / 8)),
            wait_timeout: config.pool.wait_timeout,
            start_timeout: config.pool.start_timeout,
        };
        let nursery = Nursery {
            recipes,
            homes,
            spawner,
            keeper,
            stopping,
            settings: config.pool.clone(),
            max_line: config.limits.max_runtime_frame,
        };
        (pool, tokio::spawn(Keeper::new(nursery, max).run(messages, reports)))
    }

    pub(crate) fn status(&self) -> PoolStatus {
        self.status.borrow().clone()
    }

    /// Says why no profile can be leased. `storage` gives the folder of a profile's users.
    ///
    /// A pool that is only full passes: its leases still need their requests sent here.
    pub(crate) async fn check(&self, storage: impl Fn(&str) -> PathBuf) -> Result<(), String> {
        let storages: Vec<PathBuf> = self.startable().await.iter().map(|it| storage(it)).collect();
        if storages.is_empty() {
            return Err("no runtime can start".into());
        }
        let (homes, turn) = (self.homes.clone(), self.checking.clone());
        let look = move || {
            let unusable =
                |key, error: io::Error| format!("{key} cannot be written: {}", error.kind());
            homes.check().map_err(|error| unusable("server.data_dir", error))?;
            let verdicts = storages.iter().map(|folder| check_writable(folder));
            let best = verdicts.reduce(Result::or).unwrap_or(Ok(()));
            best.map_err(|error| unusable("server.users_dir", error))
        };
        // One at a time, so that a disk that hangs takes one thread, and not one for each probe.
        let looked = timeout(DISK_WAIT, async {
            let turn = turn.lock_owned().await;
            tokio::task::spawn_blocking(move || (look(), turn).0).await
        });
        looked
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| Err("the disk does not answer".into()))
    }

    /// The profiles whose children start. It waits a moment for the very first ones.
    async fn startable(&self) -> Vec<String> {
        const FIRST_START_WAIT: Duration = Duration::from_millis(800);
        let is_known = |it: &ProfileStatus| it.proven || it.failing || it.starting == 0;
        let mut status = self.status.clone();
        let _ = timeout(FIRST_START_WAIT, status.wait_for(|it| it.profiles.iter().any(is_known)))
            .await
            .map(drop);
        let status = status.borrow();
        let working = status.profiles.iter().filter(|it| is_known(it) && !it.failing);
        working.map(|profile| profile.name.clone()).collect()
    }

    /// Takes a warm child, and links its state folders to those in `state`.
    pub(crate) async fn lease(&self, profile: &str, state: PathBuf) -> Result<Child, Refusal> {
        let full = || ErrorKind::NoCapacity.because("every runtime is in use; try again shortly");
        let shelf = self
            .status
            .borrow()
            .profiles
            .iter()
            .position(|it| it.name == profile)
            .ok_or_else(full)?;
        let place = self.take_place().await.ok_or_else(full)?;
        // Long enough to wait behind one round of starts, and then for one's own.
        let linked = timeout(2 * self.start_timeout, self.take_linked(shelf, state));
        let mut child = linked.await.map_err(|_| full())??;
        child.hold(place);
        Ok(child)
    }

    async fn take_linked(&self, shelf: usize, state: PathBuf) -> Result<Child, Refusal> {
        loop {
            let child = self.take(shelf).await?;
            let (home, state, all) = (child.home.clone(), state.clone(), self.homes.clone());
            let link = move || match homes::link_state(&home, &state) {
                Err(error) if homes::is_full(&error) && all.is_on_disk(&home) => {
                    all.avoid_disk();
                    Ok(false)
                }
                linked => linked.map(|()| true),
            };
            let linked = tokio::task::spawn_blocking(link).await;
            let is_linked =
                linked.unwrap_or_else(|stopped| Err(stopped.into())).map_err(|error| {
                    tracing::error!(%error, "cannot prepare a user's folder in server.users_dir");
                    ErrorKind::NoCapacity
                        .because(format!("your folder cannot be prepared: {}", error.kind()))
                })?;
            if is_linked {
                return Ok(child);
            }
        }
    }

    async fn take_place(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Some(place);
        }
        let _queued = self.queue.try_acquire().ok()?;
        timeout(self.wait_timeout, self.places.clone().acquire_owned()).await.ok()?.ok()
    }

    async fn take(&self, shelf: usize) -> Result<Child, Refusal> {
        loop {
            let (waiter, answer) = oneshot::channel();
            self.keeper
                .send(Message::Wanted { shelf, waiter })
                .await
                .map_err(|_| Refusal::draining())?;
            let mut child = answer.await.map_err(|_| Refusal::draining())??;
            if !child.has_exited() {
                return Ok(child);
            }
        }
    }
}
