//! The native form of an output schema for each API, where it has one. No I/O.
//!
//! The model is told the whole schema, and its answer is checked against that. So a native form may
//! leave out a constraint, but must never keep the model from giving the answer that it means.

use std::collections::{HashMap, HashSet};

use jangate_config::ApiType;
use serde_json::{Map, Value, json};

use super::quirks::{Family, Version};
use super::request::OutputFormat;
use super::{ErrorKind, Model, ProviderError};

/// Whether a request has tools, and whether the model has to be able to call them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ToolNeed {
    NoTools,
    Needed,
    /// The model has twice answered without a call, and only the answer's form is still wanted.
    Dispensable,
}

impl Model {
    /// `None` if the prompt alone has to ask for the schema.
    pub(crate) fn output_format(&self, schema: &Value, tools: ToolNeed) -> Option<OutputFormat> {
        self.endpoint.as_ref()?;
        native_form(self.configured_api(), &self.id, schema, tools)
    }
}

impl ProviderError {
    /// Whether the same request might work without its format. A refused schema is quoted, and a
    /// property named `image` or `balance` then gives the refusal a wrong kind.
    pub(crate) fn may_be_about_format(&self) -> bool {
        use ErrorKind::*;
        match self.kind {
            // That request is made again with other settings, and with the format.
            _ if self.has_taught => false,
            Unreachable | RateLimited | Unavailable | TimedOut | Misconfigured => false,
            BudgetSpent | NotLeased => false,
            KeyRefused | OutOfCredit | Account | UnknownModel | NeedsResponses => {
                self.report.as_ref().is_some_and(|it| it.mentions(&["schema", "response_format"]))
            }
            _ => true,
        }
    }
}

fn native_form(api: ApiType, model: &str, schema: &Value, tools: ToolNeed) -> Option<OutputFormat> {
    if !takes_format(api, model, tools) {
        return None;
    }
    let loose = |schema| OutputFormat { schema, is_strict: false };
    match api {
        ApiType::Anthropic => Subset::Anthropic.rewrite(schema).map(loose),
        ApiType::Google => Subset::Gemini.rewrite(schema).map(loose),
        ApiType::Openai | ApiType::OpenaiResponses => {
            // Strict or not, the root has to be one plain object.
            let root = schema.as_object()?;
            let choices = ["anyOf", "oneOf", "allOf", "enum", "const", "not"];
            if schema["type"] != "object"
                || !root.contains_key("properties")
                || choices.iter().any(|it| root.contains_key(*it))
            {
                return None;
            }
            Some(match Subset::OpenaiStrict.rewrite(schema) {
                Some(schema) => OutputFormat { schema, is_strict: true },
                None => loose(schema.clone()),
            })
        }
    }
}

/// Most servers enforce a format from the first token, so their model can no longer call a tool, and
/// no error says so. Only the vendors' own models are known to do both.
fn takes_format(api: ApiType, model: &str, tools: ToolNeed) -> bool {
    match (api, Family::of(model), tools) {
        // DeepSeek's own names. Its API has JSON mode, but refuses a schema.
        (ApiType::Openai, ..) if model.starts_with("deepseek-") && !model.contains(':') => false,
        (_, _, ToolNeed::NoTools) => true,
        (_, Family::Gemini(version), _) if version < Version(3, 0) => false,
        (_, _, ToolNeed::Dispensable)
        | (ApiType::Openai | ApiType::OpenaiResponses, Family::Gpt(_) | Family::OSeries, _)
        | (ApiType::Anthropic, Family::Claude(_), _)
        | (ApiType::Google, Family::Gemini(_), _) => true,
        _ => false,
    }
}

/// The part of JSON Schema that an API enforces.
#[derive(Clone, Copy, PartialEq)]
enum Subset {
    /// Used only for a schema that it expresses exactly, since OpenAI also takes any other, unenforced.
    OpenaiStrict,
    Anthropic,
    Gemini,
}

/// Keywords that only narrow the values of a shape that the other keywords describe.
const CONSTRAINTS: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength \
    maxLength pattern minItems maxItems uniqueItems contains minContains maxContains propertyNames \
    maxProperties not";
/// Keywords that describe a value's shape. Without one, a model would be held to the wrong shape.
const SHAPES: &str = "type enum const properties required additionalProperties items prefixItems \
    anyOf oneOf allOf $ref if patternProperties dependentRequired dependentSchemas dependencies \
    minProperties unevaluatedProperties unevaluatedItems $dynamicRef $recursiveRef";
const STRING_FORMATS: &str = "date-time time date duration email hostname ipv4 ipv6 uuid";

