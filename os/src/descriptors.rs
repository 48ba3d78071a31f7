//! The limit on open files.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises this process's limit on open files as far as it may go, and returns that limit.
pub fn raise_descriptor_limit() -> u64 {
    let inherited = inherited_descriptor_limit();
    let wanted = getrlimit(Resource::Nofile).maximum.unwrap_or(inherited);
    if wanted > inherited && set_descriptor_limit(wanted).is_ok() { wanted } else { inherited }
}

/// The limit before it was raised. Children get it back: a huge limit breaks `select` and
/// slows programs that close every possible descriptor.
pub(crate) fn inherited_descriptor_limit() -> u64 {
    static INHERITED: OnceLock<u64> = OnceLock::new();
    *INHERITED.get_or_init(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))
}

pub(crate) fn set_descriptor_limit(limit: u64) -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum })
}
