//! Which replica gets which call, and when a draining host may go. No I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jangate_lease::toolsets::{CallId, MAY_HAVE_RUN, ToolAnswer, ToolsetVersion};
use jangate_protocol::event::CancelReason;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::tools::MAX_HOST_TOOLS;

use super::call::{EncodedCall, parse_id};
use super::replica::{HostState, Replica, ReplicaStatus, ToolsetStatus};
use super::{Registration, ToHost};

// Both come from the router's one counter, so a turn's id also says whether the turn began before
// a host started to drain.
pub(super) type HostId = u64;
pub(super) type TurnId = u64;

const NO_HOST: &str = "no host for this tool is available, so the call did not run";
const HOST_DROPPED: &str = "the tool's host disconnected; the call may have run";

pub(super) enum Output {
    ToHost(HostId, ToHost),
    ToLease { turn: TurnId, call: CallId, answer: ToolAnswer },
}

struct Toolset {
    /// Kept after the last replica has gone, so that sessions do not lose and regain their tools.
    version: Arc<ToolsetVersion>,
    replicas: Vec<Replica>,
    /// Calls whose replicas are all at their limit. The router has no clock; leases time them out.
    waiting: VecDeque<(TurnId, EncodedCall)>,
}

impl Toolset {
    /// The version that each replica has registered.
    fn connected(&self) -> Vec<Arc<ToolsetVersion>> {
        self.replicas.iter().map(|it| it.registration.version.clone()).collect()
    }
}

#[derive(Default)]
pub(super) struct Router {
    /// Tool hosts that are on their way to another node, each with a toolset that it served.
    awaited: Vec<(HostId, String)>,
    counter: u64,
    hosts: HashMap<HostId, HostState>,
    toolsets: HashMap<String, Toolset>,
    turns: HashMap<TurnId, Vec<Arc<ToolsetVersion>>>,
    outputs: VecDeque<Output>,
}

impl Router {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub(super) fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(super) fn versions(&self, toolsets: &[String]) -> Vec<Arc<ToolsetVersion>> {
        toolsets.iter().filter_map(|name| Some(self.toolsets.get(name)?.version.clone())).collect()
    }

    pub(super) fn status(&self) -> Vec<ToolsetStatus> {
        let of_replica = |replica: &Replica| ReplicaStatus {
            subject: replica.registration.subject.clone(),
            calls: replica.calls.len(),
            max_concurrent: replica.registration.max_concurrent,
            draining: self.hosts.get(&replica.host) != Some(&HostState::Serving),
        };
        let of_toolset = |(name, toolset): (&String, &Toolset)| ToolsetStatus {
            name: name.clone(),
            tools: toolset.version.tools.iter().map(|tool| tool.declaration.name.clone()).collect(),
            waiting: toolset.waiting.len(),
            replicas: toolset.replicas.iter().map(of_replica).collect(),
        };
        let mut toolsets: Vec<_> = self.toolsets.iter().map(of_toolset).collect();
        toolsets.sort_by(|a, b| a.name.cmp(&b.name));
        toolsets
    }

    pub(super) fn connect(&mut self) -> HostId {
        let host = self.next_number();
        self.hosts.insert(host, HostState::Serving);
        host
    }