const MAX_STRICT_DEPTH: usize = 10;
const MAX_STRICT_ENUM_VALUES: usize = 1000;
/// Bounds the search for a cycle.
const MAX_DEFINITIONS: usize = 500;

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

impl Subset {
    /// `None` if the subset cannot express the schema.
    fn rewrite(self, schema: &Value) -> Option<Value> {
        let mut rewriter = Rewriter { subset: self, refs: HashSet::new(), enum_values: 0 };
        let mut root = rewriter.schema(schema, 0)?;
        let mut uses = HashMap::from([("#".to_owned(), std::mem::take(&mut rewriter.refs))]);
        let groups = ["$defs", "definitions"].map(|key| schema[key].as_object());
        for (name, definition) in groups.into_iter().flatten().flatten() {
            root["$defs"][name] = rewriter.schema(definition, 1)?;
            let earlier =
                uses.insert(format!("#/$defs/{name}"), std::mem::take(&mut rewriter.refs));
            if earlier.is_some() || uses.len() > MAX_DEFINITIONS {
                return None;
            }
        }
        let is_expressed = uses.values().flatten().all(|target| uses.contains_key(target))
            && match self {
                Self::OpenaiStrict => rewriter.enum_values <= MAX_STRICT_ENUM_VALUES,
                // Gemini unrolls a cycle only a few times, and only through optional properties.
                Self::Anthropic | Self::Gemini => !has_cycle(uses),
            };
        is_expressed.then_some(root)
    }

    fn enforces(self, constraint: &str, value: &Value) -> bool {
        match (self, constraint) {
            (Self::OpenaiStrict, "pattern") => value
                .as_str()
                .is_some_and(|it| !["(?=", "(?!", "(?<", "\\p{"].iter().any(|no| it.contains(no))),
            (Self::OpenaiStrict, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf") => {
                value.is_number()
            }
            (
                Self::OpenaiStrict | Self::Gemini,
                "minimum" | "maximum" | "minItems" | "maxItems",
            ) => true,
            (Self::Anthropic, "minItems") => *value == 0 || *value == 1,
            _ => false,
        }
    }
}

/// `uses` has the targets of the `$ref`s in each definition.
fn has_cycle(mut uses: HashMap<String, HashSet<String>>) -> bool {
    while let Some(leaf) = uses.iter().find(|(_, it)| it.is_empty()).map(|(name, _)| name.clone()) {
        uses.remove(&leaf);
        for targets in uses.values_mut() {
            targets.remove(&leaf);
        }
    }
    !uses.is_empty()
}

struct Rewriter {
    subset: Subset,
    /// The targets of the `$ref`s that were met.
    refs: HashSet<String>,
    enum_values: usize,
}

impl Rewriter {
    /// `depth` counts the objects and arrays around the schema.
    fn schema(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let (keywords, is_strict) = (schema.as_object()?, self.subset == Subset::OpenaiStrict);
        let has = |keyword: &str| keywords.contains_key(keyword);
        let shapes = keywords.keys().filter(|it| is_among(SHAPES, it)).count();
        let stands_alone = has("$ref") || has("anyOf") || has("oneOf");
        // An inner `$id` changes what the `$ref`s below it mean.
        if stands_alone && shapes > 1 || depth > 0 && has("$id") {
            return None;
        }
        let mut kept = Map::new();
        for (keyword, value) in keywords {
            if is_among(SHAPES, keyword) {
                let (keyword, value) = self.shape(keyword, value, depth)?;
                kept.insert(keyword.into(), value);
            } else if is_among(CONSTRAINTS, keyword) {
                if !stands_alone && self.subset.enforces(keyword, value) {
                    kept.insert(keyword.clone(), value.clone());
                } else if is_strict {
                    return None;
                }
            } else if !has("$ref") && is_known_annotation(keyword, value, schema) {
                kept.insert(keyword.clone(), value.clone());
            }
        }
        if stands_alone {
            return Some(kept.into());
        }
        self.complete(kept, depth).map(Value::Object)
    }

