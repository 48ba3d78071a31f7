//! What a lease is for, which decides how it is admitted.

use jangate_lease::policy::ClientKind;
use jangate_protocol::rpc::method;

/// The methods that a run amounts to.
pub(crate) const A_TURN: &[&str] = &[method::SESSION_START, method::TURN_START];

pub(crate) enum Purpose {
    /// The caller speaks the RPC, and the lease judges each of their methods.
    Rpc,
    /// The gateway runs one turn for the caller.
    /// The run, and not its lease, watches the caller's grant and times their answers.
    Run { run_id: String, urgency: Urgency },
    /// The gateway makes one request about threads for the caller, which amounts to `methods`.
    Threads { methods: Vec<&'static str> },
}

/// How a run's lease competes for room. With any of them, it first takes up offers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// Someone waits for the response. It waits for room in the pool, as a socket does.
    Foreground,
    /// A queued run that has begun. It never waits for room.
    Continuing,
    /// A queued run that has not. It never waits, and leaves an eighth of the user's leases and of the pool free.
    Background,
    /// It only saves a stopped run's turn. The caller's scopes and revocation are not checked, and it may go
    /// over the user's limits as a thread's lease may. It never waits for room.
    Closing,
}

impl Purpose {
    /// What the profile's `methods` judge at admission. When the gateway is the lease's client,
    /// these stand for whichever methods it then uses to get the work done.
    pub(super) fn methods(&self) -> &[&str] {
        match self {
            Self::Rpc | Self::Run { urgency: Urgency::Closing, .. } => &[],
            Self::Run { .. } => A_TURN,
            Self::Threads { methods } => methods,
        }
    }

    pub(super) fn urgency(&self) -> Urgency {
        match self {
            Self::Run { urgency, .. } => *urgency,
            Self::Rpc | Self::Threads { .. } => Urgency::Foreground,
        }
    }

    pub(super) fn client(&self) -> ClientKind {
        match self {
            Self::Rpc => ClientKind::Rpc,
            Self::Threads { .. } => ClientKind::Threads,
            Self::Run { urgency: Urgency::Closing, .. } => ClientKind::ClosingRun,
            Self::Run { urgency, .. } => {
                ClientKind::Run { is_queued: *urgency != Urgency::Foreground }
            }
        }
    }
}
