//! `/v1/files` and `/v1/shared-files`.

pub(super) mod project;
mod range;
mod receive;
mod send;
pub(super) mod shared;

use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;

use super::problem::{INVALID_REQUEST, Problem};
use crate::files::FileError;

impl From<FileError> for Problem {
    fn from(error: FileError) -> Self {
        let detail = error.to_string();
        let (status, kind) = match error {
            FileError::Refused(refusal) => return refusal.into(),
            FileError::TooLarge(_) => return Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail),
            FileError::Invalid(_) => (StatusCode::BAD_REQUEST, INVALID_REQUEST),
            FileError::Missing(_) => (StatusCode::NOT_FOUND, "unknown_file"),
            FileError::Conflict(_) => (StatusCode::CONFLICT, "file_conflict"),
        };
        Self::new(status, detail).with_kind(kind)
    }
}

impl From<PathRejection> for Problem {
    fn from(_: PathRejection) -> Self {
        FileError::Invalid("the path is not percent-encoded UTF-8".into()).into()
    }
}
