//! The tools that a model can call.
//!
//! Built-in, MCP, client and subagent tools all implement [`Tool`], and every call takes one path:
//!
//! 1. [`Toolbox::plan`] finds the tool, checks the arguments and works out what the call would do.
//! 2. [`PlannedCall::approval`] says whether the user must be asked first.
//! 3. [`PlannedCall::run`] does the work.
//!
//! The caller decides when each stage happens, and does all the waiting for the client.

mod adapt;
mod approval;
mod builtin;
mod call;
mod client;
mod effects;
mod error;
mod mcp;
mod resources;
#[cfg(test)]
mod tests;
mod tool;
mod toolbox;
pub(crate) mod validate;

pub(crate) use self::adapt::ToolRules;
pub(crate) use self::approval::{Approval, ApprovalPolicy, Target};
pub(crate) use self::builtin::{Project, ProjectError, unified_diff};
pub(crate) use self::call::{Call, ToolOutput};
pub(crate) use self::client::{ClientCall, client_tools};
pub(crate) use self::effects::{Change, Effects, Reach};
pub(crate) use self::error::ToolError;
pub(crate) use self::resources::ToolResources;
pub(crate) use self::tool::{AnyTool, Context, Definition, Outcome, Plan, PlannedCall, Tool};
pub(crate) use self::toolbox::Toolbox;

/// The most text that a built-in or MCP tool returns.
const MAX_OUTPUT_BYTES: usize = 50 * 1024;
