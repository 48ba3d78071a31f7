//! Other HTTP protocols, translated onto a [`jangate_client::Client`].
//!
//! Each is an ordinary client of a lease, so sign-in, policy, limits and turn rules stay there.
//! The gateway adds the routes.

pub mod ag_ui;
pub mod ai_sdk;
pub mod chat;
mod feed;
mod history;
pub mod run;
pub mod threads;

use serde::de::DeserializeOwned;

const CLIENT_NAME: &str = "jangate-http";

/// Reads a request's body, naming the field that is wrong.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err("the body must be a JSON object".into());
    }
    let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body));
    parsed.map_err(|error| jangate_protocol::excerpt(&error.to_string(), 1000))
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}
