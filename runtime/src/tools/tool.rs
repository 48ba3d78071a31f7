//! The `Tool` trait, and the stages that each call goes through.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_protocol::tools::FunctionSpec;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::approval::Target;
use super::validate::{self, ArgumentError};
use super::{Approval, ApprovalPolicy, ClientCall, Effects, Reach, ToolError, ToolOutput};
use crate::sink::Sink;
use crate::store::Snapshots;

pub(crate) trait Tool: Send + Sync + 'static {
    /// Must accept whatever the schema in the definition accepts.
    type Args: DeserializeOwned + Send;

    /// Called once, by [`AnyTool::new`].
    fn definition(&self) -> Definition;

    /// Works out what a call would do. It must change nothing, since the user may still say no.
    fn plan(&self, args: Self::Args) -> impl Future<Output = Result<Plan, ToolError>> + Send;
}

#[derive(Clone)]
pub(crate) struct Definition {
    /// What the model is shown. Shared, because a declared schema can be megabytes long.
    pub(crate) function: Arc<FunctionSpec>,
    pub(crate) effects: Effects,
}

impl Definition {
    /// For a tool whose arguments are an object with these `properties`.
    pub(crate) fn new(
        name: &str,
        description: &str,
        properties: Value,
        required: &[&str],
        effects: Effects,
    ) -> Self {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        let (name, description) = (name.into(), description.into());
        Self { function: Arc::new(FunctionSpec { name, description, parameters }), effects }
    }
}

/// What a running call is given.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) call_id: String,
    /// For progress, such as a command's output.
    pub(crate) events: Sink,
    /// `None` if the process has no home.
    pub(crate) snapshots: Option<Snapshots>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Done(ToolOutput),
    /// The turn must send this to the client. The client's answer is the call's output.
    AskClient(ClientCall),
}

impl From<ToolOutput> for Outcome {
    fn from(output: ToolOutput) -> Self {
        Self::Done(output)
    }
}

type Action = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<Outcome, ToolError>> + Send>;

/// What a tool would do for one call.
pub(crate) struct Plan {
    target: Target,
    action: Action,
}

impl Plan {
    pub(crate) fn new<F>(action: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Outcome, ToolError>> + Send + 'static,
    {
        Self { target: Target::Unknown, action: Box::new(|context| action(context).boxed()) }
    }

    /// Names the file or command that an approval would be about.
    pub(super) fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }
}

/// [`Tool`] with JSON for its arguments, so that it can be a trait object.
trait UntypedTool: Send + Sync {
    fn plan_json(&self, args: Value) -> BoxFuture<'_, Result<Plan, ToolError>>;
}

impl<T: Tool> UntypedTool for T {
    fn plan_json(&self, args: Value) -> BoxFuture<'_, Result<Plan, ToolError>> {
        Box::pin(async move {
            let args = serde_json::from_value(args)
                .map_err(|error| ArgumentError::Mismatch(error.to_string()))?;
            self.plan(args).await
        })
    }
}

/// A tool of any type, with its definition. Cheap to clone.
#[derive(Clone)]
pub(crate) struct AnyTool {
    pub(super) definition: Definition,
    tool: Arc<dyn UntypedTool>,
}

impl AnyTool {
    pub(crate) fn new(tool: impl Tool) -> Self {
        Self { definition: tool.definition(), tool: Arc::new(tool) }
    }

    pub(super) fn name(&self) -> &str {
        &self.definition.function.name
    }

    pub(super) async fn plan(&self, mut args: Value) -> Result<PlannedCall, ToolError> {
        let Definition { function, effects } = &self.definition;
        let mut unchecked_args = None;
        match effects.reach {
            Reach::Project | Reach::Turn => {
                // Models often write null for an argument that they mean to leave out.
                if let Some(args) = args.as_object_mut() {
                    args.retain(|_, value| !value.is_null());
                }
                validate::check(&function.parameters, &args)?;
            }
            // A check can start a process, so calls that will run together are checked one by one.
            Reach::Client | Reach::McpServer if effects.runs_in_parallel() => {
                validate::check_untrusted(&function.parameters, &args).await?;
            }
            // As in Jan, the user is asked before such a call is checked.
            Reach::Client | Reach::McpServer => unchecked_args = Some(args.clone()),
        }
        let plan = self.tool.plan_json(args).await?;
        Ok(PlannedCall { definition: self.definition.clone(), plan, unchecked_args })
    }
}

/// A call that is ready to run. Nothing has been changed yet.
pub(crate) struct PlannedCall {
    definition: Definition,
    plan: Plan,
    /// Set if the arguments have still to be checked against the tool's schema.
    unchecked_args: Option<Value>,
}

impl PlannedCall {
    pub(crate) fn effects(&self) -> Effects {
        self.definition.effects
    }

    /// `None` if the call can run without asking.
    pub(crate) fn approval(&self, policy: ApprovalPolicy) -> Option<Approval> {
        let (name, target) = (&self.definition.function.name, &self.plan.target);
        policy.asks(self.effects(), target).then(|| Approval::new(name, self.effects(), target))
    }

    /// A failure comes back as output for the model. Dropping the future cancels the call.
    pub(crate) async fn run(self, context: Context) -> Outcome {
        let Self { definition, plan, unchecked_args } = self;
        let outcome = async {
            if let Some(args) = unchecked_args {
                validate::check_untrusted(&definition.function.parameters, &args).await?;
            }
            (plan.action)(context).await
        };
        outcome.await.unwrap_or_else(|error| Outcome::Done(error.into()))
    }
}