    /// Each of `groups` is a profile's toolsets, which all go into one session.
    pub(super) fn register(
        &mut self,
        host: HostId,
        registration: Registration,
        groups: &[Vec<String>],
    ) -> Result<(), RpcError> {
        if self.hosts.get(&host) != Some(&HostState::Serving) {
            return Err(RpcError::invalid_params("a host that has asked to drain cannot register"));
        }
        let version = registration.version.clone();
        let groups = || groups.iter().filter(|group| group.contains(&version.toolset));
        // Check against every connected version, since any of them can become the newest again.
        groups().try_for_each(|group| self.check_fit(&version, group, Toolset::connected))?;
        for group in groups() {
            if self.check_fit(&version, group, |toolset| vec![toolset.version.clone()]).is_err() {
                // The clash is with a toolset that has no host any more, so forget such toolsets.
                self.toolsets
                    .retain(|name, toolset| !group.contains(name) || !toolset.replicas.is_empty());
            }
        }
        let registered_at = self.next_number();
        let toolset = self.toolsets.entry(version.toolset.clone()).or_insert_with(|| Toolset {
            version,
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
        let newest = |toolset: &Toolset| vec![toolset.version.clone()];
        if self.versions(group).iter().any(|it| self.check_fit(it, group, newest).is_err()) {
            self.toolsets.retain(|name, it| !group.contains(name) || !it.replicas.is_empty());
        }
    }

    fn check_fit(
        &self,
        new: &ToolsetVersion,
        group: &[String],
        versions: impl Fn(&Toolset) -> Vec<Arc<ToolsetVersion>>,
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
        let now = self.next_number();
        match self.hosts.get_mut(&host) {
            Some(state @ HostState::Serving) => *state = HostState::Draining(now),
            Some(HostState::Drained) => {
                self.outputs.push_back(Output::ToHost(host, ToHost::Drained))
            }
            _ => {}
        }
        self.hosts_changed();
    }

    /// Drains a host without waiting for any turn. Until [`Self::stop_awaiting`], calls that only
    /// this host could serve wait for it to come back.
    pub(super) fn move_away(&mut self, host: HostId) {
        let served = self
            .toolsets
            .iter()
            .filter(|(_, it)| it.replicas.iter().any(|replica| replica.host == host));
        self.awaited.extend(served.map(|(name, _)| (host, name.clone())));
        self.hosts.insert(host, HostState::Draining(0));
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
        self.hosts.remove(&host);
        for toolset in self.toolsets.values_mut() {
            let gone = toolset.replicas.extract_if(.., |replica| replica.host == host);
            let calls = gone.flat_map(|replica| replica.calls.into_values());
            self.outputs.extend(calls.map(|(turn, call)| failure(turn, &call, HOST_DROPPED)));
        }
        self.hosts_changed();
    }

    pub(super) fn begin_turn(&mut self, toolsets: &[String]) -> (TurnId, Vec<Arc<ToolsetVersion>>) {
        let (turn, versions) = (self.next_number(), self.versions(toolsets));
        self.turns.insert(turn, versions.clone());
        (turn, versions)
    }

    /// The lease must have cancelled the turn's calls first.
    pub(super) fn end_turn(&mut self, turn: TurnId) {
        self.turns.remove(&turn);
        self.finish_drains();
    }

    pub(super) fn call(&mut self, turn: TurnId, mut call: EncodedCall) {
        let now = self.next_number();
        let Some(toolset) = self.toolsets.get_mut(&call.toolset) else {
            return self.outputs.push_back(failure(turn, &call, NO_HOST));
        };
        let state = |replica: &Replica| self.hosts.get(&replica.host).copied();
        let fits = |replica: &Replica| replica.version().has(call.fingerprint);
        let any_serving =
            toolset.replicas.iter().any(|it| state(it) == Some(HostState::Serving) && fits(it));
        let mut candidates = toolset
            .replicas
            .iter_mut()
            .filter(|replica| {
                fits(replica)
                    && match state(replica) {
                        Some(HostState::Serving) => true,
                        Some(HostState::Draining(since)) => !any_serving && turn < since,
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

    pub(super) fn answer(&mut self, host: HostId, answer: ToolAnswer) -> Result<(), RpcError> {
        let held = parse_id(&answer.request_id).and_then(|id| self.take_held(id, Some(host)));
        let (_, turn, call) = held.ok_or_else(|| RpcError::not_pending(&answer.request_id))?;
        self.outputs.push_back(Output::ToLease { turn, call: call.id, answer });
        self.place_freed(&call.toolset);
        Ok(())
    }

    /// Fails the waiting calls of a turn that is ending. Otherwise each call that it cancels would
    /// free a place, and send one of them to a host.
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
    ) -> Option<(HostId, TurnId, EncodedCall)> {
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
                .filter(|it| self.hosts.get(&it.host) == Some(&HostState::Serving));
            if let Some(newest) =
                serving.max_by_key(|replica| (replica.registration.at, replica.registered_at))
            {
                toolset.version = newest.registration.version.clone();
            }
        }
        for name in self.toolsets.keys().cloned().collect::<Vec<_>>() {
            self.retry_waiting(&name, true);
        }
        self.finish_drains();
    }

    fn finish_drains(&mut self) {
        let is_done = |(host, state): (&HostId, &HostState)| match state {
            HostState::Draining(since) if !self.is_needed(*host, *since) => Some(*host),
            _ => None,
        };
        for host in self.hosts.iter().filter_map(is_done).collect::<Vec<_>>() {
            self.hosts.insert(host, HostState::Drained);
            self.outputs.push_back(Output::ToHost(host, ToHost::Drained));
        }
    }

    /// Whether the host holds a call, or an earlier turn could make one that no serving replica takes.
    fn is_needed(&self, host: HostId, draining_since: u64) -> bool {
        self.toolsets.values().any(|Toolset { replicas, .. }| {
            let Some(replica) = replicas.iter().find(|replica| replica.host == host) else {
                return false;
            };
            let serving = || {
                replicas.iter().filter(|it| self.hosts.get(&it.host) == Some(&HostState::Serving))
            };
            let earlier_turns = || {
                self.turns.iter().filter(|(turn, _)| **turn < draining_since).flat_map(|(_, it)| it)
            };
            let is_irreplaceable = |fingerprint: Fingerprint| {
                !serving().any(|other| other.version().has(fingerprint))
                    && earlier_turns().any(|used| {
                        used.toolset == replica.version().toolset && used.has(fingerprint)
                    })
            };
            !replica.calls.is_empty()
                || replica.version().tools.iter().any(|tool| is_irreplaceable(tool.fingerprint))
        })
    }
}

fn failure(turn: TurnId, call: &EncodedCall, why: &str) -> Output {
    let why = if call.is_repeat { MAY_HAVE_RUN } else { why };
    Output::ToLease { turn, call: call.id, answer: ToolAnswer::error(why) }
}
