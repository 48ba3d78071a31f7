//! Remote tool hosts: services that offer toolsets to every user's sessions.
//!
//! The [`board`] decides where calls go. The [`Hub`] puts it behind a lock, and delivers what it
//! decides through channels, so that no host or lease ever waits for another.

mod answer;
mod board;
mod call;
mod connection;
mod declared;
mod definition;
pub(crate) mod nodes;
mod replica;
mod session;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use jangate_config::{Config, ConfigError, Profile};
use jangate_protocol::event::CancelReason;
use jangate_protocol::jsonrpc::RpcError;
use tokio::sync::mpsc;

pub(crate) use self::answer::Answer;
use self::board::{Board, HostId, Output, TurnId};
pub(crate) use self::call::{CallId, RemoteCall};
pub(crate) use self::connection::{HostConnections, admit_host};
pub(crate) use self::definition::{Definition, Registration};
pub(crate) use self::replica::ToolsetStatus;
pub(crate) use self::session::SessionTools;
use crate::leases::LeaseHandle;

/// A host that falls this far behind is cut off.
const QUEUED_FOR_HOST: usize = 4096;

pub(crate) enum ToHost {
    Frame(Bytes),
    /// `gateway/tools/drain` can now be answered.
    Drained,
}

#[derive(Default)]
struct State {
    board: Board,
    hosts: HashMap<HostId, mpsc::Sender<ToHost>>,
    turns: HashMap<TurnId, LeaseHandle>,
    /// Each profile's toolsets. Within one, tool names must not clash.
    groups: Vec<Vec<String>>,
}

pub(crate) struct Hub {
    state: Mutex<State>,
}

impl Hub {
    pub(crate) fn new<'a>(profiles: impl Iterator<Item = &'a Arc<Profile>>) -> Arc<Self> {
        let groups = profiles.map(|profile| profile.toolsets.clone()).collect();
        Arc::new(Self { state: Mutex::new(State { groups, ..State::default() }) })
    }

    /// Refuses a config that puts connected toolsets which do not fit together into one profile.
    pub(crate) fn check_groups(&self, config: &Config) -> Result<(), ConfigError> {
        config.profiles.values().try_for_each(|profile| {
            self.with(|state| state.board.check_group(&profile.toolsets)).map_err(|clash| {
                let why = format!("its connected toolsets do not fit together: {}", clash.message);
                config.origins.error(&format!("profiles.{}.toolsets", profile.name), why)
            })
        })
    }

    pub(crate) fn set_groups<'a>(&self, profiles: impl Iterator<Item = &'a Arc<Profile>>) {
        self.with(|state| {
            state.groups = profiles.map(|profile| profile.toolsets.clone()).collect();
            state.groups.iter().for_each(|group| state.board.forget_clashing_toolsets(group));
        });
    }

    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = change(&mut state);
        while let Some(output) = state.board.next_output() {
            match output {
                Output::ToLease { turn, call, answer } => {
                    state.turns.get(&turn).inspect(|lease| lease.remote_answer(call, answer));
                }
                Output::ToHost(host, message) => {
                    if state.hosts.get(&host).is_some_and(|queue| queue.try_send(message).is_err())
                    {
                        state.hosts.remove(&host);
                        state.board.disconnect(host);
                    }
                }
            }
        }
        outcome
    }

    /// The present definitions of those of `toolsets` that have one.
    pub(crate) fn definitions(&self, toolsets: &[String]) -> Vec<Arc<Definition>> {
        self.with(|state| state.board.definitions(toolsets))
    }

    pub(crate) fn status(&self) -> Vec<ToolsetStatus> {
        self.with(|state| state.board.status())
    }

    /// The receiver ends if the host is cut off.
    pub(crate) fn connect(self: &Arc<Self>) -> (Host, mpsc::Receiver<ToHost>) {
        let (sender, receiver) = mpsc::channel(QUEUED_FOR_HOST);
        let id = self.with(|state| {
            let id = state.board.connect();
            state.hosts.insert(id, sender);
            id
        });
        (Host { hub: self.clone(), id }, receiver)
    }

    /// Fixes the definitions that a turn will use, and keeps draining hosts available to it.
    pub(crate) fn begin_turn(
        self: &Arc<Self>,
        toolsets: &[String],
        lease: LeaseHandle,
    ) -> RemoteTurn {
        let (id, definitions) = self.with(|state| {
            let (id, definitions) = state.board.begin_turn(toolsets);
            state.turns.insert(id, lease);
            (id, definitions)
        });
        RemoteTurn { hub: self.clone(), id, definitions }
    }
}

/// A connected host. Dropping it fails the calls that it holds.
pub(crate) struct Host {
    hub: Arc<Hub>,
    id: HostId,
}

impl Host {
    pub(crate) fn register(&self, registration: Registration) -> Result<(), RpcError> {
        self.hub.with(|state| state.board.register(self.id, registration, &state.groups))
    }

    pub(crate) fn answer(&self, answer: Answer) -> Result<(), RpcError> {
        self.hub.with(|state| state.board.answer(self.id, answer))
    }

    pub(crate) fn drain(&self) {
        self.hub.with(|state| state.board.drain(self.id));
    }

    pub(crate) fn set_full(&self, toolset: &str, is_full: bool) {
        self.hub.with(|state| state.board.set_full(self.id, toolset, is_full));
    }

    pub(crate) fn move_away(&self) -> Awaited {
        self.hub.with(|state| state.board.move_away(self.id));
        Awaited { hub: self.hub.clone(), id: self.id }
    }
}

/// Until this is dropped, calls that only a host which has moved away could serve wait for it.
pub(crate) struct Awaited {
    hub: Arc<Hub>,
    id: HostId,
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.hub.with(|state| state.board.stop_awaiting(self.id));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.hub.with(|state| {
            state.hosts.remove(&self.id);
            state.board.disconnect(self.id);
        });
    }
}

/// A running turn's hold on its toolsets, until it is dropped.
pub(crate) struct RemoteTurn {
    hub: Arc<Hub>,
    id: TurnId,
    pub(crate) definitions: Vec<Arc<Definition>>,
}

impl RemoteTurn {
    /// Exactly one answer comes back to the lease, unless the call is cancelled first.
    pub(crate) fn call(&self, call: RemoteCall) {
        self.hub.with(|state| state.board.call(self.id, call));
    }

    pub(crate) fn cancel(&self, call: CallId, reason: CancelReason) {
        self.hub.with(|state| state.board.cancel(call, reason));
    }

    /// Keeps calls that still wait for a replica from being sent.
    pub(crate) fn wind_down(&self) {
        self.hub.with(|state| state.board.fail_waiting(self.id));
    }
}

impl Drop for RemoteTurn {
    fn drop(&mut self) {
        self.hub.with(|state| {
            state.turns.remove(&self.id);
            state.board.end_turn(self.id);
        });
    }
}