    fn shape<'k>(
        &mut self,
        keyword: &'k str,
        value: &Value,
        depth: usize,
    ) -> Option<(&'k str, Value)> {
        let (is_strict, is_gemini) =
            (self.subset == Subset::OpenaiStrict, self.subset == Subset::Gemini);
        let is_literal = |it: &Value| match it {
            Value::String(_) | Value::Number(_) => true,
            Value::Null | Value::Bool(_) => !is_gemini,
            Value::Array(_) | Value::Object(_) => false,
        };
        let value = match (keyword, value) {
            ("type" | "required", _) | ("additionalProperties", Value::Bool(false)) => {
                value.clone()
            }
            ("additionalProperties", Value::Bool(true)) if is_gemini => value.clone(),
            ("additionalProperties", _) if is_gemini => self.schema(value, depth + 1)?,
            ("items", _) => self.schema(value, depth + 1)?,
            ("prefixItems", Value::Array(items)) if is_gemini => self.each(items, depth + 1)?,
            ("anyOf", Value::Array(choices)) => self.each(choices, depth)?,
            ("oneOf", Value::Array(choices)) if !is_strict => {
                return Some(("anyOf", self.each(choices, depth)?));
            }
            ("properties", Value::Object(properties)) => {
                let rewritten = properties
                    .iter()
                    .map(|(name, it)| Some((name.clone(), self.schema(it, depth + 1)?)));
                Value::Object(rewritten.collect::<Option<_>>()?)
            }
            ("enum", Value::Array(values))
                if !values.is_empty() && values.iter().all(is_literal) =>
            {
                self.enum_values += values.len();
                value.clone()
            }
            ("const", _) if is_literal(value) && is_gemini => {
                return Some(("enum", json!([value])));
            }
            ("const", _) if is_literal(value) => value.clone(),
            ("$ref", Value::String(target)) => {
                let target = target.replacen("#/definitions/", "#/$defs/", 1);
                self.refs.insert(target.clone());
                target.into()
            }
            _ => return None,
        };
        Some((keyword, value))
    }

    fn each(&mut self, schemas: &[Value], depth: usize) -> Option<Value> {
        schemas.iter().map(|it| self.schema(it, depth)).collect()
    }

    /// Applies the rules that concern several keywords of one schema.
    fn complete(&self, mut kept: Map<String, Value>, depth: usize) -> Option<Map<String, Value>> {
        let has_literals = kept.contains_key("enum") || kept.contains_key("const");
        let Some(types) = kept.get("type") else {
            return (has_literals && self.subset != Subset::OpenaiStrict).then_some(kept);
        };
        let is = |name: &str| {
            types == name || types.as_array().is_some_and(|all| all.iter().any(|it| it == name))
        };
        let (is_object, is_array) = (is("object"), is("array"));
        let properties = kept.get("properties").and_then(Value::as_object);
        let listed = properties.map_or(0, Map::len);
        let required =
            kept.get("required").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let is_listed = |name: &Value| {
            properties.zip(name.as_str()).is_some_and(|(all, it)| all.contains_key(it))
        };
        let says_other_keys = kept.contains_key("additionalProperties");
        // An enforced object has only the keys that are listed, so a free-form one would stay empty.
        if is_object && (listed == 0 && !says_other_keys || !required.iter().all(is_listed)) {
            return None;
        }
        match self.subset {
            Subset::OpenaiStrict => {
                let is_exact = says_other_keys && properties.is_some() && required.len() == listed;
                let is_too_deep = (is_object || is_array) && depth >= MAX_STRICT_DEPTH;
                if is_object && !is_exact || is_array && !kept.contains_key("items") || is_too_deep
                {
                    return None;
                }
            }
            Subset::Anthropic if has_literals => drop(kept.shift_remove("type")),
            Subset::Anthropic if is_object => {
                kept.entry("properties").or_insert(json!({}));
                kept.insert("additionalProperties".into(), false.into());
            }
            Subset::Anthropic | Subset::Gemini => {}
        }
        Some(kept)
    }
}

