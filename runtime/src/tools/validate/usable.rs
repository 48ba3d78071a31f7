//! The part of a schema that can be checked, when the whole does not compile.
//!
//! Any object is accepted as a tool's schema, and real ones have mistakes such as `required: true`,
//! or a `$ref` to another document. Leaving those out must never make the schema stricter.

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::compile;

pub(super) fn part_of(schema: &Value, draft: Draft) -> Value {
    let (once, _) = Pruner { root: schema, draft }.schema(schema);
    // The second pass drops each `$ref` whose target the first pass left out.
    Pruner { root: &once, draft }.schema(&once).0
}

struct Pruner<'a> {
    root: &'a Value,
    draft: Draft,
}

/// The part that is kept, and whether it is sure to accept exactly what the original did.
type Pruned = (Value, bool);

impl Pruner<'_> {
    fn schema(&self, schema: &Value) -> Pruned {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(false) => return (json!({"not": {}}), true),
            other => return (json!({}), other == true),
        };
        let (mut kept, mut loose) = (Map::new(), Vec::new());
        for (keyword, value) in keywords {
            let keyword = self.spelling(keyword, keywords);
            let pruned = self.keyword(keyword, value);
            if !matches!(pruned, Some((_, true))) {
                loose.push(keyword);
            }
            kept.extend(pruned.map(|(value, _)| (keyword.to_owned(), value)));
        }
        for keyword in &loose {
            // These refuse more when another keyword accepts more, or is gone.
            let stricter = match *keyword {
                "not" | "if" => keyword,
                "contains" => "maxContains",
                "patternProperties" | "properties" if !kept.contains_key(*keyword) => {
                    "additionalProperties"
                }
                "prefixItems" if !kept.contains_key(*keyword) => "items",
                "oneOf" if let Some(choices) = kept.remove("oneOf") => {
                    kept.entry("anyOf").or_insert(choices);
                    continue;
                }
                _ => continue,
            };
            kept.remove(stricter);
        }
        if !loose.is_empty() {
            kept.retain(|keyword, _| !keyword.starts_with("unevaluated"));
        }
        (Value::Object(kept), loose.is_empty())
    }

    /// Tuples are often written as in older drafts, with no `$schema` to say so.
    fn spelling<'k>(&self, keyword: &'k str, schema: &Map<String, Value>) -> &'k str {
        let is_old_tuple =
            self.draft == Draft::Draft202012 && schema.get("items").is_some_and(Value::is_array);
        match keyword {
            "items" if is_old_tuple => "prefixItems",
            "additionalItems" if is_old_tuple => "items",
            other => other,
        }
    }

    /// `None` if the keyword has to be left out.
    fn keyword(&self, keyword: &str, value: &Value) -> Option<Pruned> {
        let is_valid = |value: &Value| compile(&json!({keyword: value}), self.draft).is_ok();
        match (keyword, value) {
            ("$ref", Value::String(target)) => {
                let pointer = percent_decode_str(target.strip_prefix('#')?).decode_utf8().ok()?;
                // Its target may have been pruned.
                self.root.pointer(&pointer)?.is_object().then(|| (value.clone(), false))
            }
            ("$schema" | "$id" | "id" | "$dynamicRef" | "$recursiveRef", _) => None,
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                let (list, same): (Vec<_>, Vec<_>) = list.iter().map(|it| self.schema(it)).unzip();
                (!list.is_empty()).then(|| (list.into(), !same.contains(&false)))
            }
            (
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas"
                | "dependencies",
                Value::Object(members),
            ) => {
                let names = members.keys().map(|name| (name.clone(), json!({}))).collect();
                let member = |(name, it): (&String, &Value)| {
                    let (schema, is_same) = self.schema(it);
                    ((name.clone(), schema), is_same)
                };
                let (members, same): (Map<_, _>, Vec<_>) = members.iter().map(member).unzip();
                is_valid(&names).then(|| (members.into(), !same.contains(&false)))
            }
            ("const" | "default" | "dependentRequired" | "$vocabulary", _) => {
                is_valid(value).then(|| (value.clone(), true))
            }
            // A keyword that takes a schema, or an unknown one that a `$ref` may point into.
            (_, Value::Object(_)) => is_valid(&json!({})).then(|| self.schema(value)),
            _ => is_valid(value).then(|| (value.clone(), true)),
        }
    }
}
