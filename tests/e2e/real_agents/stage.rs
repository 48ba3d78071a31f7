//! A gateway with one real agent, and what a model has to say to use that agent's tools.

use std::path::PathBuf;

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    Codex,
    Opencode,
    Qwen,
}

/// A model's call of a tool.
#[derive(Clone)]
pub struct ToolCall {
    /// Codex keeps an MCP server's tools in one.
    namespace: Option<&'static str>,
    name: String,
    args: Value,
}

impl ToolCall {
    pub fn new(name: &str, args: Value) -> Self {
        Self { namespace: None, name: name.into(), args }
    }

    /// Writes it into a reply, which the caller ends.
    pub fn write(&self, reply: &mut Exchange) {
        let (id, args) = (format!("call_{}", fastrand::u32(..)), self.args.to_string());
        let Some(namespace) = self.namespace else {
            reply.tool_call(&id, &self.name, &args);
            return;
        };
        let item = json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": self.name, "arguments": args});
        reply
            .think("A tool can tell.")
            .chunk(json!({"type": "response.output_item.done", "item": item}));
    }
}

impl Agent {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn shell(self, command: &str) -> ToolCall {
        match self {
            Self::Codex => ToolCall::new("exec_command", json!({"cmd": command})),
            Self::Opencode => {
                ToolCall::new("bash", json!({"command": command, "description": "Runs"}))
            }
            Self::Qwen => ToolCall::new("run_shell_command", json!({"command": command})),
        }
    }

    /// Replaces a line of a file, which some agents have to read first.
    pub fn edit(self, path: &str, old: &str, new: &str) -> Vec<ToolCall> {
        match self {
            Self::Codex => vec![self.shell(&format!(
                "apply_patch <<'END'\n*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\nEND"
            ))],
            Self::Opencode => vec![ToolCall::new("edit", json!({"filePath": path, "oldString": old, "newString": new}))],
            Self::Qwen => vec![
                ToolCall::new("read_file", json!({"file_path": path})),
                ToolCall::new("edit", json!({"file_path": path, "old_string": old, "new_string": new})),
            ],
        }
    }

    pub fn search(self, pattern: &str) -> ToolCall {
        match self {
            Self::Codex => self.shell(&format!("rg {pattern} .")),
            Self::Opencode => ToolCall::new("grep", json!({"pattern": pattern})),
            Self::Qwen => ToolCall::new("grep_search", json!({"pattern": pattern})),
        }
    }

    pub fn client_tool(self, name: &str, args: Value) -> ToolCall {
        match self {
            Self::Codex => ToolCall { namespace: Some("mcp__client"), ..ToolCall::new(name, args) },
            Self::Opencode => ToolCall::new(&format!("client_{name}"), args),
            Self::Qwen => ToolCall::new(&format!("mcp__client__{name}"), args),
        }
    }
}

pub struct Stage {
    pub agent: Agent,
    pub provider: Provider,
    pub gateway: Gateway,
}

pub struct User {
    pub peer: Peer,
    pub session: Value,
    /// The answer to each prompt.
    pub decision: &'static str,
}

/// What the client and the provider have seen of a turn.
pub struct Turn {
    pub frames: Vec<Value>,
    pub requests: Vec<(Api, Value)>,
}

impl Turn {
    pub fn end(&self) -> &Value {
        &self.frames.last().unwrap()["params"]
    }

    pub fn events(&self, tag: &str) -> Vec<&Value> {
        events(&self.frames, tag)
    }

    /// The content of the last call's result.
    pub fn output(&self) -> &str {
        self.events("tool_result").last().expect("no call has ended")["content"].as_str().unwrap()
    }

    pub fn last_request(&self) -> &Value {
        &self.requests.last().unwrap().1
    }
}

impl Stage {
    /// What the model says once it has made its calls.
    pub const ANSWER: &str = "All done.";
    /// What each client tool returns.
    pub const TOOL_RESULT: &str = "seventeen degrees";

    pub async fn start(agent: Agent) -> Self {
        Self::start_with(agent, |setup| setup).await
    }

    /// The config that `change` is given ends in the provider's table.
    pub async fn start_with(agent: Agent, change: impl FnOnce(Setup) -> Setup) -> Self {
        let provider = Provider::start().await;
        let path = format!("{}/bin:{}", needed("JANGATE_TEST_AGENTS"), needed("PATH"));
        let setup = Setup::new().unprivileged().without_rates().restartable();
        let setup = setup.env("PATH", &path).env("RUST_LOG", "info").config(&provider.table());
        let setup = setup.args(&["--agent", &agent.name(), "--model", "p/m"]);
        Self { agent, provider, gateway: change(setup).start().await }
    }

    /// A new lease, with a session that has these options.
    pub async fn user(&self, subject: &str, options: Value) -> User {
        let mut peer = self.gateway.connect_as(subject).await;
        peer.handshake().await;
        let session = peer.ok("session/start", options).await["sessionId"].take();
        User { peer, session, decision: "allow_once" }
    }

    pub async fn alice(&self) -> User {
        self.user("alice", json!({})).await
    }

    /// A turn in which `reply` answers each request to the model, however it ends.
    pub async fn converse(
        &mut self,
        user: &mut User,
        input: &str,
        mut reply: impl FnMut(Exchange),
    ) -> Turn {
        user.peer.start_turn(&user.session, input).await;
        let mut turn = Turn { frames: vec![], requests: vec![] };
        while turn.frames.last().is_none_or(|it| it["method"] != "turn/completed") {
            tokio::select! {
                request = self.provider.next() => {
                    turn.requests.push((request.api, request.body.clone()));
                    reply(request);
                }
                frame = user.peer.next() => {
                    eprintln!("{frame}");
                    let event = &frame["params"]["event"];
                    match event["type"].as_str() {
                        Some("permission_request") => user.peer.decide(event, user.decision).await,
                        Some("tool_request") => user.peer.respond(event, Self::TOOL_RESULT).await,
                        _ => {}
                    }
                    turn.frames.push(frame);
                }
            }
        }
        turn
    }

    /// A turn that completes, in which the model makes these calls, one in each reply.
    pub async fn turn(&mut self, user: &mut User, input: &str, calls: &[ToolCall]) -> Turn {
        let mut calls = calls.iter();
        let reply = |mut request: Exchange| match calls.next() {
            Some(call) => {
                call.write(&mut request);
                request.finish("tool_calls");
            }
            None => drop(request.say(Self::ANSWER)),
        };
        let turn = self.converse(user, input, reply).await;
        assert_eq!(turn.end()["stopReason"], "completed", "{}", turn.end());
        turn
    }

    pub async fn shell(&mut self, user: &mut User, command: &str) -> Turn {
        self.turn(user, "Run it.", &[self.agent.shell(command)]).await
    }

    /// The project of the only user so far, which has the same path in the sandbox.
    pub fn project(&self) -> PathBuf {
        let mut users = self.gateway.data_dir().join("users/v1").read_dir().unwrap();
        users.next().unwrap().unwrap().path().join("workspace/default")
    }

    /// Each host that a sandbox has asked the proxy for.
    pub fn hosts_asked_for(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.gateway.data_dir().join("audit.jsonl")).unwrap();
        let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let asked = records.filter(|it| it["event"] == "egress");
        asked.map(|it| it["host"].as_str().unwrap().into()).collect()
    }
}
