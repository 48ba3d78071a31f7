//! Commands, edits and the client's tools.

use std::fs;

use super::stage::{Agent, Stage};
use crate::support::*;

/// Its output is not in its text.
const COMMAND: &str = "printf 'made-%s' here | tee made.txt";

pub async fn an_approved_command_runs_and_nothing_else_is_asked_for(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let mut alice = stage.alice().await;
    let turn = stage.shell(&mut alice, COMMAND).await;
    let [prompt] = turn.events("permission_request")[..] else { panic!("not one prompt") };
    assert_includes(prompt, &json!({"capability": "exec", "command": COMMAND}));
    assert_has(turn.output(), "made-here");
    assert_has(turn.last_request(), "made-here");
    assert_eq!(fs::read_to_string(stage.project().join("made.txt")).unwrap(), "made-here");
    assert_eq!(text(&turn.frames), Stage::ANSWER);
    assert_eq!(turn.events("done")[0]["usage"]["total_tokens"], 18);

    alice.decision = "deny";
    let denied = stage.shell(&mut alice, "touch denied.txt").await;
    assert_eq!(denied.events("tool_result")[0]["status"], "denied");
    assert!(!stage.project().join("denied.txt").exists());

    // This shows that a request to the proxy would have been seen.
    alice.decision = "allow_once";
    let control = format!("curl --noproxy '' --proxy \"$HTTP_PROXY\" {}", stage.provider.base_url);
    let last = stage.shell(&mut alice, &control).await;
    eventually("the audit record", || !stage.hosts_asked_for().is_empty()).await;
    assert_eq!(stage.hosts_asked_for(), [stage.provider.address.ip().to_string()]);
    assert_eq!([turn.requests.len(), last.requests.len()], [2, 2], "it has made a side call");
}

pub async fn a_command_runs_on_each_api_of_the_preset(agent: Agent) {
    let preset = in_repository(&format!("config/presets/{}.toml", agent.name()));
    let preset: toml::Table = fs::read_to_string(preset).unwrap().parse().unwrap();
    for api_type in preset["apis"].as_table().unwrap().keys() {
        let expected = match (api_type.as_str(), agent) {
            ("openai-responses", _) | (_, Agent::Codex) => Api::Responses,
            ("anthropic", _) => Api::Messages,
            ("google", _) => Api::Gemini,
            _ => Api::ChatCompletions,
        };
        let mut stage =
            Stage::start_with(agent, |it| it.config(&format!("api_type = '{api_type}'"))).await;
        let mut alice = stage.alice().await;
        let turn = stage.shell(&mut alice, COMMAND).await;
        assert_eq!(
            Vec::from_iter(turn.requests.iter().map(|it| it.0)),
            [expected; 2],
            "{api_type}"
        );
        assert_has(turn.last_request(), "made-here");
        assert_eq!(text(&turn.frames), Stage::ANSWER, "{api_type}");
        assert_eq!(turn.events("done")[0]["usage"]["total_tokens"], 18, "{api_type}");
    }
}

pub async fn a_denied_edit_changes_nothing_and_an_approved_one_does(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let mut alice = stage.alice().await;
    let file = stage.project().join("notes.txt");
    fs::write(&file, "before\n").unwrap();
    hand_over(&file);
    let calls = agent.edit(file.to_str().unwrap(), "before", "after");
    for (decision, status, content) in
        [("deny", json!("denied"), "before\n"), ("allow_once", Value::Null, "after\n")]
    {
        alice.decision = decision;
        let turn = stage.turn(&mut alice, "Edit it.", &calls).await;
        let [prompt] = turn.events("permission_request")[..] else { panic!("not one prompt") };
        assert_includes(prompt, &json!({"capability": "write", "path": "notes.txt"}));
        assert_has(prompt["diff"].as_str().unwrap(), "-before\n+after\n");
        assert_eq!(turn.events("tool_result").last().unwrap()["status"], status);
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}

pub async fn a_client_tool_is_called_and_can_be_replaced(agent: Agent) {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let only = |name| json!([{"name": name, "description": "Tells", "capability": "read", "parameters": parameters}]);
    let mut stage = Stage::start(agent).await;
    let mut alice = stage.user("alice", json!({"tools": only("forecast")})).await;
    for (name, other) in [("forecast", "tides"), ("tides", "forecast")] {
        let args = json!({"city": "Oslo"});
        let turn = stage
            .turn(&mut alice, &format!("Ask for {name}."), &[agent.client_tool(name, args.clone())])
            .await;
        let offered = turn.requests[0].1["tools"].to_string();
        assert!(offered.contains(name) && !offered.contains(other), "{offered}");
        let [request] = turn.events("tool_request")[..] else { panic!("not one request") };
        assert_includes(request, &json!({"tool_name": name, "args": args}));
        assert_eq!(
            [turn.events("tool_call").len(), turn.events("permission_request").len()],
            [1, 0]
        );
        assert!(
            !turn.requests[0].1.to_string().contains("<earlier>"),
            "the agent has lost its session"
        );
        let results = |request: &Value| request.to_string().matches(Stage::TOOL_RESULT).count();
        assert_eq!(results(turn.last_request()), results(&turn.requests[0].1) + 1);
        assert_has(turn.last_request(), "Ask for forecast.");
        alice
            .peer
            .ok("session/tools/set", json!({"sessionId": alice.session, "tools": only(other)}))
            .await;
    }
}

/// Only opencode brings no `rg` of its own.
pub async fn the_project_can_be_searched(agent: Agent) {
    let with_rg = |setup: Setup| match agent {
        Agent::Opencode => setup.set("profiles.default.readable", &needed("JANGATE_TEST_AGENTS")),
        _ => setup,
    };
    let mut stage = Stage::start_with(agent, with_rg).await;
    let mut alice = stage.alice().await;
    fs::write(stage.project().join("haystack.txt"), "a needle of steel\n").unwrap();
    let turn = stage.turn(&mut alice, "Find it.", &[agent.search("needle")]).await;
    assert_has(turn.last_request(), "a needle of steel");
}