/// Other annotations, such as `default` and `$schema`, are left out. No check depends on them.
fn is_known_annotation(keyword: &str, value: &Value, schema: &Value) -> bool {
    match (keyword, value.as_str()) {
        ("title" | "description", Some(_)) => true,
        ("format", Some(format)) => schema["type"] == "string" && is_among(STRING_FORMATS, format),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use ApiType::*;

    use super::*;

    fn closed(property: Value) -> Value {
        json!({"type": "object", "properties": {"a": property}, "required": ["a"], "additionalProperties": false})
    }

    fn form(api: ApiType, schema: &Value) -> Option<OutputFormat> {
        native_form(api, "m", schema, ToolNeed::NoTools)
    }

    #[test]
    fn openai_is_strict_only_about_a_schema_that_its_subset_expresses_exactly() {
        let text = json!({"type": "string"});
        let nested = |depth| (0..depth).fold(text.clone(), |inner, _| closed(inner));
        for exact in [
            json!({"type": ["integer", "null"], "minimum": 1, "description": "n"}),
            json!({"type": "array", "items": {"$ref": "#"}, "maxItems": 3}),
            json!({"anyOf": [closed(text.clone()), {"type": "null"}]}),
            json!({"type": "string", "pattern": "^a", "format": "date"}),
            nested(9),
        ] {
            let schema = closed(exact);
            assert_eq!(form(Openai, &schema), Some(OutputFormat { schema, is_strict: true }));
        }
        for inexact in [
            json!({"type": "object", "properties": {"b": text}, "additionalProperties": false}),
            json!({"type": "object", "properties": {"b": text}, "required": ["b"]}),
            json!({"type": "object", "additionalProperties": text}),
            json!({"type": "string", "minLength": 1}),
            json!({"type": "string", "pattern": "^(?!a)"}),
            json!({"type": "integer", "enum": (0..1001).collect::<Vec<_>>()}),
            json!({"type": "array"}),
            json!({"oneOf": [text]}),
            json!({"$ref": "#/properties/a"}),
            json!({}),
            nested(10),
        ] {
            let schema = closed(inexact);
            let sent = form(OpenaiResponses, &schema);
            assert_eq!(sent, Some(OutputFormat { schema, is_strict: false }));
        }
        let annotated = closed(json!({"type": "string", "default": "", "format": "uri"}));
        assert_eq!(form(Openai, &annotated).unwrap().schema, closed(text.clone()));
        for root in [text.clone(), json!({"type": "object"}), json!({"anyOf": [closed(text)]})] {
            assert_eq!(form(Openai, &root), None);
        }
    }

    #[test]
    fn anthropic_and_gemini_get_the_shape_and_the_constraints_that_they_know() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "array", "minItems": 2, "items": {"$ref": "#/definitions/Pet", "description": "d"},
            "definitions": {"Pet": {"type": "object", "required": ["pattern"], "properties": {
                "pattern": {"type": "string", "const": "spots"},
                "age": {"oneOf": [{"type": "integer", "minimum": 0, "multipleOf": 2}, {"type": "null"}]},
            }}},
        });
        let anthropic = json!({
            "type": "array", "items": {"$ref": "#/$defs/Pet"},
            "$defs": {"Pet": {"type": "object", "required": ["pattern"], "additionalProperties": false, "properties": {
                "pattern": {"const": "spots"},
                "age": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            }}},
        });
        let gemini = json!({
            "type": "array", "minItems": 2, "items": {"$ref": "#/$defs/Pet"},
            "$defs": {"Pet": {"type": "object", "required": ["pattern"], "properties": {
                "pattern": {"type": "string", "enum": ["spots"]},
                "age": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]},
            }}},
        });
        assert_eq!(form(Anthropic, &schema).unwrap().schema, anthropic);
        assert_eq!(form(Google, &schema).unwrap().schema, gemini);
    }

    #[test]
    fn a_shape_that_a_subset_would_change_is_not_sent() {
        let (text, to_a) = (json!({"type": "string"}), json!({"$ref": "#/$defs/A"}));
        for schema in [
            json!({}),
            json!({"type": "object"}),
            json!({"type": "object", "properties": {"a": text}, "required": ["b"]}),
            json!({"type": "object", "properties": {"a": text}, "patternProperties": {"^b": text}}),
            json!({"type": "object", "properties": {"a": text}, "anyOf": [{"required": ["a"]}]}),
            json!({"allOf": [closed(text.clone())]}),
            json!({"enum": [[1]]}),
            closed(json!({"$ref": "#"})),
            json!({"$ref": "#/$defs/A", "$defs": {"A": closed(json!({"$ref": "#/$defs/B"})), "B": closed(to_a)}}),
        ] {
            assert_eq!((form(Anthropic, &schema), form(Google, &schema)), (None, None), "{schema}");
        }
        let map = json!({"type": "object", "additionalProperties": text});
        assert_eq!(form(Anthropic, &map), None);
        assert_eq!(form(Google, &map).unwrap().schema, map);
    }

    #[test]
    fn a_format_joins_tools_only_where_they_can_still_be_called() {
        for (api, model, expected) in [
            (Openai, "gpt-5.4-mini", [true, true, true]),
            (OpenaiResponses, "o3", [true, true, true]),
            (Openai, "gpt-oss-20b", [true, false, true]),
            (Openai, "qwen3", [true, false, true]),
            (Openai, "deepseek-v4-pro", [false, false, false]),
            (Openai, "deepseek-r1:8b", [true, false, true]),
            (Anthropic, "claude-sonnet-4-6", [true, true, true]),
            (Anthropic, "qwen3", [true, false, true]),
            (Google, "gemini-2.5-flash", [true, false, false]),
            (Google, "gemini-3-flash-preview", [true, true, true]),
        ] {
            let uses = [ToolNeed::NoTools, ToolNeed::Needed, ToolNeed::Dispensable];
            assert_eq!(uses.map(|it| takes_format(api, model, it)), expected, "{model}");
        }
    }
}
