//! The path that every call takes, and the rules that follow from a tool's effects.

use std::fs;
use std::path::PathBuf;

use jangate_config::{AgentSettings, jan_file};
use jangate_protocol::event::{FunctionCall, ToolCall};
use jangate_protocol::rpc::Permissions;
use jangate_protocol::threads::CallStatus;
use jangate_protocol::tools::ToolSpec;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::approval::Target;
use super::validate::ArgumentError;
use super::*;
use crate::sink::Sink;

const CAUTIOUS: ApprovalPolicy =
    ApprovalPolicy { permissions: Permissions::Jan, is_cautious: true, builtins_always_ask: false };
const TRUSTING: ApprovalPolicy = ApprovalPolicy { is_cautious: false, ..CAUTIOUS };

/// A tool that acts on the turn, as the subagent tools do.
struct Double;

#[derive(Deserialize)]
struct DoubleArgs {
    number: u8,
}

impl Tool for Double {
    type Args = DoubleArgs;

    fn definition(&self) -> Definition {
        let effects = Effects::new(Reach::Turn, Change::Something);
        Definition::new("double", "", json!({"number": {"type": "integer"}}), &["number"], effects)
    }

    async fn plan(&self, DoubleArgs { number }: DoubleArgs) -> Result<Plan, ToolError> {
        let output = ToolOutput::text((2 * u16::from(number)).to_string());
        Ok(Plan::new(|_| async { Ok(output.into()) }))
    }
}

/// The built-in tools in an empty project, `double`, and a client tool of each capability.
struct Fixture {
    tools: Toolbox,
    project: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        Self::denying(&[])
    }

    fn denying(deny: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("project");
        fs::create_dir(&root).unwrap();
        let deny = deny.iter().map(|it| it.to_string()).collect();
        let settings = AgentSettings { deny, ..AgentSettings::default() };
        let project = Project::new(root.to_str().unwrap(), &settings, false, None).unwrap();
        let schema = json!({"type": "object", "required": ["x"]});
        let declared = client_tools(vec![
            json!({"name": "look", "capability": "read", "parameters": schema}),
            json!({"name": "act", "capability": "actuator", "parameters": schema}),
            json!({"name": "other"}),
        ]);
        let resources = ToolResources::default();
        let tools = Toolbox::new(declared.unwrap(), true, project, settings, &resources);
        let tools = tools.with_turn_tools(vec![AnyTool::new(Double)]);
        Self { tools, project: root, _folder: folder }
    }

    async fn plan(&self, name: &str, args: Value) -> Result<PlannedCall, ToolError> {
        self.tools.plan(&call(name, &args.to_string(), false)).await
    }

    async fn approval(&self, name: &str, args: Value, policy: ApprovalPolicy) -> Option<Approval> {
        self.plan(name, args).await.unwrap().approval(policy)
    }

    /// The text that the model gets.
    async fn said(&self, name: &str, args: Value) -> String {
        match self.plan(name, args).await {
            Ok(planned) => output(planned).await.content.text(),
            Err(error) => error.to_string(),
        }
    }
}

fn call(name: &str, arguments: &str, hit_limit: bool) -> Call {
    let function = FunctionCall { name: name.into(), arguments: arguments.into() };
    Call::new(ToolCall { id: "c".into(), function, ..ToolCall::default() }, hit_limit)
}

async fn run(planned: PlannedCall) -> Outcome {
    planned.run(Context { call_id: "c".into(), events: Sink::channel().0, snapshots: None }).await
}

async fn output(planned: PlannedCall) -> ToolOutput {
    match run(planned).await {
        Outcome::Done(output) => output,
        Outcome::AskClient(call) => panic!("the client was asked: {call:?}"),
    }
}

fn names(tools: &Toolbox) -> Vec<String> {
    tools.specs().into_iter().map(|ToolSpec::Function { function }| function.name).collect()
}

#[test]
fn tools_are_listed_in_a_fixed_order_and_each_rule_follows_from_their_effects() {
    let Fixture { tools, .. } = &Fixture::new();
    let with = |rule: fn(Effects) -> bool| {
        let mut names = names(tools);
        names.retain(|name| rule(tools.effects(name).unwrap()));
        names.join(" ")
    };
    assert_eq!(
        with(|_| true),
        "read ls find grep write edit shell double host__look host__act host__other"
    );
    assert_eq!(with(Effects::is_read_only), "read ls find grep host__look");
    assert_eq!(with(Effects::runs_in_parallel), "host__look");
    assert_eq!(with(Effects::is_repeatable), "read ls find grep");
}

#[tokio::test]
async fn a_withheld_tool_is_neither_listed_nor_callable() {
    let Fixture { tools, .. } = &Fixture::denying(&["grep", "host__o*"]);
    let named = |names: &[&str]| names.iter().map(|it| it.to_string()).collect();
    for (tools, expected) in [
        (tools.read_only(), "read ls find host__look"),
        (tools.only(named(&["ls", "grep", "look", "host__act"])), "ls host__look host__act"),
        (tools.read_only().only(named(&["ls", "shell", "act"])), "ls"),
    ] {
        assert_eq!(names(&tools).join(" "), expected);
        for name in ["shell", "grep", "host__other", "look"] {
            let planned = tools.plan(&call(name, "{}", false)).await;
            assert!(matches!(planned, Err(ToolError::UnknownTool(_))), "{name}");
        }
    }
}

/// The gateway checks `deny` without this crate, so the config crate has its own list of names.
#[test]
fn the_config_lets_an_operator_deny_each_builtin() {
    let Fixture { tools, project: home, .. } = &Fixture::new();
    let builtins = names(&tools.with_turn_tools(Vec::new()).with_client_tools(Vec::new()));
    let file = jan_file::path(home);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, format!("[jangate]\ndeny = {builtins:?}")).unwrap();
    assert_eq!(jan_file::import(home).unwrap().agent.deny, builtins);
}

