//! The pool of children. Each is started ahead of need, and only ever serves one owner.

mod capacity;
mod child;
mod homes;
mod kept;
mod manager;
mod readiness;
mod room;
mod sandbox;
mod scheduler;
mod setup;
mod spec;
mod supervisor;
mod users;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use jangate_broker::Broker;
use jangate_os::Spawner;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use self::capacity::Slot;
use self::capacity::Slots;
pub(crate) use self::child::Child;
pub(crate) use self::homes::Homes;
use self::kept::KeptChild;
pub(crate) use self::kept::{KeepFor, KeptUse};
use self::manager::{Manager, Message};
pub(crate) use self::setup::{PoolPlan, PoolSetup, PooledProfile};
use self::supervisor::Shared;
pub(crate) use self::users::{StoragePlan, check_storages, create_private_dir, prepare_project};
use crate::current_config::CurrentConfig;

const QUEUED_MESSAGES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PoolStatus {
    pub(crate) max: usize,
    /// Children in any state, leased ones included.
    pub(crate) children: usize,
    pub(crate) profiles: Vec<ProfileStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProfileStatus {
    pub(crate) name: String,
    pub(crate) warm: usize,
    pub(crate) starting: usize,
    /// Clients that wait for a child to start.
    pub(crate) waiting: usize,
    /// The profile's last child failed to start.
    pub(crate) failing: bool,
    /// The folder of the profile's users, if readiness counts on this profile.
    #[serde(skip)]
    ready_storage: Option<Arc<std::path::Path>>,
}

pub(crate) struct Pool {
    setup: watch::Sender<Arc<PoolSetup>>,
    status: watch::Receiver<PoolStatus>,
    manager: mpsc::Sender<Message>,
    slots: Slots,
    /// Told when a lease's slot is free again. The leases tell it of their own room too.
    pub(crate) room_changes: watch::Sender<()>,
    kept: std::sync::Mutex<VecDeque<KeptChild>>,
    homes: Arc<Homes>,
    /// Held while a readiness probe checks the folders.
    checking_folders: Arc<Mutex<()>>,
}

impl Pool {
    /// The returned task ends once `stopping` is cancelled and every child has been reaped.
    pub(crate) fn start(
        setup: PoolSetup,
        homes: Homes,
        broker: Arc<Broker>,
        spawner: Spawner,
        config: CurrentConfig,
        stopping: CancellationToken,
    ) -> (Self, JoinHandle<()>) {
        let (manager, messages) = mpsc::channel(QUEUED_MESSAGES);
        let (slots, homes) = (Slots::new(setup.max), Arc::new(homes));
        let (setup, setups) = watch::channel(Arc::new(setup));
        let room_changes = watch::Sender::new(());
        let shared = Shared {
            homes: homes.clone(),
            broker,
            spawner,
            config,
            manager: manager.clone(),
            room_changes: room_changes.clone(),
        };
        let (status, task) = Manager::spawn(shared, setups, messages, stopping);
        let (kept, checking_folders) = Default::default();
        (Self { setup, status, manager, slots, room_changes, kept, homes, checking_folders }, task)
    }

    /// Changes to a reloaded config. Spares are replaced, kept children end, and leased ones go on.
    pub(crate) fn apply(&self, setup: PoolSetup) {
        self.slots.resize(setup.max);
        self.setup.send_replace(Arc::new(setup));
        self.kept().clear();
        // The reload may have raised a limit.
        self.room_changes.send_replace(());
    }

    pub(crate) fn setup(&self) -> Arc<PoolSetup> {
        self.setup.borrow().clone()
    }

    pub(crate) fn status(&self) -> PoolStatus {
        self.status.borrow().clone()
    }

    /// The current version of the profile with this name.
    pub(crate) fn profile(&self, name: &str) -> Option<Arc<PooledProfile>> {
        self.setup.borrow().profiles.get(name).cloned()
    }

    /// Takes a warm child, and links its state folders to those in the folder `user`. A sandboxed
    /// command starts only now.
    ///
    /// The child is made for this very version of the profile, even if a reload has replaced it.
    pub(crate) async fn lease(
        &self,
        profile: &Arc<PooledProfile>,
        slot: Slot,
        user: PathBuf,
    ) -> Result<Child, Refusal> {
        let late =
            |_| ErrorKind::NoCapacity.because("no runtime started in time; try again shortly");
        let settings = &profile.spec.pool;
        // Long enough for the children that are already starting, and then for one more.
        let linked = timeout(2 * settings.start_timeout, self.take_linked(profile, user.clone()));
        let mut child = linked.await.map_err(late)??;
        child.slot = Some(slot);
        if let Some(job) = profile.spec.job(&child.home, &user, child.credential.access()) {
            Box::pin(supervisor::start_in_sandbox(&mut child, &job, &profile.spec)).await?;
        }
        Ok(child)
    }

    /// If the disk is too full for the links, it tries again with a child whose home is in memory.
    async fn take_linked(
        &self,
        profile: &Arc<PooledProfile>,
        user: PathBuf,
    ) -> Result<Child, Refusal> {
        loop {
            let child = self.take(profile).await?;
            let (home, user, all) = (child.home.clone(), user.clone(), self.homes.clone());
            let settings = profile.profile().clone();
            let link = move || match homes::link_user(&home, &user, &settings) {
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

    async fn take(&self, profile: &Arc<PooledProfile>) -> Result<Child, Refusal> {
        loop {
            let (waiter, answer) = oneshot::channel();
            let wanted = Message::Wanted { profile: profile.clone(), waiter };
            self.manager.send(wanted).await.map_err(|_| Refusal::draining())?;
            let mut child = answer.await.map_err(|_| Refusal::draining())??;
            if !child.has_exited() {
                return Ok(child);
            }
        }
    }
}
