//! The tools that a session advertises, and the running of the model's calls to them.

mod host;
mod runner;
pub(crate) mod validate;

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::ToolCall;
use jangate_protocol::tools::{ToolSpec, parse_declarations};
use serde_json::{Map, Value, json};

use self::host::HostTool;
pub(crate) use self::runner::ToolRunner;

pub(crate) struct Toolbox {
    host_tools: Vec<HostTool>,
}

impl Toolbox {
    pub(crate) fn declare(declarations: Vec<Value>) -> Result<Self, String> {
        Ok(Self {
            host_tools: parse_declarations(declarations)?.iter().map(HostTool::new).collect(),
        })
    }

    pub(crate) fn host_tool_count(&self) -> usize {
        self.host_tools.len()
    }

    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        let spec = |tool: &HostTool| ToolSpec::Function { function: tool.function.clone() };
        self.host_tools.iter().map(spec).collect()
    }

    /// Those of its tools that are named, as declared or as advertised.
    pub(crate) fn only(&self, names: &[String]) -> Self {
        let is_named = |tool: &&HostTool| {
            names.iter().any(|name| [&tool.declared_name, &tool.function.name].contains(&name))
        };
        Self { host_tools: self.host_tools.iter().filter(is_named).cloned().collect() }
    }

    fn find(&self, advertised_name: &str) -> Option<&HostTool> {
        self.host_tools.iter().find(|tool| tool.function.name == advertised_name)
    }
}

/// A call from the model, with its arguments parsed.
pub(crate) struct Call {
    raw: ToolCall,
    args: Result<Value, serde_json::Error>,
}

impl Call {
    /// No arguments mean `{}`, unless the token limit may be why there are none.
    pub(crate) fn new(mut raw: ToolCall, hit_limit: bool) -> Self {
        if !hit_limit && raw.function.arguments.trim().is_empty() {
            raw.function.arguments = "{}".into();
        }
        Self { args: serde_json::from_str(&raw.function.arguments), raw }
    }

    /// Some servers parse the history's arguments, and would refuse every later request
    /// over ones that are not JSON.
    pub(crate) fn for_history(&self) -> ToolCall {
        let mut call = self.raw.clone();
        if self.args.is_err() {
            call.function.arguments = json!({}).to_string();
        }
        call
    }
}

struct ToolOutput {
    content: Content,
    is_error: bool,
    details: Option<Map<String, Value>>,
}

impl ToolOutput {
    fn error(message: impl Into<String>) -> Self {
        Self { content: Content::Text(message.into()), is_error: true, details: None }
    }
}

/// Chat completions has no error flag on a tool message, so the text says it.
fn mark_as_error(content: &mut Content) {
    match content {
        Content::Text(text) => text.insert_str(0, ERROR_PREFIX),
        Content::Parts(parts) => {
            let first_text = parts.iter_mut().find_map(|part| match part {
                Part::Text { text } => Some(text),
                Part::ImageUrl { .. } => None,
            });
            match first_text {
                Some(text) => text.insert_str(0, ERROR_PREFIX),
                None => parts.insert(0, Part::Text { text: format!("{ERROR_PREFIX}{IMAGE_ONLY}") }),
            }
        }
    }
}

pub(crate) const ERROR_PREFIX: &str = "ERROR: ";
const IMAGE_ONLY: &str = "(image)";

/// A tool's result as plain text.
pub(crate) fn result_text(content: &Content) -> String {
    match content.text() {
        text if text.is_empty() && content.images().next().is_some() => IMAGE_ONLY.into(),
        text => text,
    }
}
