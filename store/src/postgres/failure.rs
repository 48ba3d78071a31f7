//! What an error of Postgres, or of its connection, means for an operation.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use deadpool_postgres::{HookError, PoolError};
use tokio_postgres::error::SqlState;

use crate::{Error, failed};

pub(super) const NO_ANSWER: &str = "it did not answer in time";

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Failure {
    /// The connection is of no more use, and another may work.
    #[error("{0}")]
    Lost(String),
    /// The transaction was in another's way.
    #[error("{0}")]
    Conflict(String),
    /// This node stopped waiting for the answer.
    #[error(transparent)]
    Cut(Error),
    #[error(transparent)]
    Final(Error),
}

impl Failure {
    pub(super) fn of(error: &tokio_postgres::Error) -> Self {
        let why = describe(error);
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::Final(Error::Full),
            Some(&SqlState::T_R_DEADLOCK_DETECTED | &SqlState::T_R_SERIALIZATION_FAILURE) => {
                Self::Conflict(why)
            }
            Some(code) if is_passing(code) => Self::Lost(why),
            None if error.is_closed() || is_of_network(error) => Self::Lost(why),
            _ => Self::Final(failed(why)),
        }
    }

    pub(super) fn of_connecting(error: &PoolError) -> Self {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                Self::of(error)
            }
            other => Self::Final(failed(other)),
        }
    }
}

fn is_passing(code: &SqlState) -> bool {
    // A connection that failed; a server that is starting or stopping.
    ["08", "57P"].iter().any(|class| code.code().starts_with(class))
        || [
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            // After a failover, an old connection leads to a standby.
            SqlState::READ_ONLY_SQL_TRANSACTION,
        ]
        .contains(code)
}

/// Data is invalid if a certificate is refused, or if what listens there is not Postgres.
fn is_of_network(error: &tokio_postgres::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|it| !matches!(it.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput))
}

/// It leaves out the server's detail, which quotes rows.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
