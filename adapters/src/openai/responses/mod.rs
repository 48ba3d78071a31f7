//! Responses. A stored one is a run, and a chain of them is a thread.

mod echo;
mod events;
mod items;
mod previous;
mod reply;
mod request;

pub(super) use self::echo::Kept;
pub(super) use self::previous::Continuation;
pub use self::previous::Previous;
pub use self::reply::{Response, Showing};
pub use self::request::read;
