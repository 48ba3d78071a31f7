//! Host tool declarations, and the rules that a set of them must meet.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const MAX_HOST_TOOLS: usize = 128;

/// Names that Jan keeps for its built-in, subagent and planning tools.
const RESERVED_NAMES: &str = "read ls find grep write edit shell bash web_search web_fetch \
    skill_list skill_read skill_write memory memory_list memory_read memory_write \
    dispatch_subagent list_subagents message_subagent stop_subagent create_subagent \
    monitor ask todo";

/// The longest tool name that providers allow.
const MAX_NAME: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Read,
    Actuator,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ToolDeclaration {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// A JSON Schema for the arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<Capability>,
}

/// A tool as the model sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToolSpec {
    Function { function: FunctionSpec },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FunctionSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

impl ToolDeclaration {
    pub fn advertised_name(&self) -> String {
        advertised_name(&self.name)
    }

    pub fn function(&self) -> FunctionSpec {
        FunctionSpec {
            name: self.advertised_name(),
            description: self.description.as_deref().unwrap_or_default().trim().to_owned(),
            parameters: self
                .parameters
                .clone()
                .unwrap_or_else(|| json!({"type": "object", "properties": {}})),
        }
    }
}

/// Reads a whole set of declarations, with names trimmed, or says why the set is refused.
pub fn parse_declarations(declarations: Vec<Value>) -> Result<Vec<ToolDeclaration>, String> {
    let read = |declaration: Value| {
        if !declaration.is_object() {
            return Err("a declaration must be an object".to_owned());
        }
        let mut tool: ToolDeclaration =
            serde_path_to_error::deserialize(declaration).map_err(|error| error.to_string())?;
        tool.name = tool.name.trim().to_owned();
        let has_object_schema = tool.parameters.as_ref().is_none_or(Value::is_object);
        Ok((tool, has_object_schema))
    };
    check_declarations(declarations, read, |tool| &tool.name)
}

/// The rules for a set, in whatever form it is held. `read` also says whether the tool's schema is
/// an object, or absent.
pub fn check_declarations<D, T>(
    declarations: Vec<D>,
    read: impl Fn(D) -> Result<(T, bool), String>,
    name_of: impl Fn(&T) -> &str,
) -> Result<Vec<T>, String> {
    if declarations.len() > MAX_HOST_TOOLS {
        return Err(format!("{} tools are over the limit of {MAX_HOST_TOOLS}", declarations.len()));
    }
    let mut advertised = HashSet::new();
    let mut check = |declaration| {
        let (tool, has_object_schema) = read(declaration)?;
        let name = name_of(&tool);
        if name.is_empty() {
            Err("the name is empty".into())
        } else if name.chars().any(char::is_control) {
            Err(format!("the name {name:?} has a control character"))
        } else if RESERVED_NAMES.split(' ').any(|reserved| reserved == name) {
            Err(format!("the name `{name}` is reserved"))
        } else if !has_object_schema {
            Err(format!("the parameters of `{name}` must be a JSON Schema object"))
        } else if !advertised.insert(advertised_name(name)) {
            Err(format!("duplicate tool name `{name}`"))
        } else {
            Ok(tool)
        }
    };
    let placed = declarations.into_iter().enumerate();
    placed.map(|(index, it)| check(it).map_err(|why| format!("tools[{index}]: {why}"))).collect()
}

/// The name under which the model sees the host tool `name`.
pub fn advertised_name(name: &str) -> String {
    prefixed_name("host__", name)
}

/// `name` behind `prefix`, respelled and hashed if a provider would refuse it as it is.
pub fn prefixed_name(prefix: &str, name: &str) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let room = MAX_NAME.saturating_sub(prefix.len());
    if name.len() <= room && !name.contains("__") && name.chars().all(|c| in_word(c) || c == '_') {
        return format!("{prefix}{name}");
    }
    let words: Vec<&str> =
        name.split(|c| !in_word(c)).filter(|word| !word.is_empty()).take(MAX_NAME).collect();
    let mut stem = if words.is_empty() { "tool".to_owned() } else { words.join("_") };
    let hash = hex::encode(&Sha256::digest(name)[..4]);
    stem.truncate(room.saturating_sub(hash.len() + 1));
    format!("{prefix}{}_{hash}", stem.trim_end_matches('_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_get_a_stem_and_a_hash() {
        let hash = |name: &str| hex::encode(Sha256::digest(name))[..8].to_owned();
        let cut_at_underscore = format!("{}.{}", "a".repeat(48), "b".repeat(20));
        for (name, stem) in [
            ("camera.capture", "camera_capture"),
            ("a__b", "a_b"),
            ("_x  y_", "x_y"),
            ("天気", "tool"),
            (&"n".repeat(59), &"n".repeat(49)),
            (&cut_at_underscore, &"a".repeat(48)),
        ] {
            assert_eq!(advertised_name(name), format!("host__{stem}_{}", hash(name)));
        }
        assert_eq!(advertised_name(&"n".repeat(58)), format!("host__{}", "n".repeat(58)));
        assert_eq!(advertised_name("get-tide_2"), "host__get-tide_2");
    }
}
