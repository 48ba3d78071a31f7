//! A run's permission and tool requests: who answers each, and until when. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use jangate_adapters::run::{ClientTool, Reply};
use jangate_adapters::stream_json::Approve;
use jangate_protocol::event::Event;
use jangate_protocol::rpc::ToolRespondParams;
use jangate_protocol::tools::advertised_name;

pub(super) const TOOL_TIMED_OUT: &str = "the tool call timed out; it may still have run";

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    /// Ends the run. With the name of its setting.
    pub(super) answer: (Duration, &'static str),
    /// Fails only the call.
    pub(super) tool: Option<Duration>,
}

/// What becomes of a request from the child.
#[derive(Debug)]
pub(super) enum Asked {
    /// It is new, and the client has to answer it.
    OfClient,
    /// It is new, and the gateway answers it.
    OfGateway(Reply),
    /// The journal has it already. With its answer, if the child has yet to get that.
    Again(Option<Reply>),
}

pub(super) enum Overdue {
    ToolCall(String),
    Answer(String),
}

#[derive(Default)]
pub(super) struct Requests {
    /// `None` until the turn has begun.
    approve: Option<Approve>,
    client_tools: Vec<ClientTool>,
    /// Each request in the journal, and whether it is a tool's.
    journaled: HashMap<String, bool>,
    /// Those that wait for the client, and since when.
    open: HashMap<String, Instant>,
    /// Those that this child has made. A continued turn makes its open ones again.
    of_child: HashSet<String>,
    /// Answers that came before the child had made their requests again.
    early: BTreeMap<String, Reply>,
    is_continued: bool,
    replied: HashSet<String>,
    /// The stored commands that a continued turn could still need, with the requests that they answer.
    needed: Vec<(u64, Vec<String>)>,
}

/// The id of a request, and whether it is a tool's.
pub(super) fn request_of(event: &Event) -> Option<(&str, bool)> {
    match event {
        Event::PermissionRequest(request) => Some((&request.request_id, false)),
        Event::ToolRequest(request) => Some((&request.request_id, true)),
        _ => None,
    }
}

impl Requests {
    pub(super) fn with_open(open: Vec<(String, Duration)>, now: Instant) -> Self {
        let since = |(id, age)| (id, now.checked_sub(age).unwrap_or(now));
        Self { open: open.into_iter().map(since).collect(), ..Self::default() }
    }

    pub(super) fn set_approve(&mut self, approve: Approve) {
        self.approve = Some(approve);
    }

    pub(super) fn set_client_tools(&mut self, tools: Vec<ClientTool>) {
        self.client_tools = tools;
    }

    pub(super) fn restore(&mut self, event: &Event) {
        self.journaled.extend(request_of(event).map(|(id, is_tool)| (id.into(), is_tool)));
    }

    /// `None` if the event is no request.
    pub(super) fn ask(&mut self, event: &Event, now: Instant) -> Option<Asked> {
        let (id, is_tool) = request_of(event)?;
        let is_new_to_child = self.of_child.insert(id.into());
        let own_reply = self.own_reply(event);
        if self.journaled.insert(id.into(), is_tool).is_none() {
            return Some(match own_reply {
                Some(reply) => Asked::OfGateway(self.sending(reply)),
                None => {
                    self.open.insert(id.into(), now);
                    Asked::OfClient
                }
            });
        }
        if !is_new_to_child || self.open.contains_key(id) {
            return Some(Asked::Again(None));
        }
        // With no stored answer, it was the gateway that closed the request, and that was lost in a crash.
        let reply = self.early.remove(id).or(own_reply).unwrap_or_else(|| match is_tool {
            true => Reply::Tool(ToolRespondParams::error(id, TOOL_TIMED_OUT)),
            false => Reply::permission(id.into(), false, None),
        });
        Some(Asked::Again(Some(self.sending(reply))))
    }

    fn sending(&mut self, reply: Reply) -> Reply {
        self.replied.insert(reply.request_id().into());
        reply
    }

