//! What every codec shares with the code that drives a run.
//!
//! ```text
//! child ─ Event ─▶ Recorder ─ Record ─▶ journal ─▶ Viewer ─▶ response bytes
//!   ▲
//!   └─ Command, from a later request
//! ```
//!
//! Every run has the same kind of journal, whichever front started it. Each response has a
//! [`Viewer`], which makes its own protocol out of the records alone.

mod body;
mod command;
mod handover;
mod outcome;
mod record;
mod recorder;

use std::ops::ControlFlow;

pub use self::body::BodyWriter;
pub use self::command::{Command, Reply};
pub use self::handover::{HandedCall, Handover};
pub(crate) use self::outcome::REVOKED;
pub use self::outcome::{Failure, Outcome};
pub use self::record::{Answered, ClientTool, Entry, Note, Opened, Record, Settled};
pub use self::recorder::{Ended, Recorder};

/// Writes journal records as the body of one response.
pub trait Viewer: Send {
    /// About how many bytes it holds that it will write beside the records, if that can be many.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Returns `Break` once the response is complete, which can be before the run is.
    fn view(&mut self, position: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()>;

    /// Completes a response that may read no further, with its protocol's error.
    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter);
}
