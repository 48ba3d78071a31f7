//! Honouring a hold, with which the host keeps a thread for a run that may have no process.

use std::fs::File;
use std::io::Read;

use jangate_protocol::holds::{Hold, MAX_HOLD_BYTES};

use super::{FileError, Store, now_in_milliseconds};

impl Store {
    /// Fails if any run but `run_id` holds the thread.
    pub(super) fn check_hold(&self, id: &str, run_id: Option<&str>) -> Result<(), FileError> {
        match self.hold(id).filter(|hold| hold.expires_at > now_in_milliseconds()) {
            Some(hold) if Some(&*hold.run_id) != run_id => Err(FileError::Busy),
            _ => Ok(()),
        }
    }

    pub(super) fn is_held_by(&self, id: &str, run_id: &str) -> bool {
        self.hold(id).is_some_and(|hold| hold.run_id == run_id)
    }

    /// A file that cannot be read holds nothing.
    fn hold(&self, id: &str) -> Option<Hold> {
        let mut text = Vec::new();
        File::open(Hold::path(&self.root, id))
            .ok()?
            .take(MAX_HOLD_BYTES)
            .read_to_end(&mut text)
            .ok()?;
        Hold::parse(&text)
    }
}
