//! The caller's functions, and which of them the model may or has to call.

use jangate_protocol::event::ToolCall;
use jangate_protocol::excerpt;
use jangate_protocol::json::Object;
use jangate_protocol::tools::{Capability, advertised_name, declared_name};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ApiError;
use crate::json::{self, List};
use crate::messages;
use crate::params::FrontendTool;
use crate::run::Handover;

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Object>,
    strict: Option<bool>,
}

/// A tool, or the choice of one. Chat completions nest what Responses has beside `type`.
#[derive(Deserialize)]
struct Typed<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    function: Option<&'a RawValue>,
    #[serde(borrow)]
    allowed_tools: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Allowed<'a> {
    mode: String,
    #[serde(borrow)]
    tools: List<&'a RawValue>,
}

pub(super) struct Functions {
    /// Those that the model is offered.
    offered: Vec<Function>,
    pub(super) handover: Handover,
}

fn function(tool: &RawValue, at: &str) -> Result<Function, ApiError> {
    let invalid = |why| ApiError::invalid(at, why);
    let Typed { kind, function, .. } = json::read(tool).map_err(invalid)?;
    match &*kind {
        "function" => json::read(function.unwrap_or(tool)).map_err(invalid),
        other => Err(ApiError::unsupported_type(at, "tools", other)),
    }
}

pub(super) fn read_all(
    tools: Option<List<&RawValue>>,
    at: &str,
) -> Result<Vec<Function>, ApiError> {
    let tools = tools.into_iter().flatten().enumerate();
    tools.map(|(index, tool)| function(tool, &format!("{at}[{index}]"))).collect()
}

/// The mode, and the functions that it is limited to.
fn read_choice(choice: &RawValue) -> Result<(String, Option<Vec<Function>>), ApiError> {
    let invalid = |why| ApiError::invalid("tool_choice", why);
    if choice.get().starts_with('"') {
        return Ok((json::read(choice).map_err(invalid)?, None));
    }
    let Typed { kind, allowed_tools, .. } = json::read(choice).map_err(invalid)?;
    if kind != "allowed_tools" {
        return Ok(("required".into(), Some(vec![function(choice, "tool_choice")?])));
    }
    let Allowed { mode, tools } = json::read(allowed_tools.unwrap_or(choice)).map_err(invalid)?;
    Ok((mode, Some(read_all(Some(tools), "tool_choice.tools")?)))
}

impl Functions {
    pub(super) fn choose(
        mut offered: Vec<Function>,
        choice: Option<&RawValue>,
        is_parallel: Option<bool>,
    ) -> Result<Self, ApiError> {
        let invalid = |why: &str| Err(ApiError::invalid("tool_choice", why));
        let (mode, chosen) = choice.map_or(Ok(("auto".into(), None)), read_choice)?;
        if let Some(chosen) = chosen {
            let names = |all: &[Function]| all.iter().map(|it| it.name.clone()).collect();
            let [known, wanted]: [std::collections::HashSet<_>; 2] =
                [names(&offered), names(&chosen)];
            if let Some(name) = wanted.difference(&known).next() {
                return invalid(&format!("`tools` has no function `{}`", excerpt(name, 100)));
            }
            offered.retain(|it| wanted.contains(&it.name));
        }
        match &*mode {
            "none" => offered.clear(),
            "required" if offered.is_empty() => {
                return invalid("a call is required, and there are no `tools`");
            }
            "auto" | "required" => {}
            _ => return invalid("expected `auto`, `none`, `required` or a function"),
        }
        let (needs_call, is_parallel) = (mode == "required", is_parallel.unwrap_or(true));
        Ok(Self { offered, handover: Handover { needs_call, is_parallel } })
    }

    /// They count as reads, so that all of a step's calls are asked for together, and none needs approval.
    pub(super) fn declarations(&self) -> Vec<FrontendTool> {
        let declare = |it: &Function| FrontendTool {
            name: declared_name(&it.name),
            description: it.description.clone(),
            parameters: it
                .parameters
                .as_ref()
                .and_then(|it| serde_json::value::to_raw_value(it).ok()),
            capability: Capability::Read,
        };
        self.offered.iter().map(declare).collect()
    }

    /// What the model is told if it has to make a call. That stays in a thread, so it says when it ends.
    pub(super) fn demand(&self) -> Option<String> {
        let names: Vec<_> = self.offered.iter().map(|it| models_name(&it.name)).collect();
        let demand = || {
            format!(
                "Call {} before you answer. Once you have, this no longer applies.",
                names.join(" or ")
            )
        };
        self.handover.needs_call.then(demand)
    }
}

fn models_name(name: &str) -> String {
    advertised_name(&declared_name(name))
}

/// A call from the caller's history, as the model made it.
pub(super) fn posted_call(id: String, name: &str, arguments: String) -> ToolCall {
    messages::call(id, models_name(name), arguments)
}
