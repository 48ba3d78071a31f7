//! What the gateway keeps: usage, revocations, runs, schedules and webhooks.
//!
//! Each method is one transaction, and a write is durable when it returns. Time is the database's,
//! so callers give and get durations.
#![allow(unused, clippy::todo)]

pub mod runs;

use std::path::Path;

pub const FILE_NAME: &str = "records.sqlite";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the disk is full")]
    Full,
    #[error("format version {0} needs a newer jangate")]
    TooNew(u32),
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub struct Store {}

impl Store {
    /// Opens the file in `data_dir`, and migrates it if an earlier release wrote it.
    pub async fn open(data_dir: &Path) -> Result<Self, Error> {
        todo!()
    }

    /// A store that never touches a disk. It costs nothing until it is first written to.
    pub fn in_memory() -> Self {
        Self {}
    }
}
