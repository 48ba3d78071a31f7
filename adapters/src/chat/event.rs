//! What a chat's frontend is told of a turn, in neither protocol's form.

use jangate_protocol::event::PlanEntry;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::CallStatus;

use crate::Links;
use crate::run::Outcome;

/// A call that needs the user's permission.
#[derive(Clone, PartialEq)]
pub struct Approval {
    pub(crate) id: String,
    pub(crate) call_id: String,
    /// The command or the path.
    pub(crate) about: Option<String>,
    pub(crate) diff: Option<String>,
}

pub enum ChatEvent {
    /// The answer will replace the saved reply with this id. The frontend keeps the id with the
    /// answer, so a later post shows which answers were attempts that the thread did not keep.
    Replacing(String),
    Step,
    /// The step that began at this position begins again, and what it has shown is void.
    Restarted {
        from: u64,
    },
    Text(String),
    Reasoning(String),
    Notice(String),
    /// The agent's whole plan. All of a turn's plans have one `id`.
    Plan {
        id: String,
        entries: Vec<PlanEntry>,
    },
    CallStarted {
        id: String,
        name: String,
    },
    CallArgs {
        id: String,
        delta: String,
    },
    /// The whole call, with `args` as JSON. A frontend's tool that needs approval gets this twice:
    /// first to show the call, and once it is approved, to run it.
    Call {
        id: String,
        name: String,
        args: String,
        is_for_frontend: bool,
    },
    Approval(Approval),
    Decided {
        id: String,
        is_approved: bool,
    },
    /// This call has been given its result, which the runtime has yet to report.
    Answered {
        id: String,
    },
    Result {
        id: String,
        status: CallStatus,
        text: String,
        is_from_frontend: bool,
    },
    File(SharedFile),
    /// The turn waits for these approvals, and for the results of these calls.
    Pause {
        approvals: Vec<Approval>,
        calls: Vec<String>,
    },
    Ended(Outcome),
}

impl ChatEvent {
    /// About how much memory it holds.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.text_bytes()
    }

    fn text_bytes(&self) -> usize {
        match self {
            Self::Text(text)
            | Self::Reasoning(text)
            | Self::Notice(text)
            | Self::CallArgs { delta: text, .. }
            | Self::Call { args: text, .. }
            | Self::Result { text, .. } => text.len(),
            Self::Plan { entries, .. } => entries.iter().map(|it| it.content.len()).sum(),
            Self::Approval(approval) => approval.diff.as_ref().map_or(0, String::len),
            _ => 0,
        }
    }

    pub(crate) fn add_link(&mut self, links: &Links) {
        if let Self::File(file) = self {
            links.add_to(file);
        }
    }

    /// The call that it shows something of.
    pub(crate) fn call_id(&self) -> Option<&str> {
        match self {
            Self::CallStarted { id, .. }
            | Self::CallArgs { id, .. }
            | Self::Call { id, .. }
            | Self::Approval(Approval { call_id: id, .. })
            | Self::Result { id, .. } => Some(id),
            _ => None,
        }
    }

    /// A frontend can only answer in a new request, so a pause ends the response too.
    pub(crate) fn ends_response(&self) -> bool {
        matches!(self, Self::Pause { .. } | Self::Ended(_))
    }
}
