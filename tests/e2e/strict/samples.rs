//! Settings, tools and schemas that clients really send, and that some vendor refuses as they are.

use crate::support::*;

pub fn settings() -> Vec<Value> {
    let mut all = vec![
        json!({}),
        json!({"temperature": 0.2}),
        json!({"temperature": 1.5, "topP": 0.5}),
        json!({"maxTokens": 8}),
        json!({"maxTokens": 1000, "reasoningEffort": "high"}),
    ];
    let efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
    all.extend(efforts.map(|it| json!({"reasoningEffort": it, "temperature": 0.2, "topP": 0.5})));
    all
}

/// The first is `t`, which takes any object.
pub fn tools() -> Vec<Value> {
    let object = |properties| json!({"type": "object", "properties": properties});
    let schemas = [
        json!({"type": "object"}),
        json!({}),
        json!({"anyOf": [object(json!({"a": {"type": "string"}})), object(json!({"b": {"type": "number"}}))]}),
        json!({"$ref": "#/$defs/it", "$defs": {"it": object(json!({"next": {"$ref": "#/$defs/it"}}))}}),
        json!({"type": "object", "properties": {}, "required": ["unlisted"], "allOf": [{"minProperties": 1}]}),
        object(
            json!({"list": {"type": "array"}, "ids[]": {"type": "string", "pattern": "^(?!x)"}}),
        ),
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
            "properties": {"pair": {"type": "array", "items": [{"type": "string"}, {"const": 1}]}},
        }),
    ];
    let declare = |(index, schema)| json!({"name": format!("odd{index}"), "parameters": schema, "capability": "read"});
    [read_tool("t")].into_iter().chain(schemas.into_iter().enumerate().map(declare)).collect()
}

/// Output schemas, each with a value that satisfies it and holds `mark`.
pub fn outputs(mark: &str) -> Vec<(Value, Value)> {
    let text = json!({"type": "string"});
    let closed = json!({"type": "object", "properties": {"a": text}, "required": ["a"], "additionalProperties": false});
    let bounded = json!({
        "a": text, "n": {"type": "integer", "minimum": 1, "x-unit": "kg"},
        "tags": {"type": "array", "items": text, "minItems": 2, "maxItems": 5, "uniqueItems": true},
        "either": {"oneOf": [text, closed]},
    });
    let tree =
        json!({"type": "object", "properties": {"a": text, "next": {"$ref": "#/$defs/tree"}}});
    vec![
        (closed.clone(), json!({"a": mark})),
        (
            json!({"type": "object", "properties": bounded, "required": ["a"]}),
            json!({"a": mark, "n": 2}),
        ),
        (json!({"type": "object", "additionalProperties": text}), json!({"any": mark})),
        (json!({"$ref": "#/$defs/tree", "$defs": {"tree": tree}}), json!({"next": {"a": mark}})),
        (json!({"type": "array", "items": closed}), json!([{"a": mark}])),
    ]
}
