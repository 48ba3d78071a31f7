//! JSON Schemas for both envelopes.
//!
//! A test generates them from the wire types and keeps the files current. The product embeds the
//! files, so it does not compile the generator.

#[cfg(test)]
mod generate;

pub const RPC: &str = include_str!("../../rpc-schema.json");
pub const STREAM_JSON: &str = include_str!("../../schema.json");
