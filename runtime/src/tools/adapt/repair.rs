//! Rewrites a schema as well-formed JSON Schema 2020-12, without what a provider refuses.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::ToolRules;
use super::references::{Definitions, target};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
const ACCEPTED_DRAFTS: [&str; 3] = ["draft-07", "2019-09", "2020-12"];
/// References to these places lead to schemas that [`is_accepted`] has looked at.
const USUAL_TARGETS: [&str; 3] = ["#/$defs/", "#/definitions/", "#/properties/"];
/// Lookaround, and the escapes and named groups that Python's `re` lacks.
const NOT_IN_PLAIN_PATTERNS: [&str; 7] = ["(?=", "(?!", "(?<", r"\p{", r"\P{", r"\u{", r"\k<"];

/// Whether there is nothing to repair.
pub(super) fn is_accepted(schema: &Value, rules: ToolRules) -> bool {
    Repairer { root: schema, rules, definitions: None }.schema(schema, false) == *schema
}

/// Repairs `top`, whose references point into `root`.
pub(super) fn rewrite(top: &Value, root: &Value, rules: ToolRules) -> Value {
    let mut repairer = Repairer { root, rules, definitions: Some(Definitions::new(root)) };
    let (mut repaired, mut definitions) = (repairer.schema(top, false), Map::new());
    while let Some((name, schema)) = repairer.definitions.as_mut().and_then(Definitions::next) {
        definitions.insert(name, repairer.schema(schema, rules.has_gemini_limits));
    }
    if !definitions.is_empty() {
        repaired["$defs"] = definitions.into();
    }
    repaired
}

type Keywords = Map<String, Value>;

struct Repairer<'a> {
    root: &'a Value,
    rules: ToolRules,
    /// `None` leaves references and definitions in their places.
    definitions: Option<Definitions<'a>>,
}

