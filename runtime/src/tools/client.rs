//! Tools that the client declares and runs. Jan's wire calls them host tools.

use std::sync::Arc;

use jangate_protocol::tools::{Capability, InvalidTools, ToolDeclaration, parse_declarations};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AnyTool, Change, Definition, Effects, Outcome, Plan, Reach, Tool, ToolError};

/// What the turn sends to the client in a `tool_request`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientCall {
    /// As the client declared it, not as the model sees it.
    pub(crate) tool_name: String,
    #[serde(with = "as_text")]
    pub(crate) args: Value,
}

/// Inside a checkpoint, deeply nested arguments would pass the JSON parser's limit on depth.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use serde_json::Value;

    pub(super) fn serialize<S: Serializer>(args: &Value, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&args.to_string())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
        jangate_protocol::json::tree(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

pub(crate) fn client_tools(declarations: Vec<Value>) -> Result<Vec<AnyTool>, InvalidTools> {
    let declarations = parse_declarations(declarations)?;
    Ok(declarations.into_iter().map(|it| AnyTool::new(ClientTool::new(it))).collect())
}

struct ClientTool {
    declared_name: String,
    definition: Definition,
}

impl ClientTool {
    fn new(declaration: ToolDeclaration) -> Self {
        let change = match declaration.capability {
            Some(Capability::Read) => Change::Nothing,
            Some(Capability::Actuator) => Change::Something,
            None => Change::Unknown,
        };
        let function = Arc::new(declaration.function());
        let is_idempotent = declaration.idempotent == Some(true);
        let effects = Effects { reach: Reach::Client, change, is_idempotent };
        let definition = Definition { function, effects };
        Self { declared_name: declaration.name, definition }
    }
}

impl Tool for ClientTool {
    type Args = Value;

    fn definition(&self) -> Definition {
        self.definition.clone()
    }

    async fn plan(&self, args: Value) -> Result<Plan, ToolError> {
        let call = ClientCall { tool_name: self.declared_name.clone(), args };
        Ok(Plan::new(|_| async { Ok(Outcome::AskClient(call)) }))
    }
}
