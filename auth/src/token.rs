//! A token as it arrives, before its signature is checked.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jangate_protocol::json;
use serde_json::Value;

use crate::Rejected;

/// The size of a request's head. Without this limit, a token in a frame could be megabytes long.
const MAX_TOKEN_BYTES: usize = 64 * 1024;

pub(crate) struct Token<'a> {
    pub(crate) text: &'a str,
    pub(crate) issuer: String,
    pub(crate) claims: Value,
}

impl<'a> Token<'a> {
    pub(crate) fn read(text: &'a str) -> Result<Self, Rejected> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(Rejected::TooLong(MAX_TOKEN_BYTES));
        }
        let read = || {
            let [_, payload, _] = text.split('.').collect::<Vec<_>>()[..] else { return None };
            let claims = parse_json(URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
            Some(Self { text, issuer: claims["iss"].as_str()?.into(), claims })
        };
        read().ok_or(Rejected::Malformed)
    }
}

/// Parses an issuer's JSON, allowing a byte order mark and lone surrogates.
pub(crate) fn parse_json(mut bytes: Vec<u8>) -> Result<Value, String> {
    json::repair(&mut bytes);
    let text = str::from_utf8(&bytes).map_err(|error| error.to_string())?;
    json::tree(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
}
