//! Codecs between other HTTP protocols and runs: a foreign request in, a run's events out.
//!
//! Nothing here does I/O, waits or reads a clock. The gateway's `runs` layer drives the turn, and
//! calls a codec through the traits in [`run`].

pub mod acp;
pub mod ag_ui;
pub mod ai_sdk;
pub mod attachments;
pub mod chat;
pub mod envelope;
mod json;
mod links;
pub mod mcp;
mod messages;
pub mod openai;
pub mod params;
pub mod run;
pub mod stream_json;
#[cfg(test)]
mod testing;
mod tool_names;

pub use self::json::parse;
pub use self::links::Links;

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}
