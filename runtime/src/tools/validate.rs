//! Checks a call's arguments against the part of JSON Schema that the protocol promises.
//!
//! Any object is accepted as a schema, so other keywords and ill-formed ones are skipped.
//! That also means that a client's `$ref` is never followed.

use jangate_protocol::excerpt;
use serde_json::{Map, Value, json};

const PLAIN_KEYWORDS: &str = "type required enum const pattern minItems maxItems minLength \
    maxLength minimum maximum exclusiveMinimum exclusiveMaximum";
const MAX_REPORTED: usize = 5;
const MAX_REPORT_BYTES: usize = 300;

pub(crate) fn check(schema: &Value, args: &Value) -> Result<(), String> {
    let validator = jsonschema::draft202012::new(&checked_part(schema))
        .map_err(|error| format!("the tool's schema cannot be used: {error}"))?;
    let mismatches: Vec<String> = validator
        .iter_errors(args)
        .take(MAX_REPORTED)
        .map(|error| format!("args{}: {error}", error.instance_path()))
        .map(|report| excerpt(&report, MAX_REPORT_BYTES))
        .collect();
    if mismatches.is_empty() { Ok(()) } else { Err(mismatches.join("; ")) }
}

fn checked_part(schema: &Value) -> Value {
    let Value::Object(schema) = schema else {
        return Value::Bool(schema != false);
    };
    let kept = schema.iter().filter_map(|(keyword, value)| {
        let value = match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.iter().map(|(name, it)| (name.clone(), checked_part(it))).collect()
            }
            // Each means "the rest", so it cannot be judged without its unchecked sibling.
            ("additionalProperties", _) if schema.contains_key("patternProperties") => return None,
            ("items", _) if schema.contains_key("prefixItems") => return None,
            ("additionalProperties" | "items", _) => checked_part(value),
            _ if is_plain_and_well_formed(keyword, value) => value.clone(),
            _ => return None,
        };
        Some((keyword.clone(), value))
    });
    Value::Object(kept.collect::<Map<_, _>>())
}

fn is_plain_and_well_formed(keyword: &str, value: &Value) -> bool {
    PLAIN_KEYWORDS.split(' ').any(|plain| plain == keyword)
        && jsonschema::draft202012::new(&json!({keyword: value})).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_promised_keyword_is_checked() {
        for (schema, good, bad) in [
            (json!({"type": ["integer", "null"]}), json!(1), json!(1.5)),
            (json!({"required": ["a"]}), json!({"a": 1}), json!({})),
            (json!({"additionalProperties": false}), json!({}), json!({"a": 1})),
            (json!({"items": {"type": "string"}}), json!(["a"]), json!(["a", 1])),
            (json!({"enum": ["a", "b"]}), json!("b"), json!("c")),
            (json!({"const": {"a": 1, "b": 2}}), json!({"b": 2, "a": 1}), json!({"a": 1})),
            (json!({"pattern": "^a+$"}), json!("aa"), json!("ab")),
            (json!({"minItems": 1}), json!([1]), json!([])),
            (json!({"maxItems": 1}), json!([1]), json!([1, 2])),
            (json!({"minLength": 2}), json!("éé"), json!("é")),
            (json!({"maxLength": 1}), json!("é"), json!("ab")),
            (json!({"minimum": 1}), json!(1), json!(0)),
            (json!({"maximum": 1}), json!(1), json!(2)),
            (json!({"exclusiveMinimum": 1}), json!(2), json!(1)),
            (json!({"exclusiveMaximum": 1}), json!(0), json!(1)),
        ] {
            let schema = json!({"properties": {"x": schema}});
            assert_eq!(check(&schema, &json!({"x": good})), Ok(()), "{schema}");
            let error = check(&schema, &json!({"x": bad})).unwrap_err();
            assert!(error.starts_with("args/x"), "{schema}: {error}");
        }
    }

    #[test]
    fn other_and_ill_formed_keywords_do_not_stop_the_rest() {
        let schema = json!({
            "$ref": "#",
            "required": ["a"],
            "patternProperties": {"^x": {}},
            "additionalProperties": false,
            "properties": {
                "a": {"$ref": "missing.json", "type": "text", "pattern": "(", "required": true},
            },
        });
        assert_eq!(check(&schema, &json!({"a": 1, "x1": 2})), Ok(()));
        assert!(check(&schema, &json!({})).unwrap_err().contains("\"a\""));
    }
}
