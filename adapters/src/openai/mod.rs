//! OpenAI's API, with each profile as a model.
//!
//! Chat completions and Responses both read their request as an [`Ask`], which becomes a run. An
//! [`Answer`] then makes pieces of the run's records, and each API has a [`Writer`] for those.

mod answer;
mod ask;
pub mod completions;
mod content;
mod earlier_files;
mod error;
mod functions;
mod ids;
mod own_calls;
mod pieces;
pub mod responses;

pub use self::answer::{Answer, Writer};
pub use self::ask::{Ask, Terms};
pub use self::error::ApiError;
pub use self::ids::{is_responses_thread, run_of_response};
pub use self::own_calls::OwnCalls;
pub use self::pieces::Pieces;
