//! `/acp`: the Agent Client Protocol, version 1, as an editor speaks it to an agent.
//!
//! A session is a thread, and a prompt is a run. The message types are the official crate's.

mod calls;
mod diff;
mod permission;
mod prompt;
mod replay;
mod request;
mod session;
#[cfg(test)]
mod tests;
mod turn;

pub use self::permission::{Question, read_decision, withdrawal};
pub use self::prompt::Input;
pub use self::replay::Replay;
pub use self::request::{Opening, Request, greeting};
pub use self::session::{Models, Session, session_list};
pub use self::turn::{Step, TurnView, cancelled};

/// ACP's code for a session that is not there.
pub const NOT_FOUND: i64 = -32002;
