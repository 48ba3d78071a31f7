//! The tools that a session advertises, and the running of the model's calls to them.

mod host;
mod runner;
mod validate;

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::ToolCall;
use jangate_protocol::rpc::ToolView;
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

    pub(crate) fn view(&self) -> ToolView {
        let tools = self.host_tools.iter().map(|tool| tool.function.name.clone()).collect();
        ToolView { tools, tool_specs: self.specs() }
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
    pub(crate) fn new(mut raw: ToolCall) -> Self {
        if raw.function.arguments.trim().is_empty() {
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
    const PREFIX: &str = "ERROR: ";
    match content {
        Content::Text(text) => text.insert_str(0, PREFIX),
        Content::Parts(parts) => {
            let first_text = parts.iter_mut().find_map(|part| match part {
                Part::Text { text } => Some(text),
                Part::ImageUrl { .. } => None,
            });
            match first_text {
                Some(text) => text.insert_str(0, PREFIX),
                None => parts.insert(0, Part::Text { text: format!("{PREFIX}{IMAGE_ONLY}") }),
            }
        }
    }
}

const IMAGE_ONLY: &str = "(image)";

/// A tool's result as plain text.
pub(crate) fn result_text(content: &Content) -> String {
    match content.text() {
        text if text.is_empty() && content.images().next().is_some() => IMAGE_ONLY.into(),
        text => text,
    }
}
