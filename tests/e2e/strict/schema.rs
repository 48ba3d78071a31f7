//! Walking a JSON Schema.

use super::list;
use crate::support::*;

/// `schema`, and every schema within it.
pub(super) fn nodes(schema: &Value) -> Vec<&Value> {
    let named = ["properties", "$defs", "definitions"]
        .into_iter()
        .filter_map(|key| schema[key].as_object())
        .flat_map(|members| members.values());
    let listed =
        ["anyOf", "oneOf", "allOf", "prefixItems"].into_iter().flat_map(|key| list(&schema[key]));
    let single = ["items", "additionalProperties"].into_iter().map(|key| &schema[key]);
    let inner = named.chain(listed).chain(single).filter(|it| it.is_object()).flat_map(nodes);
    std::iter::once(schema).chain(inner).collect()
}

pub(super) fn has_type(node: &Value, name: &str) -> bool {
    node["type"] == name || list(&node["type"]).iter().any(|it| it == name)
}

/// `keywords` are parted by spaces.
pub(super) fn has_any(node: &Value, keywords: &str) -> bool {
    keywords.split_whitespace().any(|keyword| node.get(keyword).is_some())
}

/// Whether an object in `schema` allows properties that it does not list.
pub(super) fn has_open_object(schema: &Value) -> bool {
    nodes(schema).iter().any(|it| has_type(it, "object") && it["additionalProperties"] != false)
}
