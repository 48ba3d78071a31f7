//! Why a run did not start, or a request about a run or a thread failed.

use axum::http::StatusCode;
use jangate_adapters::run::AnswerError;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::{METHOD_NOT_FOUND, RpcError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    /// By the token, the profile or a limit, before there was a lease.
    #[error("{}", .0.message)]
    Refused(Refusal),
    /// The lease or its child refused a request, or went away.
    #[error(transparent)]
    Lease(#[from] jangate_client::Error),
    #[error("another message to this chat came first")]
    ChatIsBusy,
    #[error("this Idempotency-Key was used for another request")]
    KeyIsTaken,
    #[error(
        "this key's run began on a node that has gone, and its records with it; read its thread, or use a new key"
    )]
    KeyIsOnLostNode,
    /// With the status that the other node gave.
    #[error("the node that runs this chat's turn refused to stop it")]
    StopRefused(StatusCode),
}

impl From<Refusal> for RunError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<AnswerError> for RunError {
    fn from(error: AnswerError) -> Self {
        Self::Lease(RpcError::from(error).into())
    }
}

pub(super) fn needs_threads(what: &str) -> jangate_client::Error {
    let why = format!("this profile's runtime has no saved threads, which {what} needs");
    RpcError::new(METHOD_NOT_FOUND, why).into()
}

/// Whether the lease or its child refused a request with an error of this kind.
pub(super) fn has_kind(error: &jangate_client::Error, kind: &str) -> bool {
    matches!(error, jangate_client::Error::Rpc(error) if error.kind() == Some(kind))
}
