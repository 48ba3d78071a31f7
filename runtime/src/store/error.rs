//! Why a thread cannot be read or changed.

use std::io;

use super::catalog::MAX_PAGE;
use super::threads::MAX_TITLE_BYTES;
use super::{INDEX_FILE, file_name};
use crate::history::InvalidMessage;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ThreadError {
    #[error("HOME is not set, so threads cannot be saved; set it, or start an ephemeral session")]
    NoHome,
    #[error("{0}")]
    InvalidId(jangate_protocol::threads::InvalidThreadId),
    #[error("a title is one line of 1 to {MAX_TITLE_BYTES} bytes")]
    InvalidTitle,
    #[error("limit must be from 1 to {MAX_PAGE}")]
    InvalidLimit,
    #[error("cursor is not a nextCursor")]
    InvalidCursor,
    #[error("unknown threadId `{0}`")]
    Unknown(String),
    #[error("this thread has a turn running; retry when that has ended")]
    Busy,

    #[error("the history has changed: it has {held} messages, not {expected}; read it again")]
    HistoryChanged { held: usize, expected: usize },
    #[error("the thread has changed since the run began")]
    ChangedUnderRun,
    #[error("keep is {keep}, but there are only {held} messages")]
    KeepTooLarge { keep: usize, held: usize },
    #[error("message {position}: {why}")]
    InvalidMessage { position: usize, why: InvalidMessage },
    #[error("those messages were summarised, and an ephemeral session does not keep them")]
    Summarised,

    #[error("the file {file} is gone")]
    Gone { file: String },
    #[error("the file {file} is damaged: {why}")]
    Damaged { file: String, why: String },
    #[error("the file {file} cannot be used: {error}")]
    Unusable { file: String, error: io::Error },
    #[error("the threads cannot be listed: {0}")]
    Unlistable(io::Error),
    #[error("{INDEX_FILE}: {0}")]
    Index(rusqlite::Error),
}

/// What went wrong with one file. The caller adds which thread or file that was.
#[derive(Debug)]
pub(super) enum FileError {
    /// There is no file, or nothing was ever committed to it.
    Missing,
    /// Another process has locked it for a turn, or a run holds it.
    Busy,
    Damaged(String),
    Io(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::Io(error) }
    }
}

impl FileError {
    /// For the thread `id`, which a client named.
    pub(super) fn about(self, id: &str) -> ThreadError {
        match self {
            Self::Missing => ThreadError::Unknown(id.into()),
            other => other.in_file(&file_name(id)),
        }
    }

    /// For a file that the index named.
    pub(super) fn in_file(self, file: &str) -> ThreadError {
        let file = file.into();
        match self {
            Self::Missing => ThreadError::Gone { file },
            Self::Busy => ThreadError::Busy,
            Self::Damaged(why) => ThreadError::Damaged { file, why },
            Self::Io(error) => ThreadError::Unusable { file, error },
        }
    }
}
