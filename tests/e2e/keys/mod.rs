//! API keys.

mod admin;
mod common;
mod endings;
mod everywhere;
mod making;
mod nodes;
mod stored;
