//! The file with which a host keeps a thread for one run, even while no process runs its turn.
//!
//! It is one line of JSON. It is not synced, so a reader has to expect anything.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
/// No hold is longer, so a reader can stop here.
pub const MAX_HOLD_BYTES: u64 = 1024;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    #[serde(rename = "jangateHold")]
    version: u32,
    pub run_id: String,
    /// In Unix milliseconds.
    pub expires_at: u64,
}

impl Hold {
    pub fn new(run_id: &str, expires_at: u64) -> Self {
        Self { version: VERSION, run_id: run_id.into(), expires_at }
    }

    /// Where a thread's hold lies, given the folder that has `threads`. Holds have a folder of their
    /// own, since any change to that of the threads makes the next list look through all of it.
    pub fn path(root: &Path, thread_id: &str) -> PathBuf {
        root.join("holds").join(hex::encode(Sha256::digest(thread_id)))
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a hold has string keys") + "\n"
    }

    /// `None` if it is torn, damaged or of another version. Only the first line counts, so a hold can
    /// be written over a longer one, and is never empty in between.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let line = &file[..memchr::memchr(b'\n', file)?];
        serde_json::from_slice(line).ok().filter(|hold: &Self| hold.version == VERSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, raise the version: users' folders have such files.
    #[test]
    fn a_hold_of_version_1_is_written_and_read_only_if_it_is_whole() {
        let stored = include_str!("../../tests/formats/hold-v1.json");
        let hold = Hold::new("r", 4_102_444_800_000);
        assert_eq!(hold.to_line(), stored);
        assert_eq!(Hold::parse(format!("{stored}00}}\n").as_bytes()), Some(hold));
        assert!((0..stored.len()).all(|cut| Hold::parse(&stored.as_bytes()[..cut]).is_none()));
        assert_eq!(Hold::parse(stored.replace(":1,", ":2,").as_bytes()), None);
    }
}