impl Repairer<'_> {
    /// A boolean, or anything else that is no object, becomes a schema that takes any value.
    ///
    /// `is_needed` says that no value of the definition around this schema can do without it.
    /// Gemini refuses a loop of such references.
    fn schema(&mut self, schema: &Value, is_needed: bool) -> Value {
        let Some(keywords) = schema.as_object() else { return json!({}) };
        let mut kept = Keywords::new();
        for (keyword, value) in keywords {
            let keyword = match keyword.as_str() {
                "items" if value.is_array() => "prefixItems",
                "additionalItems" if schema["items"].is_array() => "items",
                other => other,
            };
            if let Some(value) = self.keyword(keyword, value, schema, is_needed) {
                kept.insert(keyword.into(), value);
            }
        }
        complete_array(&mut kept, schema);
        // The names that a pattern matched must not become forbidden when it is left out.
        let count = |patterns: Option<&Value>| patterns.and_then(Value::as_object).map(Map::len);
        if count(kept.get("patternProperties")) < count(keywords.get("patternProperties")) {
            kept.shift_remove("additionalProperties");
        }
        if self.rules.has_gemini_limits {
            fit_to_gemini(&mut kept);
        }
        kept.into()
    }

    /// The keyword's repaired value, or `None` to leave it out. `owner` is the schema that has it.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &Value,
        owner: &Value,
        is_needed: bool,
    ) -> Option<Value> {
        let kept_if = |is_fine: bool| is_fine.then(|| value.clone());
        let stays_in_place = self.definitions.is_none();
        let needs_items = || is_needed && owner["minItems"].as_u64().is_some_and(|it| it > 0);
        match keyword {
            "$ref" => self.reference(value.as_str()?, is_needed),
            "$defs" | "definitions" if !stays_in_place => None,
            "$schema" => {
                let is_known = ACCEPTED_DRAFTS
                    .iter()
                    .any(|it| value.as_str().is_some_and(|url| url.contains(it)));
                kept_if(is_known && stays_in_place && !self.rules.has_gemini_limits)
            }
            // Older drafts allowed a fragment here.
            "$id" => kept_if(stays_in_place && !value.as_str()?.contains('#')),
            "$anchor" | "$dynamicAnchor" | "$dynamicRef" | "$recursiveRef" => {
                kept_if(stays_in_place && value.is_string())
            }
            "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas"
            | "dependencies" => Some(self.members(keyword, value.as_object()?, owner, is_needed)),
            "allOf" | "anyOf" | "oneOf" => {
                let possible = value.as_array()?.iter().filter(|it| **it != false);
                non_empty(possible.map(|it| self.schema(it, is_needed)).collect())
            }
            "prefixItems" => non_empty(
                value.as_array()?.iter().map(|it| self.schema(it, needs_items())).collect(),
            ),
            "additionalProperties" | "unevaluatedProperties" | "unevaluatedItems"
                if value.is_boolean() =>
            {
                kept_if(true)
            }
            "items"
            | "additionalItems"
            | "additionalProperties"
            | "unevaluatedProperties"
            | "unevaluatedItems"
            | "contains"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else" => {
                let is_needed = keyword == "items" && needs_items();
                (value.is_object() || *value == true).then(|| self.schema(value, is_needed))
            }
            "type" => types(value),
            "required" => Some(distinct(value.as_array()?.iter().filter_map(Value::as_str)).into()),
            "pattern" => kept_if(self.takes_pattern(value.as_str()?)),
            // Draft 4 has a flag here, and the number beside it.
            "exclusiveMinimum" if *value == true => {
                owner["minimum"].as_number().cloned().map(Value::Number)
            }
            "exclusiveMaximum" if *value == true => {
                owner["maximum"].as_number().cloned().map(Value::Number)
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                kept_if(value.is_number())
            }
            "multipleOf" => kept_if(value.as_f64()? > 0.0),
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
            | "maxProperties" | "minContains" | "maxContains" => {
                kept_if(value.as_f64().is_some_and(|it| it >= 0.0 && it.fract() == 0.0))
            }
            "title" | "description" | "format" | "$comment" | "contentEncoding"
            | "contentMediaType" => kept_if(value.is_string()),
            "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => kept_if(value.is_boolean()),
            "enum" => kept_if(!value.as_array()?.is_empty()),
            "examples" => kept_if(value.is_array()),
            "const" | "default" | "dependentRequired" => kept_if(true),
            // An unknown object may hold schemas, whose references would no longer resolve.
            _ => kept_if(stays_in_place || !value.is_object()),
        }
    }

    fn members(
        &mut self,
        keyword: &str,
        members: &Keywords,
        owner: &Value,
        is_needed: bool,
    ) -> Value {
        let required =
            owner["required"].as_array().filter(|_| is_needed && keyword == "properties");
        let needed: HashSet<&str> =
            required.into_iter().flatten().filter_map(Value::as_str).collect();
        let mut kept = Keywords::new();
        for (name, member) in members {
            let member = match (keyword, member) {
                (_, Value::Bool(false)) => continue,
                ("patternProperties", _) if !self.takes_pattern(name) => continue,
                ("dependencies", Value::Array(_)) => member.clone(),
                _ => self.schema(member, needed.contains(&**name)),
            };
            kept.insert(name.clone(), member);
        }
        kept.into()
    }

    fn reference(&mut self, reference: &str, is_needed: bool) -> Option<Value> {
        if let Some(definitions) = &mut self.definitions {
            return definitions.refer(reference, is_needed).map(Value::String);
        }
        let is_usual = reference == "#" || USUAL_TARGETS.iter().any(|it| reference.starts_with(it));
        let resolves = target(self.root, reference).is_some();
        (is_usual && resolves && !self.rules.has_gemini_limits).then(|| reference.into())
    }

    fn takes_pattern(&self, pattern: &str) -> bool {
        !self.rules.has_plain_patterns
            || !NOT_IN_PLAIN_PATTERNS.iter().any(|it| pattern.contains(it))
    }
}

/// OpenAI wants every array to have `items`, and that to be an object.
fn complete_array(kept: &mut Keywords, original: &Value) {
    let rest = if original["items"].is_array() { "additionalItems" } else { "items" };
    if original[rest] == false {
        let length = kept.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
        kept.entry("maxItems").or_insert(length.into());
    }
    let is_array = |it: &Value| it == "array";
    if kept
        .get("type")
        .is_some_and(|it| is_array(it) || it.as_array().is_some_and(|all| all.iter().any(is_array)))
    {
        kept.entry("items").or_insert(json!({}));
    }
}

/// Gemini wants a reference to stand almost alone, and each required name to have a property.
fn fit_to_gemini(kept: &mut Keywords) {
    if kept.contains_key("$ref") {
        kept.retain(|keyword, _| matches!(&**keyword, "$ref" | "description" | "default"));
    }
    let required = kept.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for name in required.iter().filter_map(Value::as_str) {
        if let Value::Object(properties) = kept.entry("properties").or_insert(json!({})) {
            properties.entry(name).or_insert(json!({}));
        }
    }
}

/// `None` if a type is unknown, since the others alone would say too little.
fn types(value: &Value) -> Option<Value> {
    let known = |name: &Value| {
        let name = name.as_str()?;
        TYPES.into_iter().find(|it| it.eq_ignore_ascii_case(name))
    };
    let Some(names) = value.as_array() else { return known(value).map(Value::from) };
    let names: Vec<&str> = names.iter().map(known).collect::<Option<_>>()?;
    non_empty(distinct(names.into_iter()))
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<Value> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).map(Value::from).collect()
}

fn non_empty(list: Vec<Value>) -> Option<Value> {
    (!list.is_empty()).then(|| list.into())
}
