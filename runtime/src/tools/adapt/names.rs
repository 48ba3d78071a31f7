//! Other names for the arguments whose own names a provider refuses, such as `filter[id]`.

use std::collections::HashMap;

use jangate_protocol::json;
use jangate_protocol::tools::prefixed_name;
use serde_json::{Map, Value};

const MAX_NAME_BYTES: usize = 64;

/// From each name to the one that replaces it. Only the top of a schema is judged.
pub(in crate::tools) struct Respelling(HashMap<String, String>);

impl Respelling {
    /// From the tool's names to the model's. `None` if no name needs another.
    pub(super) fn of(object: &Value) -> Option<Self> {
        let is_plain = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.-".contains(&it))
        };
        let refused = object["properties"].as_object()?.keys().filter(|name| !is_plain(name));
        let names: HashMap<_, _> =
            refused.map(|name| (name.clone(), prefixed_name("arg_", name))).collect();
        (!names.is_empty()).then_some(Self(names))
    }

    pub(super) fn reversed(&self) -> Self {
        Self(self.0.iter().map(|(from, to)| (to.clone(), from.clone())).collect())
    }

    pub(super) fn apply_to_schema(&self, object: &mut Value) {
        if let Some(Value::Object(properties)) = object.get_mut("properties") {
            self.apply_to_keys(properties);
        }
        for name in object.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(other) = name.as_str().and_then(|it| self.0.get(it)) {
                *name = other.as_str().into();
            }
        }
    }

    /// Arguments that have none of the names, or are no JSON object, stay as they were written.
    pub(super) fn apply_to_arguments(&self, arguments: &mut String) {
        if let Ok(Value::Object(mut args)) = json::tree(&json::repaired(arguments.clone()))
            && args.keys().any(|name| self.0.contains_key(name))
        {
            self.apply_to_keys(&mut args);
            *arguments = Value::Object(args).to_string();
        }
    }

    fn apply_to_keys(&self, members: &mut Map<String, Value>) {
        let renamed = |(name, value)| (self.0.get(&name).cloned().unwrap_or(name), value);
        *members = std::mem::take(members).into_iter().map(renamed).collect();
    }
}
