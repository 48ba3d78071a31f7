//! What a post says about the calls that its turn waits for.

use jangate_protocol::content::Content;
use jangate_protocol::jsonrpc::RpcError;

/// What a client says about a call that the run waits for.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Approval {
        id: String,
        is_approved: bool,
        reason: Option<String>,
    },
    Result {
        call_id: String,
        result: Result<Content, String>,
        /// It may only be the frontend's own record of an approval or a denial.
        reads_as_decision: bool,
    },
}

/// Why a post's answers cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum AnswerError {
    #[error("the turn has already gone on; resume its stream, or reload")]
    NotWaiting,
    #[error("the turn still waits for a tool's result or an approval")]
    StillWaiting,
    #[error(
        "the turn that asked for this approval has ended, so it cannot be used; send a message, or regenerate"
    )]
    LateApproval,
    #[error("an approval cannot come with a new message; cancel the interrupt, or resume it first")]
    ApprovalWithMessage,
    #[error(
        "this result is for a tool that the page does not run; declare the tool, or send a message"
    )]
    ForeignResult,
}

impl From<AnswerError> for RpcError {
    fn from(error: AnswerError) -> Self {
        Self::invalid_params(error.to_string())
            .with_data(serde_json::json!({"kind": "not_pending"}))
    }
}
