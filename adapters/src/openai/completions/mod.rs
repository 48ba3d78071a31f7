//! Chat completions. Each request has the whole conversation, and nothing of it is saved.

mod reply;
mod request;
mod stop;

pub use self::reply::Completion;
pub use self::request::{Options, read};
