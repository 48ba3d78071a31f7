//! `agent run`'s thread and sandbox flags.

use std::fs;
use std::path::Path;

use crate::support::*;

async fn result(home: &Path, flags: &[&str], task: &str) -> (Value, String) {
    let args = [&["agent", "run", "--output-format", "json"], flags, &[task]].concat();
    let (_, stdout, stderr) = run(home, &args).await;
    (serde_json::from_str(&stdout).unwrap(), stderr)
}

#[tokio::test]
async fn a_run_continues_resumes_or_forks_a_thread() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure("");
    let home = runtime.home.path();
    fs::create_dir(home.join("other")).unwrap();
    let first = result(home, &[], "one").await.0["session_id"].take();
    let elsewhere = result(home, &["--project", "other"], "apart").await.0["session_id"].take();
    let resume = format!("--resume={}", first.as_str().unwrap());
    for flag in ["-c", "--resume", &resume] {
        assert_eq!(result(home, &[flag], "more").await.0["session_id"], first);
    }
    let fork = result(home, &[&resume, "--fork-session"], "branch").await.0["session_id"].take();
    assert_has(
        &result(home, &["--resume=nothing"], "new").await.0["error"],
        "starts with `nothing`",
    );
    let jans = ["cli", "agent", "run", "--output-format", "json", "--resume=nothing", "new"];
    let (_, fresh, notice) = run(home, &jans).await;
    assert_has(notice, "starting a new thread");
    let fresh: Value = serde_json::from_str(&fresh).unwrap();

    let threads = runtime.peer.ok("thread/list", json!({})).await["threads"].take();
    let row = |it: &Value| json!([it["threadId"].as_str().unwrap()[..8], it["title"], it["turns"]]);
    let rows: Vec<Value> = threads.as_array().unwrap().iter().map(row).collect();
    assert_eq!(
        json!(rows),
        json!([
            [fresh["session_id"], "new", 1],
            [fork, "one", 1],
            [first, "one", 4],
            [elsewhere, "apart", 1]
        ])
    );
    assert_eq!(run(home, &["agent", "run", "--fork-session", "x"]).await.0, 2);

    fs::write(home.join("other/here.txt"), "in the other project").unwrap();
    let resume = format!("--resume={}", elsewhere.as_str().unwrap());
    let read = result(home, &[&resume], r#"/call read {"path": "here.txt"}"#).await.0;
    assert_has(&read["result"], "in the other project");
    let file = home.join(format!(
        ".local/share/jangate/threads/{}.jsonl",
        threads[3]["threadId"].as_str().unwrap()
    ));
    fs::write(&file, fs::read_to_string(&file).unwrap().replacen("body", "#", 1)).unwrap();
    for flags in [&[&*resume][..], &["--project", "other", "-c"]] {
        assert_has(&result(home, flags, "more").await.0["error"], "is damaged");
    }
}

#[tokio::test]
async fn the_sandbox_follows_flags_over_config_and_only_safe_or_an_escape_prompts() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    fs::create_dir(home.join("p")).unwrap();
    fs::write(home.join("outside"), "far away").unwrap();
    let cat = r#"/call shell {"command": "cat ../outside"}"#;
    for (config, flags, task, expected) in [
        ("", &[][..], cat, "Permission denied"),
        ("sandbox = false", &[], cat, "far away"),
        ("", &["--sandbox"], cat, "Permission denied"),
        ("sandbox = true", &[], cat, "Permission denied"),
        ("sandbox = true", &["--no-sandbox"], cat, "far away"),
        ("", &["--safe"], cat, "the user denied"),
        ("", &["--no-sandbox"], r#"/call read {"path": "../outside"}"#, "the user denied"),
    ] {
        configure(home, config);
        assert_has(
            &result(home, &[&["--project", "p"], flags].concat(), task).await.0["result"],
            expected,
        );
    }
    assert_has(run(home, &["cli", "agent", "run", "--project", "p", cat]).await.1, "far away");
    // The home folder cannot be confined, so there the shell asks.
    let (unconfined, warning) = result(home, &[], cat).await;
    assert_has(&unconfined["result"], "the user denied");
    assert_has(warning, "--no-sandbox");
    assert_has(
        &result(home, &["--sandbox"], cat).await.0["error"],
        "cannot hold this runtime's config",
    );
}

#[tokio::test]
async fn a_signal_saves_the_turn_with_its_calls() {
    use rustix::process::Signal;
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let runtime = &mut Runtime::on_pipes("run", &["--no-sandbox", "Go"], |_| {}).await;
        runtime.provider.next().await.call(&[("write", r#"{"path":"x","content":"y"}"#)]);
        let _held = runtime.provider.next().await;
        let mut run = runtime.process.take().unwrap();
        process::signal(run.id().unwrap() as i32, signal);
        assert_eq!(soon("the exit", run.wait()).await.unwrap().code(), Some(code));
        let (mut peer, _process) = runtime.sibling().await;
        let id = peer.ok("thread/list", json!({})).await["threads"][0]["threadId"].take();
        let saved = peer.ok("thread/read", json!({"threadId": id})).await;
        assert_includes(
            &saved["messages"][2],
            &json!({"status": "ok", "stop_reason": "interrupted"}),
        );
    }
}

#[tokio::test]
async fn a_thread_in_a_home_that_was_moved_resumes_in_the_new_place() {
    let root = tempfile::tempdir().unwrap();
    let (old, new) = (root.path().join("old"), root.path().join("new"));
    fs::create_dir_all(old.join("p")).unwrap();
    let id = result(&old, &["--project", "p"], "one").await.0["session_id"].take();
    fs::rename(&old, &new).unwrap();
    let resume = format!("--resume={}", id.as_str().unwrap());
    result(&new, &[&resume], r#"/call write {"path": "x", "content": "y"}"#).await;
    assert!(new.join("p/x").exists());
}

#[tokio::test]
async fn only_jans_spelling_knows_jans_hidden_flags() {
    let home = tempfile::tempdir().unwrap();
    for flag in ["--worktree", "--allow-escalation", "--max-budget-usd=1"] {
        let (code, _, stderr) = run(home.path(), &["cli", "agent", "run", flag, "hi"]).await;
        assert_eq!(code, 2);
        assert_has(stderr, &format!("{} is not supported", flag.trim_end_matches("=1")));
    }
    let (code, stdout, _) = run(home.path(), &["cli", "agent", "run", "--no-worktree", "hi"]).await;
    assert_eq!((code, stdout.trim()), (0, "hi"));
    for flag in ["--no-worktree", "--worktree"] {
        let (code, _, stderr) = run(home.path(), &["agent", "run", flag, "hi"]).await;
        assert_eq!(code, 2);
        assert_has(stderr, "unexpected argument");
    }
}
