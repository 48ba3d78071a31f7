//! Who a lease's client is.

/// All but [`Self::Rpc`] are the gateway itself, which has already checked its caller's request
/// against the profile's `methods`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientKind {
    /// A user who speaks the RPC.
    Rpc,
    /// A route that asks about threads.
    Threads,
    /// A run, which stores its turn's checkpoints and times its own answers. A queued one has
    /// nobody waiting for it to start.
    Run { is_queued: bool },
    /// A run that has been stopped, and continues its turn only to interrupt and save it.
    ClosingRun,
}

impl ClientKind {
    pub fn is_run(self) -> bool {
        matches!(self, Self::Run { .. } | Self::ClosingRun)
    }
}
