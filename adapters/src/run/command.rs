//! What a request asks of an open run. Commands are stored as JSON until the run has taken them in.

use jangate_protocol::rpc::{Decision, PermissionRespondParams, ToolRespondParams};
use serde::{Deserialize, Serialize};

use super::{Outcome, Settled};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// `marks` go into the journal with the replies, for the codec that read them.
    Answer {
        replies: Vec<Reply>,
        marks: Vec<String>,
    },
    Steer(String),
    /// With the outcome that the run then has, unless it completes first.
    Stop(Outcome),
}

/// The response to one of the child's requests.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Permission(PermissionRespondParams),
    Tool(ToolRespondParams),
}

impl Reply {
    /// Only a denial carries its `reason` to the model.
    pub fn permission(request_id: String, is_approved: bool, reason: Option<String>) -> Self {
        let decision = if is_approved { Decision::AllowOnce } else { Decision::Deny };
        let reason = reason.filter(|_| !is_approved);
        Self::Permission(PermissionRespondParams { request_id, decision, reason })
    }

    pub fn request_id(&self) -> &str {
        match self {
            Self::Permission(params) => &params.request_id,
            Self::Tool(params) => &params.request_id,
        }
    }

    /// Whether it lets a call start.
    pub fn is_approval(&self) -> bool {
        matches!(self, Self::Permission(params) if params.decision != Decision::Deny)
    }

    /// About how long its JSON is.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Permission(params) => params.reason.as_ref().map_or(0, String::len),
            Self::Tool(params) => params.content.bytes(),
        }
    }

    pub fn settled(&self) -> Settled {
        let decision = if let Self::Permission(it) = self { Some(it.decision) } else { None };
        Settled { request_id: self.request_id().into(), decision }
    }
}
