//! `/v1/runs`: one prompt in, and stream-json records out.

mod additions;
mod answer;
mod request;
#[cfg(test)]
mod tests;
mod viewers;

pub use self::additions::Additions;
pub use self::answer::read_answer;
pub use self::request::{Approve, Prompt, Request, read};
pub use self::viewers::{EventViewer, LineViewer};
