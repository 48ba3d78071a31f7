//! What an agent says and asks becomes our events.

use super::stage::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn text_thoughts_plans_calls_and_output_become_events_and_are_saved() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    let code = "think('Hm'); plan(look='in_progress', tell='pending'); say(''); say('Looking')
update('a_newer_kind'); send(method='_its/own', params={})
assert request('fs/write_text_file')['error']['code'] == -32601
begin('c', 'bash', 'execute'); report('c', 'in_progress', 'one', title='seq', rawInput={'command': 'seq'})
report('c', 'in_progress', 'one two'); report('c', 'completed', 'one two three'); report('c', 'failed')
say('Done')";
    let frames = client.turn(code).await;
    let expected = "step reasoning plan token tool_call_started tool_call_args_delta tool_call \
                    tool_output_delta tool_result step token done turn/completed";
    assert_eq!(tags(&frames), expected);
    let plan = json!({"content": "look", "status": "in_progress", "priority": "medium"});
    assert_eq!(events(&frames, "plan")[0]["entries"][0], plan);
    assert_includes(
        events(&frames, "tool_call")[0],
        &json!({"id": "c", "name": "bash", "args": {"command": "seq"}}),
    );
    let deltas: Vec<_> =
        events(&frames, "tool_output_delta").iter().map(|it| it["delta"].clone()).collect();
    assert_eq!(deltas, ["one", " two"]);
    assert_eq!(events(&frames, "tool_result").len(), 1);

    let saved = client.peer.saved(client.session.clone()).await;
    let contents: Vec<_> = saved.iter().map(|it| it["content"].clone()).collect();
    assert_eq!(contents, [code, "Looking", "one two three", "Done"]);
    assert_eq!(saved[3]["stop_reason"], "completed");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_edit_shows_its_diff_and_a_denial_is_the_calls_result() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    // As Codex does: the request holds only the id, and a denial ends the turn as cancelled.
    let edit = "diff = {'type': 'diff', 'path': session['cwd'] + '/a.txt', 'oldText': 'one\\n', 'newText': 'two\\n'}
