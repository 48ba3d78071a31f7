//! The top of a schema, which providers want to be one object with `properties`.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use jangate_protocol::excerpt;
use serde_json::{Map, Value, json};

use super::references::{Allowance, target};

const NOT_AT_TOP: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not"];
const MAX_DEPTH: usize = 16;
const MAX_NOTE_BYTES: usize = 2000;

/// The schema as one object with all the arguments that any of its forms has. It is borrowed if the
/// schema is such an object already, and `None` if the schema takes no object at all.
pub(super) fn as_object(schema: &Value) -> Option<Cow<'_, Value>> {
    let has_refused = NOT_AT_TOP.iter().any(|keyword| schema.get(keyword).is_some());
    if schema["type"] == "object" && schema["properties"].is_object() && !has_refused {
        return Some(Cow::Borrowed(schema));
    }
    let mut reader = Reader { root: schema, allowance: Allowance::of(schema) };
    Some(Cow::Owned(reader.form(schema, 0)?.into_schema()))
}

type Members<'a> = Vec<(&'a str, &'a Value)>;

/// What a schema says of an object. A name can come more than once in each list.
#[derive(Default)]
struct Form<'a> {
    properties: Members<'a>,
    /// Those that only some alternative has.
    varying: Members<'a>,
    required: Vec<&'a str>,
    other_keywords: Members<'a>,
    /// Sentences for the rules that one plain object cannot express.
    notes: Vec<String>,
}

struct Reader<'a> {
    root: &'a Value,
    allowance: Allowance,
}

impl<'a> Reader<'a> {
    /// `None` if no object fits the schema.
    fn form(&mut self, schema: &'a Value, depth: usize) -> Option<Form<'a>> {
        let mut form = Form::default();
        let Some(keywords) = schema.as_object().filter(|_| depth < MAX_DEPTH) else {
            return (*schema != false).then_some(form);
        };
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("type", types) if excludes_objects(types) => return None,
                ("enum", Value::Array(values)) if !values.iter().any(Value::is_object) => {
                    return None;
                }
                ("const", value) if !value.is_object() => return None,
                ("enum" | "const" | "not", _) => {
                    form.notes.push(format!("The arguments must fit {}.", json!({keyword: value})));
                }
                ("properties", Value::Object(members)) => {
                    form.properties.extend(members.iter().map(|(name, it)| (&**name, it)));
                }
                ("required", Value::Array(names)) => {
                    form.required.extend(names.iter().filter_map(Value::as_str));
                }
                ("$ref", Value::String(reference)) => {
                    let part = target(self.root, reference);
                    if let Some(part) = part.filter(|it| self.allowance.covers(it)) {
                        form.add(self.form(part, depth + 1)?);
                    }
                }
                ("allOf", Value::Array(parts)) => {
                    for part in parts {
                        form.add(self.form(part, depth + 1)?);
                    }
                }
                ("anyOf" | "oneOf", Value::Array(choices)) if !choices.is_empty() => {
                    let choices = choices.iter().filter_map(|it| self.form(it, depth + 1));
                    form.add(Form::either(choices.collect())?);
                }
                ("type" | "properties" | "required" | "$defs" | "definitions", _) => {}
                (keyword, _) if NOT_AT_TOP.contains(&keyword) => {}
                (keyword, _) => form.other_keywords.push((keyword, value)),
            }
        }
        Some(form)
    }
}

/// A type that JSON Schema does not have excludes nothing, as when arguments are checked.
fn excludes_objects(types: &Value) -> bool {
    let types = types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice);
    let others = ["string", "number", "integer", "boolean", "array", "null"];
    !types.is_empty() && types.iter().all(|it| others.iter().any(|other| it == other))
}

impl<'a> Form<'a> {
    fn add(&mut self, part: Self) {
        self.properties.extend(part.properties);
        self.varying.extend(part.varying);
        self.required.extend(part.required);
        self.other_keywords.extend(part.other_keywords);
        self.notes.extend(part.notes);
    }

    /// Requires only what every choice does. `None` if there is no choice.
    fn either(mut choices: Vec<Self>) -> Option<Self> {
        if choices.len() < 2 {
            return choices.pop();
        }
        let outlines: Vec<String> = choices.iter().map(Self::outline).collect();
        let note = format!("Use one of these sets of arguments: {}.", outlines.join(" or "));
        let mut seen = HashSet::new();
        let required = choices[0].required.iter().copied().filter(|it| seen.insert(*it)).collect();
        let mut either = Self { required, notes: vec![note], ..Self::default() };
        for choice in choices {
            let required: HashSet<&str> = choice.required.into_iter().collect();
            either.required.retain(|name| required.contains(name));
            either.varying.extend(choice.properties.into_iter().chain(choice.varying));
        }
        Some(either)
    }

    /// Such as `{kind: "file", path, mode?}`.
    fn outline(&self) -> String {
        let required: HashSet<&str> = self.required.iter().copied().collect();
        let described = self.properties.iter().chain(&self.varying).copied();
        let members = described.chain(self.required.iter().map(|name| (*name, &Value::Null)));
        let mut seen = HashSet::new();
        let member = |(name, schema): (&str, &Value)| {
            let mark = if required.contains(name) { "" } else { "?" };
            let only_choice = schema["enum"].as_array().filter(|it| it.len() == 1).map(|it| &it[0]);
            let value = schema.get("const").or(only_choice).map(|it| format!(": {it}"));
            format!("{name}{mark}{}", value.unwrap_or_default())
        };
        let members: Vec<String> = members.filter(|it| seen.insert(it.0)).map(member).collect();
        format!("{{{}}}", members.join(", "))
    }

    fn into_schema(self) -> Value {
        let mut properties = combined(self.properties, "allOf");
        for (name, schema) in combined(self.varying, "anyOf") {
            properties.entry(name).or_insert(schema);
        }
        let mut object = Map::from_iter([("type".into(), "object".into())]);
        object.insert("properties".into(), properties.into());
        if !self.required.is_empty() {
            object.insert("required".into(), self.required.into());
        }
        for (keyword, value) in self.other_keywords {
            object.entry(keyword).or_insert_with(|| value.clone());
        }
        if !self.notes.is_empty() {
            let own = object.get("description").and_then(Value::as_str).unwrap_or_default();
            let text = format!("{own}\n{}", excerpt(&self.notes.join("\n"), MAX_NOTE_BYTES));
            object.insert("description".into(), text.trim_start().into());
        }
        object.into()
    }
}

/// Gives each name one schema, with `keyword` around those that differ.
fn combined(members: Members<'_>, keyword: &str) -> Map<String, Value> {
    let (mut by_name, mut seen) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
    for (name, schema) in members.iter().filter(|(name, it)| seen.insert((*name, it.to_string()))) {
        by_name.entry(*name).or_default().push(*schema);
    }
    let member = |(name, _): (&str, _)| match &by_name.remove(name)?[..] {
        [only] => Some((name.into(), (*only).clone())),
        several => Some((name.into(), json!({keyword: several}))),
    };
    members.into_iter().filter_map(member).collect()
}
