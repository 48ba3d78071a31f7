//! Why a request for a file failed, in words that a client may read.

use std::fmt::Display;
use std::io::{self, ErrorKind as Io};

use jangate_protocol::brief;
use jangate_protocol::gateway::{ErrorKind, Refusal};

const MAX_QUOTED_BYTES: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Missing(String),
    /// What is at the path is not what the request needs.
    #[error("{0}")]
    Conflict(String),
    #[error("the file is over the limit of {0} bytes, which is limits.max_file")]
    TooLarge(usize),
}

pub(super) fn quoted(path: impl Display) -> String {
    format!("`{}`", brief(path, MAX_QUOTED_BYTES))
}

impl FileError {
    pub(super) fn conflict(path: impl Display, problem: &str) -> Self {
        Self::Conflict(format!("{} {problem}", quoted(path)))
    }

    /// For a failure at a path that the client chose.
    pub(super) fn at(path: impl Display, error: io::Error) -> Self {
        let forbidden = |problem: &str| {
            Self::Refused(ErrorKind::Forbidden.because(format!("{} {problem}", quoted(&path))))
        };
        match error.kind() {
            Io::NotFound => Self::Missing(format!("{} does not exist", quoted(&path))),
            // This one is cap-std's own, and not the kernel's.
            Io::PermissionDenied if error.raw_os_error().is_none() => {
                forbidden("leads outside the project")
            }
            Io::PermissionDenied => forbidden("is closed by its mode, or by that of a folder"),
            Io::NotADirectory | Io::AlreadyExists => {
                Self::conflict(path, "needs a folder where there is something else")
            }
            Io::IsADirectory => Self::conflict(path, "is a folder"),
            Io::DirectoryNotEmpty => {
                Self::conflict(path, "is a folder that is not empty; ask for a recursive deletion")
            }
            Io::InvalidFilename => Self::Invalid(format!("{} is too long", quoted(&path))),
            _ if error.raw_os_error() == Some(jangate_os::TOO_MANY_LINKS) => {
                Self::conflict(path, "leads through a loop of links")
            }
            _ => error.into(),
        }
    }
}

impl From<Refusal> for FileError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A failure that is not the client's doing.
impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        let why = match error.kind() {
            Io::StorageFull | Io::QuotaExceeded => "the gateway's disk is full".into(),
            kind => format!("your folder cannot be used: {kind}"),
        };
        Refusal { cause: Some(error.to_string()), ..ErrorKind::NoCapacity.because(why) }.into()
    }
}

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Refused(refusal) => refusal,
            other => ErrorKind::Forbidden.because(other.to_string()),
        }
    }
}
