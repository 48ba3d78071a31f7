//! Why a run did not start, or a request about a run or a thread failed.

use jangate_adapters::chat::AnswerError;
use jangate_adapters::run::Failure;
use jangate_client::Error;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::{BUSY, METHOD_NOT_FOUND, RpcError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    /// By the token, the profile, a limit or the store.
    #[error("{}", .0.message)]
    Refused(Refusal),
    /// The lease or its child refused a request, or went away.
    #[error(transparent)]
    Lease(#[from] Error),
    #[error("{0}")]
    Invalid(String),
    /// The same whether it never was, has been deleted, or is another user's.
    #[error("you have no run with this id")]
    UnknownRun,
    #[error("the thread has an open run; wait for its end, or cancel it")]
    ThreadIsBusy,
    #[error("{0}")]
    NotPending(String),
    #[error("the run has ended, or is being cancelled")]
    RunHasEnded,
    #[error("this Idempotency-Key was used for another request")]
    KeyIsTaken,
    #[error(
        "this key's ephemeral run was on a node that has gone, and its records with it; use a new key"
    )]
    KeyIsOnLostNode,
}

impl From<Refusal> for RunError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<AnswerError> for RunError {
    fn from(error: AnswerError) -> Self {
        Self::NotPending(error.to_string())
    }
}

impl From<jangate_store::Error> for RunError {
    fn from(error: jangate_store::Error) -> Self {
        Self::Refused(store_refusal(&error))
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Refused(refusal) => refusal.into(),
            RunError::Lease(Error::Rpc(error)) if error.code == BUSY => {
                Self::of_kind("busy", error.message)
            }
            RunError::Lease(Error::Rpc(error)) => error.into(),
            RunError::Lease(error) => Self::of_kind(ErrorKind::RuntimeExited.as_str(), error),
            RunError::UnknownRun => Self::of_kind("unknown_run", "the run has been deleted"),
            other => Self::new(other),
        }
    }
}

impl RunError {
    /// Whether the thread has another turn, be that a run's or a socket's.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self, Self::ThreadIsBusy | Self::Lease(Error::Rpc(RpcError { code: BUSY, .. })))
    }

    /// Whether another turn has taken or changed the thread since it was read.
    pub(crate) fn is_lost_race(&self) -> bool {
        self.is_busy() || matches!(self, Self::Lease(error) if has_kind(error, "history_changed"))
    }

    pub(crate) fn is_unknown_thread(&self) -> bool {
        matches!(self, Self::Lease(error) if has_kind(error, "unknown_thread"))
    }

    /// Whether the gateway refused with this kind, before there was a lease or in it.
    pub(super) fn is(&self, kind: ErrorKind) -> bool {
        match self {
            Self::Refused(refusal) => refusal.kind == kind,
            Self::Lease(error) => has_kind(error, kind.as_str()),
            _ => false,
        }
    }
}

pub(super) fn store_refusal(error: &jangate_store::Error) -> Refusal {
    let why = match error {
        jangate_store::Error::Full => "the gateway cannot store runs, because its disk is full",
        _ => "the gateway cannot reach its store of runs",
    };
    Refusal { cause: Some(error.to_string()), ..ErrorKind::NoCapacity.because(why) }
}

pub(super) fn needs_threads(what: &str) -> Error {
    let why = format!("this profile's runtime has no saved threads, which {what} needs");
    RpcError::new(METHOD_NOT_FOUND, why).into()
}

/// Whether the lease or its child refused a request with an error of this kind.
pub(super) fn has_kind(error: &Error, kind: &str) -> bool {
    matches!(error, Error::Rpc(error) if error.kind() == Some(kind))
}
