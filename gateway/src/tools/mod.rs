//! Tool hosts: remote services that offer toolsets to every user's sessions.
//!
//! The [`router`] decides where calls go. [`ToolHosts`] puts it behind a lock, and delivers what it
//! decides through queues, so that no tool host or lease ever waits for another.

mod call;
mod connection;
mod for_lease;
pub(crate) mod nodes;
mod registration;
mod replica;
mod router;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use jangate_config::{Config, ConfigError, Profile};
use jangate_lease::toolsets::ToolAnswer;
use jangate_protocol::jsonrpc::RpcError;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

pub(crate) use self::connection::{HostConnections, admit_host};
pub(crate) use self::for_lease::AnswerSink;
use self::registration::Registration;
pub(crate) use self::replica::ToolsetStatus;
use self::router::{HostId, Output, Router, TurnId};

/// A tool host that falls this many messages behind is cut off.
const QUEUED_FOR_HOST: usize = 4096;

enum ToHost {
    Frame(Bytes),
    /// `gateway/tools/drain` can now be answered.
    Drained,
}

#[derive(Default)]
struct State {
    router: Router,
    /// Each profile's toolsets. They go into one session, so their tools' names must not clash.
    groups: Vec<Vec<String>>,
    hosts: HashMap<HostId, mpsc::Sender<ToHost>>,
    turns: HashMap<TurnId, Arc<dyn AnswerSink>>,
}

pub(crate) struct ToolHosts {
    state: Mutex<State>,
    started: Instant,
    registrations: watch::Sender<()>,
}

impl ToolHosts {
    pub(crate) fn new<'a>(profiles: impl Iterator<Item = &'a Arc<Profile>>) -> Arc<Self> {
        let (state, registrations) = (Mutex::default(), watch::Sender::new(()));
        let hosts = Self { state, started: Instant::now(), registrations };
        hosts.set_groups(profiles);
        Arc::new(hosts)
    }

    /// Sets the profiles that later registrations are checked against.
    pub(crate) fn set_groups<'a>(&self, profiles: impl Iterator<Item = &'a Arc<Profile>>) {
        self.with(|state| {
            state.groups = profiles.map(|profile| profile.toolsets.clone()).collect();
            state.groups.iter().for_each(|group| state.router.forget_clashing_toolsets(group));
        });
    }

    /// Refuses a config that puts connected toolsets which do not fit together into one profile.
    pub(crate) fn check_groups(&self, config: &Config) -> Result<(), ConfigError> {
        config.profiles.values().try_for_each(|profile| {
            self.with(|state| state.router.check_group(&profile.toolsets)).map_err(|clash| {
                let why = format!("its connected toolsets do not fit together: {}", clash.message);
                config.origins.error(&format!("profiles.{}.toolsets", profile.name), why)
            })
        })
    }

    pub(crate) fn status(&self) -> Vec<ToolsetStatus> {
        self.with(|state| state.router.status())
    }

    /// Makes a change under the lock, and then delivers what the router has to say.
    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = change(&mut state);
        while let Some(output) = state.router.next_output() {
            match output {
                Output::ToLease { turn, call, answer } => {
                    state.turns.get(&turn).inspect(|lease| lease.deliver(call, answer));
                }
                Output::ToHost(host, message) => {
                    if state.hosts.get(&host).is_some_and(|queue| queue.try_send(message).is_err())
                    {
                        state.hosts.remove(&host);
                        state.router.disconnect(host);
                    }
                }
            }
        }
        outcome
    }

    /// The receiver ends if the tool host is cut off.
    fn connect(self: &Arc<Self>) -> (HostHandle, mpsc::Receiver<ToHost>) {
        let (sender, receiver) = mpsc::channel(QUEUED_FOR_HOST);
        let id = self.with(|state| {
            let id = state.router.connect();
            state.hosts.insert(id, sender);
            id
        });
        (HostHandle { hosts: self.clone(), id }, receiver)
    }
}

/// A connected tool host. Dropping it fails the calls that the host holds.
struct HostHandle {
    hosts: Arc<ToolHosts>,
    id: HostId,
}

impl HostHandle {
    fn register(&self, registration: Registration) -> Result<(), RpcError> {
        self.hosts.with(|state| state.router.register(self.id, registration, &state.groups))?;
        self.hosts.registrations.send_replace(());
        Ok(())
    }

    fn answer(&self, answer: ToolAnswer) -> Result<(), RpcError> {
        self.hosts.with(|state| state.router.answer(self.id, answer))
    }

    fn drain(&self) {
        self.hosts.with(|state| state.router.drain(self.id));
    }

    fn set_full(&self, toolset: &str, is_full: bool) {
        self.hosts.with(|state| state.router.set_full(self.id, toolset, is_full));
    }

    fn move_away(&self) -> MovingHost {
        self.hosts.with(|state| state.router.move_away(self.id));
        MovingHost { hosts: self.hosts.clone(), id: self.id }
    }
}

impl Drop for HostHandle {
    fn drop(&mut self) {
        self.hosts.with(|state| {
            state.hosts.remove(&self.id);
            state.router.disconnect(self.id);
        });
    }
}

/// A tool host that is on its way to another node. Until this is dropped, calls that no other host
/// can serve wait for it, and do not fail.
struct MovingHost {
    hosts: Arc<ToolHosts>,
    id: HostId,
}

impl Drop for MovingHost {
    fn drop(&mut self) {
        self.hosts.with(|state| state.router.stop_awaiting(self.id));
    }
}
