//! `/openai/v1`.

mod agents;
mod chains;
mod clients;
mod common;
mod completions;
mod errors;
mod responses;
mod retries;
mod vendors;
