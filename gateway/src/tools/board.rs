//! Which replica gets which call, and when a draining host may go. No I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jangate_protocol::event::CancelReason;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::tools::MAX_HOST_TOOLS;

use super::call::{CallId, RemoteCall};
use super::replica::{Duty, Replica, ReplicaStatus, ToolsetStatus};
use super::{Answer, Definition, Registration, ToHost};

// Both are moments on the board's clock, so that they can be put in order.
pub(super) type HostId = u64;
pub(super) type TurnId = u64;

const NO_HOST: &str = "no host for this tool is available, so the call did not run";
const HOST_DROPPED: &str = "the tool's host disconnected; the call may have run";

pub(super) enum Output {
    ToHost(HostId, ToHost),
    ToLease { turn: TurnId, call: CallId, answer: Answer },
}

struct Toolset {
    /// Kept after the last replica has gone, so that sessions do not lose and regain their tools.
    definition: Arc<Definition>,
    replicas: Vec<Replica>,
    /// Calls whose replicas are all at their limit. Their leases time them out.
    waiting: VecDeque<(TurnId, RemoteCall)>,
}

impl Toolset {
    /// The version that each replica has registered.
    fn connected(&self) -> Vec<Arc<Definition>> {
        self.replicas.iter().map(|it| it.registration.definition.clone()).collect()
    }
}

#[derive(Default)]
pub(super) struct Board {
    /// Hosts that are on their way to another node, with their toolsets.
    awaited: Vec<(HostId, String)>,
    clock: u64,
    duties: HashMap<HostId, Duty>,
    toolsets: HashMap<String, Toolset>,
    turns: HashMap<TurnId, Vec<Arc<Definition>>>,
    outputs: VecDeque<Output>,
}

