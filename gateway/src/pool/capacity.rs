//! How many children the limit on open files allows.

use jangate_config::{Config, ConfigError};

const DEFAULT_MAX: usize = 1024;
/// The socket, three pipes, and the handle that reports the child's exit.
const DESCRIPTORS_PER_LEASE: u64 = 5;
const OTHER_DESCRIPTORS: u64 = 64;

/// Raises the limit, and returns `pool.max`. The default shrinks to fit; a set value must fit.
pub(crate) fn max_children(config: &Config) -> Result<usize, ConfigError> {
    let limit = jangate_os::raise_descriptor_limit();
    let fits = limit.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_PER_LEASE;
    let fits = usize::try_from(fits).unwrap_or(usize::MAX);
    match config.pool.max.unwrap_or(DEFAULT_MAX.min(fits).max(1)) {
        max if max <= fits => Ok(max),
        max => Err(config.origins.error(
            "pool.max",
            format!(
                "{max} children need {DESCRIPTORS_PER_LEASE} open files each, and the limit is \
                 {limit}; set it to {fits} or less, or raise `ulimit -Hn`"
            ),
        )),
    }
}
