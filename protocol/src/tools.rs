//! Host tool declarations, and the rules that a set of them must meet.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const MAX_HOST_TOOLS: usize = 128;

/// Names that Jan keeps for its built-in, subagent and planning tools.
const RESERVED_NAMES: &str = "read ls find grep write edit shell bash web_search web_fetch \
    skill_list skill_read skill_write memory memory_list memory_read memory_write \
    dispatch_subagent list_subagents message_subagent stop_subagent create_subagent \
    monitor ask todo";

/// A frontend cannot know the reserved names, so its tool with one is declared with this after it.
const FRONTEND_SUFFIX: &str = "-in-frontend";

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
    /// A call may be sent twice, so a continued turn repeats one that has no result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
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

/// Why a set of declarations is refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InvalidTools {
    TooMany { count: usize },
    Declaration { index: usize, why: InvalidDeclaration },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InvalidDeclaration {
    NotAnObject,
    /// A field is missing, unknown, or of the wrong type or size. The text names it.
    Field(String),
    EmptyName,
    ControlCharacter {
        name: String,
    },
    ReservedName {
        name: String,
    },
    SchemaIsNoObject {
        name: String,
    },
    DuplicateName {
        name: String,
    },
}

impl fmt::Display for InvalidTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooMany { count } => {
                write!(f, "{count} tools are over the limit of {MAX_HOST_TOOLS}")
            }
            Self::Declaration { index, why } => write!(f, "tools[{index}]: {why}"),
        }
    }
}

impl fmt::Display for InvalidDeclaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAnObject => f.write_str("a declaration must be an object"),
            Self::Field(why) => f.write_str(why),
            Self::EmptyName => f.write_str("the name is empty"),
            Self::ControlCharacter { name } => {
                write!(f, "the name {name:?} has a control character")
            }
            Self::ReservedName { name } => write!(f, "the name `{name}` is reserved"),
            Self::SchemaIsNoObject { name } => {
                write!(f, "the parameters of `{name}` must be a JSON Schema object")
            }
            Self::DuplicateName { name } => write!(f, "duplicate tool name `{name}`"),
        }
    }
}

impl std::error::Error for InvalidTools {}

/// Reads a whole set of declarations, and trims their names.
pub fn parse_declarations(declarations: Vec<Value>) -> Result<Vec<ToolDeclaration>, InvalidTools> {
    let read = |declaration: Value| {
        if !declaration.is_object() {
            return Err(InvalidDeclaration::NotAnObject);
        }
        let mut tool: ToolDeclaration = serde_path_to_error::deserialize(declaration)
            .map_err(|error| InvalidDeclaration::Field(error.to_string()))?;
        tool.name = tool.name.trim().to_owned();
        let has_object_schema = tool.parameters.as_ref().is_none_or(Value::is_object);
        Ok((tool, has_object_schema))
    };
    check_declarations(declarations, read, |tool| &tool.name)
}

/// Checks a set of declarations of any type. `read` parses one, and also says whether its schema is
/// an object or absent.
pub fn check_declarations<D, T>(
    declarations: Vec<D>,
    read: impl Fn(D) -> Result<(T, bool), InvalidDeclaration>,
    name_of: impl Fn(&T) -> &str,
) -> Result<Vec<T>, InvalidTools> {
    if declarations.len() > MAX_HOST_TOOLS {
        return Err(InvalidTools::TooMany { count: declarations.len() });
    }
    let mut advertised = HashSet::new();
    let mut check = |declaration| {
        let (tool, has_object_schema) = read(declaration)?;
        let name = name_of(&tool);
        if name.is_empty() {
            Err(InvalidDeclaration::EmptyName)
        } else if name.chars().any(char::is_control) {
            Err(InvalidDeclaration::ControlCharacter { name: name.into() })
        } else if is_reserved(name) {
            Err(InvalidDeclaration::ReservedName { name: name.into() })
        } else if !has_object_schema {
            Err(InvalidDeclaration::SchemaIsNoObject { name: name.into() })
        } else if !advertised.insert(advertised_name(name)) {
            Err(InvalidDeclaration::DuplicateName { name: name.into() })
        } else {
            Ok(tool)
        }
    };
    let placed = declarations.into_iter().enumerate();
    placed
        .map(|(index, it)| check(it).map_err(|why| InvalidTools::Declaration { index, why }))
        .collect()
}

fn is_reserved(name: &str) -> bool {
    RESERVED_NAMES.split(' ').any(|reserved| reserved == name)
}

/// True too for a reserved name that already has suffixes, so that no two tools get one name.
fn needs_suffix(name: &str) -> bool {
    is_reserved(name.trim_end_matches(FRONTEND_SUFFIX))
}

/// The name that the runtime is given for a frontend's tool.
pub fn declared_name(name: &str) -> String {
    if needs_suffix(name) { format!("{name}{FRONTEND_SUFFIX}") } else { name.into() }
}

/// The reverse of [`declared_name`].
pub fn page_name(declared: &str) -> &str {
    declared.strip_suffix(FRONTEND_SUFFIX).filter(|name| needs_suffix(name)).unwrap_or(declared)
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