    /// The answer to a request that the client is not asked about.
    fn own_reply(&self, event: &Event) -> Option<Reply> {
        match (event, self.approve) {
            (Event::PermissionRequest(_), Some(Approve::Ask)) => None,
            (Event::PermissionRequest(request), approve) => {
                // The client runs such a tool itself, so it can still refuse the call.
                let is_clients = |tool: &ClientTool| {
                    tool.capability.is_none() && advertised_name(&tool.name) == request.tool_name
                };
                let is_allowed =
                    approve == Some(Approve::All) || self.client_tools.iter().any(is_clients);
                Some(Reply::permission(request.request_id.clone(), is_allowed, None))
            }
            // A thread keeps the tools of the client that last used it.
            (Event::ToolRequest(request), _)
                if self.client_tools.iter().all(|tool| tool.name.trim() != request.tool_name) =>
            {
                let why = "the app that runs this tool is not connected";
                Some(Reply::Tool(ToolRespondParams::error(&request.request_id, why)))
            }
            _ => None,
        }
    }

    pub(super) fn has_replied(&self, id: &str) -> bool {
        self.replied.contains(id)
    }

    /// Takes a stored command's answers, and returns those that the child can be sent now.
    pub(super) fn answer(&mut self, command: u64, replies: Vec<Reply>) -> Vec<Reply> {
        self.needed.push((command, replies.iter().map(|it| it.request_id().into()).collect()));
        self.deliver(replies)
    }

    /// Returns the replies that the child can be sent now, and keeps the others until it asks again.
    pub(super) fn deliver(&mut self, replies: Vec<Reply>) -> Vec<Reply> {
        let mut to_send = Vec::new();
        for reply in replies {
            let id = reply.request_id().to_owned();
            self.open.remove(&id);
            // A continued turn takes any answer. Only an approval waits, since its prompt may change.
            match self.of_child.contains(&id) || self.is_continued && !reply.is_approval() {
                true => {
                    self.of_child.insert(id);
                    to_send.push(self.sending(reply));
                }
                false => drop(self.early.insert(id, reply)),
            }
        }
        to_send
    }

    /// A child has continued the turn. Returns the earlier answers that it can be sent now.
    pub(super) fn continued(&mut self) -> Vec<Reply> {
        self.is_continued = true;
        let early = std::mem::take(&mut self.early);
        self.deliver(early.into_values().collect())
    }

    /// The requests that wait for the client, although the child no longer does.
    pub(super) fn open_but_not(&self, pending: &[String]) -> Vec<String> {
        self.open.keys().filter(|id| !pending.contains(id)).cloned().collect()
    }

    /// Closes a request that the client has not answered. False if it was not open.
    pub(super) fn withdraw(&mut self, id: &str) -> bool {
        self.open.remove(id).is_some()
    }

    pub(super) fn withdraw_all(&mut self) -> Vec<String> {
        self.open.drain().map(|(id, _)| id).collect()
    }

    /// Returns the commands that a checkpoint with these open requests makes needless.
    pub(super) fn absorb(&mut self, pending: &[String]) -> Vec<u64> {
        self.early.retain(|id, _| pending.contains(id));
        let is_absorbed =
            |(_, ids): &mut (u64, Vec<String>)| !ids.iter().any(|id| pending.contains(id));
        self.needed.extract_if(.., is_absorbed).map(|(command, _)| command).collect()
    }

    pub(super) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn are_all_open(&self, ids: &[String]) -> bool {
        ids.iter().all(|id| self.open.contains_key(id))
    }

    pub(super) fn are_all_journaled(&self, ids: &[String]) -> bool {
        ids.iter().all(|id| self.journaled.contains_key(id))
    }

    /// The request that runs out of time first, and when.
    pub(super) fn next_overdue(&self, timeouts: Timeouts) -> Option<(Instant, Overdue)> {
        let tool_limit =
            |id: &String| timeouts.tool.filter(|_| self.journaled.get(id) == Some(&true));
        let due = |(id, since): (_, &Instant)| {
            Some((since.checked_add(tool_limit(id).unwrap_or(timeouts.answer.0))?, id))
        };
        let (due, id) = self.open.iter().filter_map(due).min()?;
        let kind = if tool_limit(id).is_some() { Overdue::ToolCall } else { Overdue::Answer };
        Some((due, kind(id.clone())))
    }
}
