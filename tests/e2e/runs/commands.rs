//! `jangate runs` and `jangate admin runs`.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::support::*;

type Outcome = (i32, String, String);

/// The address is given, so that a command never looks for another gateway while this one is down.
fn spawn(gateway: &Gateway, args: &[&str]) -> Child {
    piped(jangate(gateway.home()).args(["runs", "--url", &gateway.url("")]).args(args))
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

async fn finish(command: Child) -> Outcome {
    let output = soon("the command's end", command.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

async fn with_stdin(gateway: &Gateway, args: &[&str], input: &[u8]) -> Outcome {
    let mut command = spawn(gateway, args);
    command.stdin.take().unwrap().write_all(input).await.unwrap();
    finish(command).await
}

async fn runs(gateway: &Gateway, args: &[&str]) -> Outcome {
    run(gateway.home(), &[&["runs"], args].concat()).await
}

async fn ok(gateway: &Gateway, args: &[&str]) -> String {
    let (code, stdout, stderr) = runs(gateway, args).await;
    assert_eq!(code, 0, "{args:?}: {stdout}{stderr}");
    stdout
}

async fn start(gateway: &Gateway, args: &[&str]) -> String {
    ok(gateway, &[&["start"], args].concat()).await.trim().into()
}

async fn read_until(output: &mut (impl AsyncRead + Unpin), part: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(part.as_bytes()) {
        let byte = soon(part, output.read_u8()).await;
        read.push(byte.unwrap_or_else(|_| panic!("no {part} in {}", read.escape_ascii())));
    }
    String::from_utf8(read).unwrap()
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| panic!("not JSON: {json}"))
}

#[tokio::test]
async fn a_run_is_started_shown_listed_and_followed_and_its_text_cannot_drive_the_terminal() {
    let gateway = Setup::new().start().await;
    let args = ["--thread", "t\u{202e}", "--metadata", r#"{"job": 7}"#, "--idempotency-key", "k"];
    let args = [&args[..], &["hello", "\x1b[2J\u{9b}there"]].concat();
    let id = start(&gateway, &args).await;
    assert_eq!(start(&gateway, &args).await, id);

    let safe = "hello \u{fffd}[2J\u{fffd}there\n";
    assert_eq!(ok(&gateway, &["follow", &id]).await, safe);
    let shown = ok(&gateway, &["show", &id]).await;
    assert!(shown.ends_with(&format!("\n\n{safe}")), "{shown}");
    for line in ["status    completed", r"thread    t\u{202e}", r#"metadata  {"job":7}"#] {
        assert_has(&shown, line);
    }
    let as_json = ok(&gateway, &["show", &id, "--json"]).await;
    assert!(!as_json.contains(['\x1b', '\u{9b}']));
    assert_eq!(parsed(&as_json)["result"], "hello \x1b[2J\u{9b}there");

    let lines = ok(&gateway, &["follow", &id, "--json"]).await;
    let records: Vec<Value> = lines.lines().map(parsed).collect();
    for skipped in [1, records.len()] {
        let cursor = records[skipped - 1]["cursor"].as_str().unwrap();
        let rest = ok(&gateway, &["follow", &id, "--json", "--after", cursor]).await;
        assert_eq!(rest.lines().map(parsed).collect::<Vec<_>>(), records[skipped..]);
    }

    let from_stdin = with_stdin(&gateway, &["start", "--follow"], "\u{feff}a\nb\r\n".as_bytes());
    assert_eq!(from_stdin.await.1, "a\nb\n");
    let (_, newest, more) = runs(&gateway, &["list", "--limit", "1"]).await;
    assert!(newest.lines().count() == 2 && !newest.contains(&id), "{newest}");
    let cursor = more.trim_end_matches(['\n', ']']).rsplit(' ').next().unwrap();
    assert_has(ok(&gateway, &["list", "--cursor", cursor]).await, &format!("{id}  completed"));
    let of_thread = parsed(&ok(&gateway, &["list", "--thread", "t\u{202e}", "--json"]).await);
    assert_eq!((&of_thread["runs"][0]["runId"], &of_thread["runs"][1]), (&json!(id), &Value::Null));
}

#[tokio::test]
async fn the_inbox_shows_approvals_and_calls_and_each_takes_one_answer() {
    let gateway = Setup::with_builtins().start().await;
    let call = r#"/call shell {"command": "echo ran # \u202e\r\n"}"#;
    for (answer, result) in [
        (&["--allow"][..], "\nran\n"),
        (&["--always"], "\nran\n"),
        (&["--deny", "--reason", "not today"], "not today"),
    ] {
        let id = start(&gateway, &[call]).await;
        let (code, shown, _) = runs(&gateway, &["show", &id, "--wait"]).await;
        assert_eq!(code, 5, "{shown}");
        assert_has(&shown, "asks to allow shell\n  | echo ran # \\u{202e}");
        assert_has(&shown, &format!("jangate runs answer {id} perm-1 --allow"));
        let inbox = ok(&gateway, &["list", "--inbox"]).await;
        assert_eq!(inbox.lines().count(), 2);
        assert_has(inbox, &format!(r"{id}  perm-1     approval  shell  echo ran # \u{{202e}}\r\n"));

        let answer = [&["answer", &id, "perm-1"], answer].concat();
        assert_eq!(ok(&gateway, &answer).await, "");
        let (code, _, again) = runs(&gateway, &answer).await;
        assert!(code == 1 && again.contains("409"), "{again}");
        assert_has(ok(&gateway, &["show", &id, "--wait"]).await, result);
    }
    for (approve, result) in [("all", "\nran\n"), ("none", "ERROR")] {
        assert_has(ok(&gateway, &["start", "--wait", "--approve", approve, call]).await, result);
    }

    let tools = format!("\u{feff}{}\r\n", json!([read_tool("look")]));
    fs::write(gateway.home().join("tools.json"), tools).unwrap();
    let id = start(&gateway, &["--tools", "tools.json", "/call host__look"]).await;
    let mut follower = spawn(&gateway, &["follow", &id]);
    read_until(follower.stderr.as_mut().unwrap(), &format!("answer {id} host-1 --content")).await;
    let answer = ["answer", &id, "host-1", "--error", "--content", "-"];
    assert_eq!(with_stdin(&gateway, &answer, b"no luck\n").await.0, 0);
    assert_eq!(finish(follower).await.1, "ERROR: no luck\n");
}

#[tokio::test]
async fn options_and_steers_reach_the_model_and_the_exit_code_tells_the_outcome() {
    let mut provider = Provider::start().await;
    let setup = Setup::new().provider(&provider).with_admin();
    let gateway = setup.set("profiles.default.client_settings", "true").start().await;
    fs::write(gateway.home().join("schema.json"), r#"{"type": "integer"}"#).unwrap();
    let options = "--output-schema schema.json --temperature 0.5 --system-prompt Count --max-steps 2 \
                   --model p/m --profile default --cwd work --thread t go";
    let id = start(&gateway, &options.split(' ').collect::<Vec<_>>()).await;
    let first = provider.next().await;
    assert_eq!(first.body["temperature"], 0.5);
    assert_has(&first.body["messages"][0], "Count");
    assert_eq!(runs(&gateway, &["show", &id]).await.0, 6);
    assert_has(runs(&gateway, &["start", "--thread", "t", "x"]).await.2, "409");
    let queued = start(&gateway, &["--thread", "t", "--on-busy", "enqueue", "private"]).await;
    ok(&gateway, &["steer", &id, "one", "more"]).await;
    first.say("1");
    let mut next = provider.next().await;
    assert_has(next.conversation(), "one more");
    next.say("2");
    assert!(ok(&gateway, &["show", &id, "--wait"]).await.ends_with("\n\n2\n"));

    provider.next().await.refuse(404, "text/plain", "no model for private");
    let (code, _, why) = runs(&gateway, &["follow", &queued]).await;
    assert!(code == 3 && why.contains("no model for private"), "{code} {why}");

    let stopped = start(&gateway, &["go"]).await;
    next = provider.next().await;
    next.token("So far");
    let mut left = spawn(&gateway, &["follow", &stopped, "--json"]);
    read_until(left.stdout.as_mut().unwrap(), "So far").await;
    process::signal(left.id().unwrap() as i32, Signal::INT);
    soon("the exit", left.wait()).await.unwrap();
    assert_eq!(runs(&gateway, &["show", &stopped]).await.0, 6);
    for _ in 0..2 {
        ok(&gateway, &["cancel", &stopped]).await;
    }
    let (code, text, _) = runs(&gateway, &["follow", &stopped]).await;
    assert_eq!((code, &*text), (4, "So far\n"));

    let bobs =
        gateway.runs_of("bob").await.start(json!({"input": "x", "metadata": {"private": 1}})).await;
    provider.next().await.say("private");
    bobs.result().await;
    let all = gateway.admin(&["runs", "--json"]).await;
    assert!(parsed(&all)["runs"][3]["runId"] == id && !all.contains("private"), "{all}");
    for (filter, run, part) in [
        (["--subject", "bob"], &bobs.id, "completed"),
        (["--status", "failed"], &queued, "failed  unknown_model"),
        (["--limit", "1"], &bobs.id, "bob"),
    ] {
        let table = gateway.admin(&[&["runs"][..], &filter].concat()).await;
        assert!(
            table.lines().count() == 2 && table.contains(run) && table.contains(part),
            "{table}"
        );
    }
    let page = parsed(&gateway.admin(&["runs", "--json", "--limit", "3"]).await);
    let rest = gateway.admin(&["runs", "--cursor", page["nextCursor"].as_str().unwrap()]).await;
    assert!(rest.lines().count() == 2 && rest.contains(&id), "{rest}");
    for (flags, cause) in [
        (["--limit", "0"], "limit"),
        (["--cursor", "x"], "cursor"),
        (["--token", &gateway.token], "403"),
    ] {
        let (code, _, why) = run(gateway.home(), &[&["admin", "runs"][..], &flags].concat()).await;
        assert!(code == 1 && why.contains(cause), "{why}");
    }
}

#[tokio::test]
async fn follow_outlasts_a_crash_and_a_pipe_never_gets_the_reply_that_was_cut() {
    let mut provider = Provider::start().await;
    let mut gateway = Setup::new().restartable().provider(&provider).start().await;
    let id = start(&gateway, &["go"]).await;
    let mut to_pipe = spawn(&gateway, &["follow", &id]);
    let follow = format!("'{}' runs --url {} follow {id}", binary(), gateway.url(""));
    let mut on_terminal =
        piped(isolated("script", gateway.home()).args(["-qec", &follow, "/dev/null"]));
    let mut as_json = spawn(&gateway, &["follow", &id, "--json"]);
    let mut first = provider.next().await;
    first.token("First.");
    first.call(&[("nothing", "{}")]);
    let mut cut = provider.next().await;
    cut.token("Half a");
    read_until(to_pipe.stdout.as_mut().unwrap(), "First.\n").await;
    read_until(on_terminal.stdout.as_mut().unwrap(), "Half a").await;
    let before = read_until(as_json.stdout.as_mut().unwrap(), "Half a").await;

    gateway.crash_and_restart().await;
    provider.next().await.say("Whole.");
    let (code, rest, _) = finish(to_pipe).await;
    assert_eq!((code, &*rest), (0, "Whole.\n"));
    assert_has(read_until(on_terminal.stdout.as_mut().unwrap(), "Whole.").await, "begins again]");
    let records: Vec<Value> = (before + &finish(as_json).await.1).lines().map(parsed).collect();
    assert_eq!(shown_text(&records), "First.Whole.");
}

#[tokio::test]
async fn bad_input_is_named_and_starts_nothing() {
    let mut gateway = Setup::new().restartable().start().await;
    fs::write(gateway.home().join("bad.json"), "{").unwrap();
    let unknown = format!("run_{}", "0".repeat(32));
    for (args, expected, cause) in [
        (&["start"][..], 1, "the message is empty"),
        (&["start", "--tools", "bad.json", "x"], 1, "--tools bad.json: EOF"),
        (&["start", "--output-schema", "absent", "x"], 1, "--output-schema absent"),
        (&["start", "--metadata", "[]", "x"], 2, "--metadata"),
        (&["start", "--profile", "nope", "x"], 1, "nope"),
        (&["start", "--token", "a\nb", "x"], 1, "characters that no token has"),
        (&["show", ".."], 2, "give the id"),
        (&["show", &unknown], 1, "404"),
        (&["follow", &unknown], 1, "404"),
        (&["follow", &unknown, "--token", "wrong"], 1, "401"),
        (&["answer", &unknown, "perm-1"], 2, "--allow"),
        (&["answer", &unknown, "perm-1", "--allow", "--deny"], 2, "cannot be used with"),
        (&["list", "--status", "done"], 2, "completed"),
    ] {
        let (code, stdout, stderr) = runs(&gateway, args).await;
        assert_eq!((code, &*stdout), (expected, ""), "{args:?}: {stderr}");
        assert_has(stderr, cause);
    }
    assert_has(with_stdin(&gateway, &["start"], b"\xff").await.2, "not UTF-8");
    assert_eq!(ok(&gateway, &["list"]).await.lines().count(), 1);

    gateway.stop().await;
    let (code, _, why) = finish(spawn(&gateway, &["follow", &unknown])).await;
    assert!(code == 1 && why.contains("no gateway answers"), "{why}");
}
