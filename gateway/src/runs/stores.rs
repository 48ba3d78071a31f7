//! Where a run is kept. An ephemeral run has a store of the same kind, which is only in memory.

use std::time::Duration;

use jangate_config::Limits;
use jangate_store::Store;
use jangate_store::runs::{Caps, KEY_LIFE};

use crate::cluster::NODE_ID;

const DURABLE_PREFIX: &str = "run_";
pub(crate) const EPHEMERAL_PREFIX: &str = "eph_";
const ID_DIGITS: usize = 32;
/// One user's ephemeral runs can have this part of `limits.total_buffer`.
const USERS_PART_IN_MEMORY: usize = 16;
/// Long enough for a response to read a run's last records.
const KEPT_IN_MEMORY_AT_LEAST: Duration = Duration::from_secs(10);

pub(super) struct Stores {
    pub(super) durable: Store,
    pub(super) ephemeral: Store,
}

/// An ephemeral run's id begins with its node's, as a lease's does.
pub(super) fn new_run_id(is_ephemeral: bool) -> String {
    let random = uuid::Uuid::new_v4().simple().to_string();
    match is_ephemeral {
        true => format!("{EPHEMERAL_PREFIX}{}{}", *NODE_ID, &random[NODE_ID.len()..]),
        false => format!("{DURABLE_PREFIX}{random}"),
    }
}

pub(super) fn is_run_id(text: &str) -> bool {
    let digits = text.strip_prefix(DURABLE_PREFIX).or_else(|| text.strip_prefix(EPHEMERAL_PREFIX));
    digits.is_some_and(|it| it.len() == ID_DIGITS && it.bytes().all(|it| it.is_ascii_hexdigit()))
}

pub(super) fn is_ephemeral(run_id: &str) -> bool {
    run_id.starts_with(EPHEMERAL_PREFIX)
}

/// What the user of this run may have in its store.
pub(super) fn caps(run_id: &str, limits: &Limits) -> Caps {
    let (bytes, kept_at_least) = match is_ephemeral(run_id) {
        true => (limits.total_buffer / USERS_PART_IN_MEMORY, KEPT_IN_MEMORY_AT_LEAST),
        false => (limits.run_storage, KEY_LIFE),
    };
    Caps { open_runs: limits.open_runs, bytes: bytes as u64, kept_at_least }
}

pub(super) fn over_cap_message(caps: Caps) -> String {
    let key = match caps.kept_at_least {
        KEY_LIFE => "limits.run_storage",
        _ => "what limits.total_buffer leaves to ephemeral runs",
    };
    format!("your open and recent runs take over {} bytes, which is {key}", caps.bytes)
}

impl Stores {
    pub(super) fn new(durable: Store) -> Self {
        Self { durable, ephemeral: Store::in_memory() }
    }

    pub(super) fn of(&self, run_id: &str) -> &Store {
        if is_ephemeral(run_id) { &self.ephemeral } else { &self.durable }
    }

    pub(super) fn both(&self) -> [&Store; 2] {
        [&self.durable, &self.ephemeral]
    }
}
