//! Estimates whether a check is cheap enough to make in this process.

use serde_json::Value;

/// Without these keywords, a check costs at most about the schema's size times the arguments' size.
const UNBOUNDED: [&str; 7] = [
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "pattern",
    "patternProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const MAX_SCHEMA_WEIGHT: usize = 1000;
const MAX_COST: usize = 50_000;
const MAX_SCHEMA_DEPTH: usize = 16;
/// Text of this length counts as one more JSON value.
const BYTES_PER_VALUE: usize = 64;

pub(super) fn is_surely_small(schema: &Value, args: &Value) -> bool {
    let of_schema = weight(schema);
    of_schema <= MAX_SCHEMA_WEIGHT
        && of_schema.saturating_mul(weight(args)) <= MAX_COST
        && is_plain(schema, 0)
}

/// The number of JSON values, where long text counts as several.
pub(in crate::tools) fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_VALUE,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => {
            members.iter().map(|(name, it)| name.len() / BYTES_PER_VALUE + weight(it)).sum()
        }
        _ => 0,
    }
}

fn is_plain(schema: &Value, depth: usize) -> bool {
    match schema {
        _ if depth > MAX_SCHEMA_DEPTH => false,
        Value::Array(items) => items.iter().all(|it| is_plain(it, depth + 1)),
        Value::Object(members) => members
            .iter()
            .all(|(name, it)| !UNBOUNDED.contains(&&**name) && is_plain(it, depth + 1)),
        _ => true,
    }
}