begin('e', 'Editing files', 'edit', status='in_progress', content=[diff]); chosen = ask('e')
report('e', 'completed' if chosen == 'allow_once' else 'failed'); say(chosen)
stop = 'cancelled' if chosen == 'reject_once' else stop";
    let diff = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n";
    for (decision, chosen, result) in [
        ("allow_once", "allow_once", json!({"is_error": false, "diff": diff})),
        ("deny", "reject_once", json!({"is_error": true, "status": "denied"})),
    ] {
        client.start(edit).await;
        let prompt = client.peer.event("permission_request").await;
        let expected = json!({"tool_name": "edit", "capability": "write", "path": "a.txt", "diff": diff, "tool_call_id": "e"});
        assert_includes(&prompt, &expected);
        client.peer.decide(&prompt, decision).await;
        let frames = client.peer.finish_turn().await;
        assert_includes(events(&frames, "tool_result")[0], &result);
        assert_eq!(
            (&*text(&frames), &ending(&frames)["stopReason"]),
            (chosen, &json!("completed"))
        );
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn allow_always_covers_one_command_for_one_turn() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    for _ in 0..2 {
        client.start("shell('echo a'); shell('echo a'); shell('echo b')").await;
        for (command, decision) in [("echo a", "allow_always"), ("echo b", "deny")] {
            let prompt = client.peer.event("permission_request").await;
            assert_includes(&prompt, &json!({"command": command, "capability": "exec"}));
            client.peer.decide(&prompt, decision).await;
        }
        client.peer.finish_turn().await;
    }
    let saved = json!(client.peer.saved(client.session.clone()).await).to_string();
    assert_eq!(saved.matches(r#""content":"a\n""#).count(), 4, "{saved}");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_interrupt_cancels_the_prompt_and_keeps_the_agent() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    let process = client.value("STARTED").await;
    client.start("say('So far'); begin('c', 'bash', 'execute'); chosen = ask('c'); report('c', 'failed')").await;
    let prompt = client.peer.event("permission_request").await;
    client.interrupt().await;
    assert_eq!(ending(&client.peer.finish_turn().await)["stopReason"], "interrupted");
    client
        .peer
        .err(
            "permission/respond",
            json!({"request_id": prompt["request_id"], "decision": "allow_once"}),
        )
        .await;
    assert_eq!(client.value("chosen + STARTED").await, format!("cancelled{process}"));
    let saved = client.peer.saved(client.session.clone()).await;
    assert_eq!(
        (&saved[3]["content"], &saved[4]["status"]),
        (&json!("So far"), &json!("interrupted"))
    );
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn what_it_cannot_do_is_refused_by_name_and_not_announced() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    let hello = json!({"protocolVersion": 1, "clientInfo": {"name": "t", "version": "1"}});
    let can = gateway.connect().await.ok("initialize", hello).await["capabilities"].take();
    assert_eq!(can["threads"], true);
    assert!(
        ["steer", "editHistory", "systemPrompt"].iter().all(|it| can.get(it).is_none()),
        "{can}"
    );

    client.value("1").await;
    let id = client.session.clone();
    for (method, params, name) in [
        ("session/start", json!({"systemPrompt": "Be brief"}), "systemPrompt"),
        ("session/start", json!({"builtins": false}), "builtins"),
        ("session/start", json!({"mcpServers": []}), "mcpServers"),
        ("session/start", json!({"_meta": {}}), "_meta"),
        ("session/history/set", json!({"sessionId": id, "keep": 0}), "session/history/set"),
        ("turn/start", json!({"sessionId": id, "input": "1", "history": {"keep": 0}}), "history"),
        ("turn/start", json!({"sessionId": id, "input": "1", "outputSchema": {}}), "outputSchema"),
    ] {
        assert_has(&client.peer.err(method, params).await["message"], name);
    }
    client.start("say('a'); until_cancelled()").await;
    let refusal = client.peer.err("turn/steer", json!({"sessionId": id, "input": "more"})).await;
    assert_eq!(kind(&refusal), (-32602, "unsupported"));
    assert_has(refusal, "turn/steer");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_image_goes_to_an_agent_that_takes_it_and_is_otherwise_left_out_with_a_notice() {
    let script = Script::new();
    for (lacks, types, notices) in [("", "['text', 'image']", 0), ("image", "['text']", 1)] {
        let gateway = script.with("LACKS", lacks).start().await;
        let mut client = Client::new(&gateway).await;
        let code = json!({"type": "text", "text": "say([it['type'] for it in prompt])"});
        let frames =
            client.peer.turn(&client.session, json!([code, image(b"\x89PNG\r\n\x1a\n")])).await;
        assert_eq!((&*text(&frames), events(&frames, "notice").len()), (types, notices));
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn two_users_see_nothing_of_each_other_of_the_gateway_or_of_their_own_threads() {
    let (script, provider) = (Script::new(), Provider::start().await);
    for (sandbox, is_open) in [("bubblewrap", false), ("none", true)] {
        let gateway = script.setup().provider(&provider).profile("sandbox", sandbox).start().await;
        let (mut alice, mut bob) =
            (Client::new(&gateway).await, Client::of(&gateway, "bob", json!({})).await);
        let places = bob.sh("echo private | tee diary >~/diary; pwd; echo ~").await;
        let mut probes: Vec<_> = places.lines().map(|it| format!("cat {it}/diary")).collect();
        probes.extend([
            format!("grep {} {:?}/{}", Provider::KEY, gateway.home(), Setup::CONFIG_FILE),
            format!("cat {:?}/signing-key.json", gateway.data_dir()),
            format!("kill -0 {}", gateway.child(1).await),
            format!("bash -c 'echo >/dev/tcp/127.0.0.1/{}'", gateway.address.port()),
            "ls ../../state/share/jangate/threads/*".into(),
        ]);
        for probe in probes {
            assert_eq!(
                alice.sh(&format!("{probe} && echo worked")).await.contains("worked"),
                is_open,
                "{probe}"
            );
        }
        assert!(!alice.sh("env").await.contains(Provider::KEY));
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_patch_that_also_changes_a_file_outside_the_project_is_asked_about_as_such() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    client.start("ask('e', kind='edit', locations=[{'path': session['cwd'] + it} for it in ('/a', '/../other/b')])").await;
    assert_eq!(client.peer.event("permission_request").await["prompt_kind"], "write_escape");
}

#[tokio::test]
#[ignore = "needs python3 with venv in /usr/bin, and bubblewrap"]
async fn an_agent_in_a_python_environment_finds_its_packages() {
    let script = Script::new();
    let install = "/usr/bin/python3 -m venv --without-pip venv && echo 'NAME = 7' >$(echo venv/lib/*/site-packages)/own.py && \
                   sed -i \"1c #!$PWD/venv/bin/python\" scripted.py";
    let mut shell = tokio::process::Command::new("sh");
    assert_eq!(outcome(shell.args(["-c", install]).current_dir(script.folder())).await.0, 0);
    let gateway = script.setup().start().await;
    assert_eq!(Client::new(&gateway).await.value("__import__('own').NAME").await, "7");
}
