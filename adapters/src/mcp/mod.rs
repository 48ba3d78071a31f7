//! `/mcp`: the Model Context Protocol, as a client speaks it to a server over Streamable HTTP.
//!
//! A profile is a tool, and a call is a run. Nothing is kept between requests: the client carries what
//! a later one needs, in its session's id, a question's id or a call's `requestState`. None of those is
//! signed, since they can name only the caller's own runs.

mod approval;
mod call;
mod catalog;
mod progress;
mod request;
mod responder;
mod result;
mod revision;
mod session;
#[cfg(test)]
mod tests;
mod viewer;

pub use self::call::{Call, Client, Work, is_call};
pub use self::catalog::Tool;
pub use self::request::{Headers, Rejection, Request, read};
pub use self::responder::Responder;
pub use self::viewer::{CallViewer, Earlier};