impl Board {
    fn now(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(super) fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(super) fn definitions(&self, toolsets: &[String]) -> Vec<Arc<Definition>> {
        toolsets
            .iter()
            .filter_map(|name| Some(self.toolsets.get(name)?.definition.clone()))
            .collect()
    }

    pub(super) fn status(&self) -> Vec<ToolsetStatus> {
        let of_replica = |replica: &Replica| ReplicaStatus {
            subject: replica.registration.subject.clone(),
            calls: replica.calls.len(),
            max_concurrent: replica.registration.max_concurrent,
            draining: self.duties.get(&replica.host) != Some(&Duty::Serving),
        };
        let of_toolset = |(name, toolset): (&String, &Toolset)| ToolsetStatus {
            name: name.clone(),
            tools: toolset
                .definition
                .tools
                .iter()
                .map(|tool| tool.declaration.name.clone())
                .collect(),
            waiting: toolset.waiting.len(),
            replicas: toolset.replicas.iter().map(of_replica).collect(),
        };
        let mut toolsets: Vec<_> = self.toolsets.iter().map(of_toolset).collect();
        toolsets.sort_by(|a, b| a.name.cmp(&b.name));
        toolsets
    }

    pub(super) fn connect(&mut self) -> HostId {
        let host = self.now();
        self.duties.insert(host, Duty::Serving);
        host
    }

    /// Each of `groups` is a profile's toolsets, which all go into one session.
    pub(super) fn register(
        &mut self,
        host: HostId,
        registration: Registration,
        groups: &[Vec<String>],
    ) -> Result<(), RpcError> {
        if self.duties.get(&host) != Some(&Duty::Serving) {
            return Err(RpcError::invalid_params("a host that has asked to drain cannot register"));
        }
        let definition = registration.definition.clone();
        let groups = || groups.iter().filter(|group| group.contains(&definition.toolset));
        // Against every version that is connected, since any of them can become the newest again.
        groups().try_for_each(|group| self.check_fit(&definition, group, Toolset::connected))?;
        for group in groups() {
            if self
                .check_fit(&definition, group, |toolset| vec![toolset.definition.clone()])
                .is_err()
            {
                // What stands in the way has no host any more.
                self.toolsets
                    .retain(|name, toolset| !group.contains(name) || !toolset.replicas.is_empty());
            }
        }
        let registered_at = self.now();
        let toolset = self.toolsets.entry(definition.toolset.clone()).or_insert_with(|| Toolset {
            definition,
            replicas: Vec::new(),
            waiting: VecDeque::new(),
        });
        let earlier = toolset.replicas.extract_if(.., |replica| replica.host == host).next();
        let calls = earlier.map(|replica| replica.calls).unwrap_or_default();
        toolset.replicas.push(Replica {
            host,
            registration,
            registered_at,
            last_call_at: 0,
            is_full: false,
            calls,
        });
        self.hosts_changed();
        Ok(())
    }

    /// Whether the connected versions of these toolsets can all be in one session.
    pub(super) fn check_group(&self, group: &[String]) -> Result<(), RpcError> {
        let toolsets = group.iter().filter_map(|name| self.toolsets.get(name));
        (toolsets.flat_map(Toolset::connected))
            .try_for_each(|version| self.check_fit(&version, group, Toolset::connected))
    }

    /// If the toolsets in a new group clash, forgets those that have no host any more.
    pub(super) fn forget_clashing_toolsets(&mut self, group: &[String]) {
        let newest = |toolset: &Toolset| vec![toolset.definition.clone()];
        if self.definitions(group).iter().any(|it| self.check_fit(it, group, newest).is_err()) {
            self.toolsets.retain(|name, it| !group.contains(name) || !it.replicas.is_empty());
        }
    }

    fn check_fit(
        &self,
        new: &Definition,
        group: &[String],
        versions: impl Fn(&Toolset) -> Vec<Arc<Definition>>,
    ) -> Result<(), RpcError> {
        let mut count = new.tools.len();
        for (other, toolset) in
            self.toolsets.iter().filter(|(name, _)| group.contains(name) && **name != new.toolset)
        {
            let versions = versions(toolset);
            let mut taken = versions.iter().flat_map(|version| &version.tools);
            if let Some(tool) = taken.find(|taken| {
                new.tools.iter().any(|it| it.declaration.advertised == taken.declaration.advertised)
            }) {
                let name = &tool.declaration.name;
                return Err(RpcError::invalid_tools(format!(
                    "the name `{name}` is taken by the toolset `{other}`"
                )));
            }
            count += versions.iter().map(|version| version.tools.len()).max().unwrap_or(0);
        }
        if count > MAX_HOST_TOOLS {
            return Err(RpcError::invalid_tools(format!(
                "a profile would have {count} tools, over the limit of {MAX_HOST_TOOLS}"
            )));
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, host: HostId) {
        let now = self.now();
        match self.duties.get_mut(&host) {
            Some(duty @ Duty::Serving) => *duty = Duty::Draining(now),
            Some(Duty::Drained) => self.outputs.push_back(Output::ToHost(host, ToHost::Drained)),
            _ => {}
        }
        self.hosts_changed();
    }

    /// A drain that waits for no turn, since calls wait for the host's return until [`Self::stop_awaiting`].
    pub(super) fn move_away(&mut self, host: HostId) {
        let served = self
            .toolsets
            .iter()
            .filter(|(_, it)| it.replicas.iter().any(|replica| replica.host == host));
        self.awaited.extend(served.map(|(name, _)| (host, name.clone())));
        self.duties.insert(host, Duty::Draining(0));
        self.hosts_changed();
    }

    pub(super) fn set_full(&mut self, host: HostId, toolset: &str, is_full: bool) {
        let replicas = self.toolsets.get_mut(toolset).into_iter().flat_map(|it| &mut it.replicas);
        replicas
            .filter(|replica| replica.host == host)
            .for_each(|replica| replica.is_full = is_full);
    }

    pub(super) fn stop_awaiting(&mut self, host: HostId) {
        self.awaited.retain(|(awaited, _)| *awaited != host);
        self.hosts_changed();
    }

    pub(super) fn disconnect(&mut self, host: HostId) {
        self.duties.remove(&host);
        for toolset in self.toolsets.values_mut() {
            let gone = toolset.replicas.extract_if(.., |replica| replica.host == host);
            let calls = gone.flat_map(|replica| replica.calls.into_values());
            self.outputs.extend(calls.map(|(turn, call)| failure(turn, &call, HOST_DROPPED)));
        }
        self.hosts_changed();
    }

    pub(super) fn begin_turn(&mut self, toolsets: &[String]) -> (TurnId, Vec<Arc<Definition>>) {
        let (turn, definitions) = (self.now(), self.definitions(toolsets));
        self.turns.insert(turn, definitions.clone());
        (turn, definitions)
    }

    /// The lease has cancelled the turn's calls by now.
    pub(super) fn end_turn(&mut self, turn: TurnId) {
        self.turns.remove(&turn);
        self.finish_drains();
    }

    pub(super) fn call(&mut self, turn: TurnId, mut call: RemoteCall) {
        let now = self.now();
        let Some(toolset) = self.toolsets.get_mut(&call.toolset) else {
            return self.outputs.push_back(failure(turn, &call, NO_HOST));
        };
        let duty = |replica: &Replica| self.duties.get(&replica.host).copied();
        let fits = |replica: &Replica| replica.definition().has(call.fingerprint);
        let any_serving =
            toolset.replicas.iter().any(|it| duty(it) == Some(Duty::Serving) && fits(it));
        let mut candidates = toolset
            .replicas
            .iter_mut()
            .filter(|replica| {
                fits(replica)
                    && match duty(replica) {
                        Some(Duty::Serving) => true,
                        Some(Duty::Draining(since)) => !any_serving && turn < since,
                        _ => false,
                    }
            })
            .peekable();
        if candidates.peek().is_none()
            && !self.awaited.iter().any(|(_, name)| *name == call.toolset)
        {
            return self.outputs.push_back(failure(turn, &call, NO_HOST));
        }
        match candidates
            .filter(|it| it.has_room())
            .min_by_key(|it| (it.is_full, it.calls.len(), it.last_call_at))
        {
            None => toolset.waiting.push_back((turn, call)),
            Some(replica) => {
                let request = ToHost::Frame(std::mem::take(&mut call.request));
                self.outputs.push_back(Output::ToHost(replica.host, request));
                replica.last_call_at = now;
                replica.calls.insert(call.id, (turn, call));
            }
        }
    }

    pub(super) fn answer(&mut self, host: HostId, answer: Answer) -> Result<(), RpcError> {
        let held = CallId::parse(&answer.request_id).and_then(|id| self.take_held(id, Some(host)));
        let (_, turn, call) = held.ok_or_else(|| RpcError::not_pending(&answer.request_id))?;
        self.outputs.push_back(Output::ToLease { turn, call: call.id, answer });
        self.place_freed(&call.toolset);
        Ok(())
    }

    /// For a turn that is ending. Cancelling its calls one by one would send each waiting one out.
    pub(super) fn fail_waiting(&mut self, turn: TurnId) {
        for toolset in self.toolsets.values_mut() {
            let ending = toolset.waiting.iter().filter(|(of, _)| *of == turn);
            self.outputs.extend(ending.map(|(_, call)| failure(turn, call, NO_HOST)));
            toolset.waiting.retain(|(of, _)| *of != turn);
        }
    }

    pub(super) fn cancel(&mut self, id: CallId, reason: CancelReason) {
        if let Some((host, _, call)) = self.take_held(id, None) {
            self.outputs.push_back(Output::ToHost(host, ToHost::Frame(call.cancellation(reason))));
            return self.place_freed(&call.toolset);
        }
        for toolset in self.toolsets.values_mut() {
            toolset.waiting.retain(|(_, call)| call.id != id);
        }
    }

    fn take_held(
        &mut self,
        id: CallId,
        holder: Option<HostId>,
    ) -> Option<(HostId, TurnId, RemoteCall)> {
        let replicas = self.toolsets.values_mut().flat_map(|toolset| &mut toolset.replicas);
        replicas.filter(|replica| holder.is_none_or(|host| host == replica.host)).find_map(
            |replica| {
                let (turn, call) = replica.calls.remove(&id)?;
                Some((replica.host, turn, call))
            },
        )
    }

    fn place_freed(&mut self, toolset: &str) {
        self.retry_waiting(toolset, false);
        self.finish_drains();
    }

    /// Offers the waiting calls again, oldest first: all of them, or only while a replica has room.
    fn retry_waiting(&mut self, name: &str, all: bool) {
        let Some(toolset) = self.toolsets.get_mut(name) else { return };
        let mut waiting = std::mem::take(&mut toolset.waiting);
        while (all || self.toolsets[name].replicas.iter().any(Replica::has_room))
            && let Some((turn, call)) = waiting.pop_front()
        {
            self.call(turn, call);
        }
        if let Some(toolset) = self.toolsets.get_mut(name) {
            while let Some(passed_over) = toolset.waiting.pop_back() {
                waiting.push_front(passed_over);
            }
            toolset.waiting = waiting;
        }
    }

    fn hosts_changed(&mut self) {
        for toolset in self.toolsets.values_mut() {
            let serving = toolset
                .replicas
                .iter()
                .filter(|it| self.duties.get(&it.host) == Some(&Duty::Serving));
            if let Some(newest) =
                serving.max_by_key(|replica| (replica.registration.at, replica.registered_at))
            {
                toolset.definition = newest.registration.definition.clone();
            }
        }
        for name in self.toolsets.keys().cloned().collect::<Vec<_>>() {
            self.retry_waiting(&name, true);
        }
        self.finish_drains();
    }

    fn finish_drains(&mut self) {
        let is_done = |(host, duty): (&HostId, &Duty)| match duty {
            Duty::Draining(since) if !self.is_needed(*host, *since) => Some(*host),
            _ => None,
        };
        for host in self.duties.iter().filter_map(is_done).collect::<Vec<_>>() {
            self.duties.insert(host, Duty::Drained);
            self.outputs.push_back(Output::ToHost(host, ToHost::Drained));
        }
    }

    /// Whether the host holds a call, or an earlier turn could make one that no serving replica takes.
    fn is_needed(&self, host: HostId, draining_since: u64) -> bool {
        self.toolsets.values().any(|Toolset { replicas, .. }| {
            let Some(replica) = replicas.iter().find(|replica| replica.host == host) else {
                return false;
            };
            let serving =
                || replicas.iter().filter(|it| self.duties.get(&it.host) == Some(&Duty::Serving));
            let earlier_turns = || {
                self.turns.iter().filter(|(turn, _)| **turn < draining_since).flat_map(|(_, it)| it)
            };
            let is_irreplaceable = |fingerprint: Fingerprint| {
                !serving().any(|other| other.definition().has(fingerprint))
                    && earlier_turns().any(|used| {
                        used.toolset == replica.definition().toolset && used.has(fingerprint)
                    })
            };
            !replica.calls.is_empty()
                || replica.definition().tools.iter().any(|tool| is_irreplaceable(tool.fingerprint))
        })
    }
}

fn failure(turn: TurnId, call: &RemoteCall, why: &str) -> Output {
    Output::ToLease { turn, call: call.id, answer: Answer::error(why) }
}
