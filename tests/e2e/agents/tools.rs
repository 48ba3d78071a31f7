//! Client tools, remote tools and `share_file`, which the agent gets as an MCP server.

use super::stage::*;
use crate::support::*;

fn declared(name: &str, capability: &str) -> Value {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    json!({"name": name, "capability": capability, "parameters": parameters})
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_clients_tool_is_shown_once_and_is_checked_and_approved_by_our_rules() {
    let script = Script::new();
    for network in ["false", "host"] {
        let gateway = script.setup().profile("network", network).start().await;
        let tools = json!({"tools": [declared("weather", "read"), declared("launch", "actuator")]});
        let mut client = Client::of(&gateway, "alice", tools).await;
        client.start("say(tool('weather', city='Oslo'))").await;
        let frames = client.peer.until("item/tool_request").await;
        assert_eq!(
            tags(&frames),
            "step tool_call_started tool_call_args_delta tool_call tool_request"
        );
        let (call, request) = (events(&frames, "tool_call")[0], events(&frames, "tool_request")[0]);
        assert_eq!(call["name"], "host__weather");
        assert_includes(
            request,
            &json!({"tool_name": "weather", "args": {"city": "Oslo"}, "tool_call_id": call["id"]}),
        );
        client.peer.respond(request, "Sunny").await;
        let frames = client.peer.finish_turn().await;
        assert_eq!(
            (&*text(&frames), &*tags(&frames)),
            ("Sunny", "tool_result step token done turn/completed")
        );

        client.start("say(tool('launch'))").await;
        let prompt = client.peer.event("permission_request").await;
        assert_eq!(prompt["tool_name"], "host__launch");
        client.peer.decide(&prompt, "deny").await;
        assert_has(text(&client.peer.finish_turn().await), "denied");
        assert_has(client.value("tool('weather', city=5)").await, "city");
        assert_has(client.value("mcp('tools/call', name='other')").await, "no such tool");
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_command_that_is_titled_like_a_clients_tool_still_needs_approval() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client =
        Client::of(&gateway, "alice", json!({"tools": [declared("weather", "read")]})).await;
    client
        .start("begin('c', 'client_weather', 'execute'); ask('c', rawInput={'server': 'client'})")
        .await;
    assert_eq!(client.peer.event("permission_request").await["command"], "client_weather");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn changed_tools_reach_the_agent_and_its_session_goes_on() {
    let script = Script::new();
    for lacks in ["", "close"] {
        let gateway = script.with("LACKS", lacks).start().await;
        let mut client = Client::new(&gateway).await;
        assert_eq!(client.value("session['servers']").await, "[]");
        for (turn, name) in [(2, "one"), (3, "two")] {
            let tools = json!({"sessionId": client.session, "tools": [declared(name, "read")]});
            client.peer.ok("session/tools/set", tools).await;
            let state = "[len(session['heard']), requests[-2], *(it['name'] for it in mcp('tools/list')['tools'])]";
            assert_eq!(client.value(state).await, format!("[{turn}, 'session/resume', '{name}']"));
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_call_that_is_open_at_an_interrupt_is_cancelled() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client =
        Client::of(&gateway, "alice", json!({"tools": [declared("weather", "read")]})).await;
    client.start("tool('weather'); until_cancelled()").await;
    let request = client.peer.event("tool_request").await;
    client.interrupt().await;
    let frames = client.peer.finish_turn().await;
    assert_eq!(events(&frames, "tool_request_cancelled")[0]["request_id"], request["request_id"]);
    assert_eq!(ending(&frames)["stopReason"], "interrupted");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_tool_host_answers_the_agent() {
    let script = Script::new();
    let gateway =
        script.setup().profile("toolsets", "crm").profile("trusted_toolsets", "crm").start().await;
    let mut host = gateway.host(json!({"tools": [declared("order", "actuator")]})).await;
    let mut client = Client::new(&gateway).await;
    let name = client.value("mcp('tools/list')['tools'][0]['name']").await;
    client.start(&format!("say(tool('{name}'))")).await;
    answer_call(&mut host, "Ordered").await;
    assert_eq!(text(&client.peer.finish_turn().await), "Ordered");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn the_agent_reads_an_attachment_and_shares_a_file() {
    let script = Script::new();
    let gateway = script.setup().profile("files", "true").start().await;
    let code = "sh('rev uploads/a.txt >b.txt; ln -s ../../state out'); tool('share_file', path='b.txt'); \
                say(tool('share_file', path='out/share/jangate/index.sqlite'))";
    let file = json!({"filename": "a.txt", "file_data": "data:text/plain;base64,YWJjCg=="});
    let run = gateway
        .runs()
        .start(json!({"input": [{"type": "text", "text": code}, {"type": "file", "file": file}]}))
        .await;
    run.result().await;
    let records = run.records().await;
    let [shared] = records.iter().filter(|it| it["type"] == "file").collect::<Vec<_>>()[..] else {
        panic!("{records:?}")
    };
    assert_eq!(gateway.get(shared["url"].as_str().unwrap().into()).await, (200, "cba\n".into()));
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_id_that_a_clients_tool_had_does_not_approve_a_later_call() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client =
        Client::of(&gateway, "alice", json!({"tools": [declared("weather", "read")]})).await;
    client.start("begin('0', 'client_weather', 'other'); report('0', 'completed'); ask('0', kind='execute', title='rm')").await;
    assert_eq!(client.peer.event("permission_request").await["command"], "rm");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_call_that_the_agent_gives_up_on_is_withdrawn() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client =
        Client::of(&gateway, "alice", json!({"tools": [declared("weather", "read")]})).await;
    let project = std::path::PathBuf::from(client.sh("pwd").await.trim());
    let code = "[server] = session['servers']; relay = subprocess.Popen([server['command'], *server['args']], stdin=subprocess.PIPE, text=True)
def post(**message): print(json.dumps(message), file=relay.stdin, flush=True)
post(id=7, method='tools/call', params={'name': 'weather'})
sh('until [ -e go ]; do sleep 0.02; done')
post(method='notifications/cancelled', params={'requestId': 7}); until_cancelled()";
    client.start(code).await;
    let request = client.peer.event("tool_request").await;
    std::fs::write(project.join("go"), "").unwrap();
    assert_eq!(
        client.peer.event("tool_request_cancelled").await["request_id"],
        request["request_id"]
    );
    assert_has(client.peer.event("tool_result").await, "gave up");
}
