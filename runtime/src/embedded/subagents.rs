//! The kinds of subagent, and the tools with which the model directs them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::driver::SharedTurn;
use crate::tools::{
    AnyTool, Change, Definition, Effects, Plan, Reach, Tool, ToolError, ToolOutput, Toolbox,
};
use crate::turn::{Job, SubagentError, Turn};

struct Kind {
    name: &'static str,
    /// What it is for. Both the main agent and the subagent are told this.
    brief: &'static str,
    is_read_only: bool,
}

const KINDS: [Kind; 5] = [
    Kind { name: "general", brief: "Carry out a self-contained task.", is_read_only: false },
    Kind {
        name: "explore",
        brief: "Find where things are and how they fit together, without changing anything.",
        is_read_only: true,
    },
    Kind {
        name: "research",
        brief: "Gather facts on a question, and say where each came from.",
        is_read_only: false,
    },
    Kind {
        name: "review",
        brief: "Look for faults in a piece of work, and list the most serious first.",
        is_read_only: false,
    },
    Kind {
        name: "debug",
        brief: "Find the cause of a failure, and show the evidence for it.",
        is_read_only: false,
    },
];

const CHANGES_TURN: Effects = Effects::new(Reach::Turn, Change::Something);

fn kind_of(job: &Job) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == job.kind)
}

/// `inherited` goes in front of the subagent's own instructions.
pub(super) fn system_prompt(job: &Job, inherited: Option<&str>) -> String {
    let inherited = inherited.map(|prompt| format!("{prompt}\n\n")).unwrap_or_default();
    let brief = kind_of(job).map_or("", |kind| kind.brief);
    format!(
        "{inherited}You are a subagent, working for another agent that sees only your final answer. {brief}"
    )
}

/// Those of the session's tools that the job may use.
pub(super) fn toolbox(job: Job, all: &Toolbox) -> Toolbox {
    let is_read_only = kind_of(&job).is_some_and(|kind| kind.is_read_only);
    let named = job.allowed_tools.map_or_else(|| all.clone(), |names| all.only(names));
    if is_read_only { named.read_only() } else { named }
}

/// Without a `turn`, the tools can be listed but refuse every call.
pub(super) fn tools(turn: Option<&SharedTurn>) -> Vec<AnyTool> {
    vec![
        AnyTool::new(Dispatch(turn.cloned())),
        AnyTool::new(List),
        AnyTool::new(Message(turn.cloned())),
        AnyTool::new(Stop(turn.cloned())),
    ]
}

/// A plan that applies `change` to the turn. The text that it returns is the call's result.
fn changing(
    turn: &Option<SharedTurn>,
    change: impl FnOnce(&mut Turn) -> Result<String, SubagentError> + Send + 'static,
) -> Result<Plan, ToolError> {
    let turn = turn.clone().ok_or_else(|| ToolError::Refused("no turn is running".into()))?;
    Ok(Plan::new(|_| async move {
        let text = turn.update(change).map_err(|error| ToolError::Refused(error.to_string()))?;
        Ok(ToolOutput::text(text).into())
    }))
}

fn text_schema() -> Value {
    json!({"type": "string", "minLength": 1})
}

struct Dispatch(Option<SharedTurn>);

#[derive(Deserialize)]
struct DispatchArgs {
    subagents: Vec<Job>,
}

impl Tool for Dispatch {
    type Args = DispatchArgs;

    fn definition(&self) -> Definition {
        let properties = json!({
            "agent": {"type": "string", "enum": KINDS.map(|kind| kind.name)},
            "task": text_schema(),
            "phase": {"type": "integer", "minimum": 0, "description": "Later phases wait for earlier ones"},
            "allowed_tools": {"type": "array", "items": {"type": "string"}},
        });
        let job =
            json!({"type": "object", "properties": properties, "required": ["agent", "task"]});
        Definition::new(
            "dispatch_subagent",
            "Start subagents in the background. Each one's answer comes to you as a note.",
            json!({"subagents": {"type": "array", "minItems": 1, "items": job}}),
            &["subagents"],
            CHANGES_TURN,
        )
    }

    async fn plan(&self, args: DispatchArgs) -> Result<Plan, ToolError> {
        changing(&self.0, |turn| {
            let names = turn.dispatch(args.subagents)?.join(", ");
            Ok(format!("Dispatched: {names}. Their answers will come as notes."))
        })
    }
}

struct List;

impl Tool for List {
    type Args = IgnoredAny;

    fn definition(&self) -> Definition {
        let effects = Effects::new(Reach::Turn, Change::Nothing);
        Definition::new("list_subagents", "List the kinds of subagent.", json!({}), &[], effects)
    }

    async fn plan(&self, _: IgnoredAny) -> Result<Plan, ToolError> {
        let list = KINDS.map(|Kind { name, brief, .. }| format!("{name}: {brief}")).join("\n");
        Ok(Plan::new(|_| async { Ok(ToolOutput::text(list).into()) }))
    }
}

struct Message(Option<SharedTurn>);

#[derive(Deserialize)]
struct MessageArgs {
    name: String,
    message: String,
}

impl Tool for Message {
    type Args = MessageArgs;

    fn definition(&self) -> Definition {
        Definition::new(
            "message_subagent",
            "Send a message to a subagent that is still working.",
            json!({"name": text_schema(), "message": text_schema()}),
            &["name", "message"],
            CHANGES_TURN,
        )
    }

    async fn plan(&self, args: MessageArgs) -> Result<Plan, ToolError> {
        changing(&self.0, move |turn| {
            turn.message_subagent(&args.name, &args.message).map(|()| "Sent.".into())
        })
    }
}

struct Stop(Option<SharedTurn>);

#[derive(Deserialize)]
struct StopArgs {
    name: String,
}

impl Tool for Stop {
    type Args = StopArgs;

    fn definition(&self) -> Definition {
        let properties = json!({"name": text_schema()});
        Definition::new("stop_subagent", "Stop a subagent.", properties, &["name"], CHANGES_TURN)
    }

    async fn plan(&self, args: StopArgs) -> Result<Plan, ToolError> {
        changing(&self.0, move |turn| turn.stop_subagent(&args.name).map(|()| "Stopped.".into()))
    }
}