#[test]
fn approval_follows_from_effects_and_policy() {
    use Change::*;
    use Reach::*;
    let policies = [
        TRUSTING,
        CAUTIOUS,
        ApprovalPolicy { builtins_always_ask: true, ..TRUSTING },
        ApprovalPolicy { permissions: Permissions::Host, ..CAUTIOUS },
    ];
    for (reach, change, expected) in [
        (Project, Nothing, [false, false, false, false]),
        (Project, Something, [false, true, true, true]),
        (Project, Unknown, [false, true, true, true]),
        (Client, Nothing, [false, false, false, false]),
        (Client, Something, [true, true, true, false]),
        (Client, Unknown, [false, true, false, false]),
        (McpServer, Nothing, [false, true, false, true]),
        (McpServer, Unknown, [false, true, false, true]),
        (Turn, Something, [false, false, false, false]),
    ] {
        let effects = Effects::new(reach, change);
        let asks = policies.map(|policy| policy.asks(effects, &Target::Unknown));
        assert_eq!(asks, expected, "{effects:?}");
    }
}

#[tokio::test]
async fn a_path_outside_the_project_always_asks_and_each_grant_is_narrow() {
    let fixture = Fixture::new();
    let file = |path: &str| json!({"path": path, "content": ""});
    assert_eq!(fixture.approval("read", file("a"), CAUTIOUS).await, None);
    for (tool, args, policy, capability, grant) in [
        ("read", file("../a"), TRUSTING, "read", "read_escape"),
        ("ls", file(".."), TRUSTING, "read", "read_escape"),
        ("write", file("../a"), TRUSTING, "write", "write_escape"),
        ("write", file("a"), CAUTIOUS, "write", "write"),
        ("shell", json!({"command": "git log"}), CAUTIOUS, "exec", "exec git log"),
        ("host__act", json!({}), TRUSTING, "run", "host__act"),
    ] {
        let approval = fixture.approval(tool, args, policy).await.unwrap();
        assert_eq!((&*approval.prompt.capability, &*approval.grant), (capability, grant));
        assert_eq!(approval.prompt.tool_name, tool);
    }
}

#[tokio::test]
async fn planning_changes_nothing_and_only_the_approved_diff_is_applied() {
    let fixture = Fixture::new();
    let file = fixture.project.join("a.txt");
    fs::write(&file, "one\r\ntwo\r\n").unwrap();
    let args = json!({"path": "a.txt", "old_text": "one\ntwo", "new_text": "one\n2"});
    let first = fixture.plan("edit", args.clone()).await.unwrap();
    let second = fixture.plan("edit", args).await.unwrap();
    let approval = first.approval(CAUTIOUS).unwrap();
    assert_eq!(second.approval(CAUTIOUS).as_ref(), Some(&approval));
    assert_eq!(fs::read_to_string(&file).unwrap(), "one\r\ntwo\r\n");

    assert_eq!(output(first).await.diff, approval.prompt.diff);
    assert_eq!(fs::read_to_string(&file).unwrap(), "one\r\n2\r\n");
    let stale = output(second).await;
    assert_eq!(stale.status, CallStatus::Error);
    assert!(stale.content.text().starts_with("a.txt changed while"), "{stale:?}");
}

#[tokio::test]
async fn own_tools_get_typed_arguments_in_which_null_means_absent() {
    let fixture = Fixture::new();
    fs::write(fixture.project.join("a"), "1\n2\n3\n").unwrap();
    for (tool, args, expected) in [
        ("read", json!({"path": "a", "offset": 2.0, "limit": 1e30, "extra": 1}), "2\n3\n"),
        ("read", json!({"path": "a", "offset": null, "limit": 1}), "1\n"),
        ("ls", json!({"path": null}), "a\n"),
        ("find", json!({"pattern": "*"}), "a\n"),
        ("grep", json!({"pattern": "2", "glob": null}), "a:2:2\n"),
        ("double", json!({"number": 200}), "400"),
    ] {
        assert_eq!(fixture.said(tool, args).await, expected);
    }
    for (tool, args) in [
        ("read", json!({"path": null})),
        ("read", json!({"path": "a", "offset": 0})),
        ("read", json!(["a"])),
        // The schema allows it, but the type does not.
        ("double", json!({"number": 256})),
    ] {
        let planned = fixture.plan(tool, args.clone()).await;
        assert!(matches!(planned, Err(ToolError::Arguments(ArgumentError::Mismatch(_)))), "{args}");
    }
}

#[tokio::test]
async fn empty_arguments_are_an_empty_object_unless_the_reply_was_cut_off() {
    let Fixture { tools, .. } = &Fixture::new();
    assert!(tools.plan(&call("ls", " ", false)).await.is_ok());
    assert!(matches!(tools.plan(&call("ls", " ", true)).await, Err(ToolError::NotJson(_))));
}

#[tokio::test]
async fn a_client_gets_a_call_unchanged_and_only_if_it_fits_the_schema() {
    let fixture = Fixture::new();
    for name in ["look", "act"] {
        let args = json!({"x": null});
        let planned = fixture.plan(&format!("host__{name}"), args.clone()).await.unwrap();
        let expected = ClientCall { tool_name: name.into(), args };
        assert_eq!(run(planned).await, Outcome::AskClient(expected));
    }
    // A parallel call is checked when it is planned, and any other after its approval.
    assert!(matches!(fixture.plan("host__look", json!({})).await, Err(ToolError::Arguments(_))));
    let refused = output(fixture.plan("host__act", json!({})).await.unwrap()).await;
    assert!(refused.content.text().starts_with("invalid arguments"), "{refused:?}");
}
