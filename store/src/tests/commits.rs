//! What a claimer stores, and what can be read of it.

use std::fs;
use std::sync::Arc;

use jangate_protocol::event::Usage;
use jangate_protocol::runs::{RunFailure, RunStatus};

use super::fixtures::*;
use super::store;
use crate::FILE_NAME;
use crate::runs::*;

const STORED: Committed = Committed::Stored { is_over_cap: false };

#[tokio::test]
async fn a_claim_gets_the_input_at_first_and_the_setup_once_the_run_has_begun() {
    let store = store().await;
    store.admit(queued("a")).await;
    let first = store.claim("a").await;
    assert_eq!((first.head.fence, first.head.status), (1, RunStatus::Running));
    assert_eq!(
        (first.input.as_deref(), first.setup, first.can_continue),
        (Some("input"), None, false)
    );
    assert!(store.claim_run("a", "other").await.unwrap().is_none());

    let (piece, checkpoint) = (piece(1 << 32, (1 << 32) + 1, "a\nb\n"), Some((1, "one".into())));
    let hand_on = commit("a", 1, Next::HandOn { is_crash: true });
    store.keep(Commit { begun: begun(), piece, checkpoint, ..hand_on }).await;
    let second = store.claim("a").await;
    assert_eq!((second.head.fence, second.head.journal_end, second.crashes), (2, (1 << 32) + 1, 1));
    assert_eq!(
        (second.input, second.setup.as_deref(), second.can_continue),
        (None, Some("setup"), true)
    );
    assert_eq!(store.run_history("a").await.unwrap().as_deref(), Some("history"));

    assert_eq!(store.send(commit("a", 1, end())).await, Committed::Fenced);
    assert_eq!(store.send(commit("unknown", 0, end())).await, Committed::Fenced);
    store
        .keep(Commit { made_progress: true, ..commit("a", 2, Next::HandOn { is_crash: false }) })
        .await;
    assert_eq!(store.claim("a").await.crashes, 0);
}

#[tokio::test]
async fn a_commit_that_is_sent_again_is_stored_once() {
    let store = store().await;
    let hand_on = Next::HandOn { is_crash: true };
    for (id, next) in
        [("on", Next::GoOn), ("sleep", sleep(0)), ("hand", hand_on), ("end", end_with("", 0))]
    {
        store.admit(at_once(id)).await;
        let (piece, checkpoint) = (piece(1, 1, "a\n"), Some((1, "one".into())));
        let whole = Commit {
            begun: begun(),
            piece,
            checkpoint,
            asked: asked(&["r"]),
            ..commit(id, 0, next)
        };
        let whole = Arc::new(whole);
        assert_eq!(store.commit_run(whole.clone()).await.unwrap(), STORED);
        store.tell(id, answer(&["r"])).await;
        assert_eq!(store.commit_run(whole).await.unwrap(), STORED, "{id}");
        assert_eq!(store.journal(id, 0, 100).await.unwrap().unwrap().pieces.len(), 1);
        assert!(store.pending(id).await.is_empty());
        assert_eq!(store.send(commit(id, 0, Next::GoOn)).await == STORED, id == "on");
    }
    assert_eq!(store.checkpoints("on", 0, 100).await.unwrap(), ["one"]);
    assert_eq!(store.claim("sleep").await.crashes, 0);
    store.audit().await;

    store.admit(at_once("crash")).await;
    for _ in 0..2 {
        store.keep(commit("crash", 0, Next::HandOn { is_crash: true })).await;
    }
    assert_eq!(store.claim("crash").await.crashes, 1);
}

#[tokio::test]
async fn a_withdrawn_request_cannot_be_answered_or_asked_again() {
    let store = store().await;
    store.begin(queued("a"), &["x", "y"], Next::GoOn).await;
    let withdrawn = vec!["x".into(), "z".into()];
    store.keep(Commit { asked: asked(&["z"]), withdrawn, ..commit("a", 0, Next::GoOn) }).await;
    store.keep(Commit { asked: asked(&["x", "z", "w"]), ..commit("a", 0, Next::GoOn) }).await;
    assert_eq!(store.pending("a").await, ["y", "w"]);
    assert_eq!(store.tell("a", answer(&["z"])).await, Commanded::NotOpen("z".into()));
}

#[tokio::test]
async fn a_command_that_the_claimer_has_not_seen_keeps_the_run_from_ending_or_sleeping() {
    let store = store().await;
    store.begin(queued("a"), &[], Next::GoOn).await;
    store.tell("a", CommandEffect::Steer).await;
    let early = Commit { piece: piece(1, 1, "a\n"), ..commit("a", 0, end_with("", 0)) };
    assert_eq!(store.send(early).await, Committed::HasNewCommands);
    assert!(store.journal("a", 0, 100).await.unwrap().unwrap().pieces.is_empty());
    store.keep(commit("a", 0, sleep(0))).await;
    store.keep(commit("a", store.claim("a").await.head.fence, end_with("", 1))).await;
}

#[tokio::test]
async fn the_end_keeps_the_outcome_and_the_journal_and_nothing_else() {
    let store = store().await;
    store.begin(queued("a"), &["r"], Next::GoOn).await;
    store.tell("a", CommandEffect::Steer).await;
    store.advance(HOUR);
    let error = Some(RunFailure { kind: "error".into(), message: "why".into() });
    let output = Some(serde_json::from_str("null").unwrap());
    let ending =
        Ending { status: RunStatus::Failed, result: "text".into(), output, error: error.clone() };
    let usage = Usage { total_tokens: Some(7), cost: Some(0.25.into()), ..Usage::default() };
    let last = commit("a", 0, Next::End { ending, seen_command: 1 });
    store
        .keep(Commit {
            usage,
            piece: piece(1, 1, "a\n"),
            checkpoint: Some((1, "x".into())),
            ..last
        })
        .await;

    let run = store.shown("a").await;
    assert_eq!(
        (run.status, run.result.as_deref(), run.error),
        (RunStatus::Failed, Some("text"), error)
    );
    assert_eq!((run.output.unwrap().get(), run.usage, run.cost), ("null", usage, Some(0.25)));
    assert!(run.pending.is_empty() && run.updated_at >= run.created_at + 3_600_000);
    let page = store.journal("a", 0, 100).await.unwrap().unwrap();
    assert!(page.has_ended && page.pieces.len() == 1);
    assert!(store.checkpoints("a", 0, 100).await.unwrap().is_empty());
    assert!(store.commands("a", 0).await.unwrap().is_empty());
    assert_eq!(store.run_history("a").await.unwrap(), None);
    store.audit().await;
}

#[tokio::test]
async fn journals_and_checkpoints_are_read_in_pages_from_any_place() {
    let store = store().await;
    store.begin(queued("a"), &[], Next::GoOn).await;
    for n in 1..=3 {
        let (piece, checkpoint) =
            (piece(10 * n, 10 * n + 1, "a\nb\n"), Some((n, format!("cp-{n}").into())));
        store.keep(Commit { piece, checkpoint, ..commit("a", 0, Next::GoOn) }).await;
    }
    for (after, max_bytes, firsts) in [
        (0, 100, &[10, 20, 30][..]),
        (20, 100, &[20, 30]),
        (21, 100, &[30]),
        (0, 5, &[10, 20]),
        (0, 0, &[10]),
        (u64::MAX, 9, &[]),
    ] {
        let page = store.journal("a", after, max_bytes).await.unwrap().unwrap();
        assert_eq!(page.pieces.iter().map(|it| it.first).collect::<Vec<_>>(), firsts);
        assert!(!page.has_ended);
    }
    assert!(store.journal("unknown", 0, 100).await.unwrap().is_none());
    assert_eq!(store.checkpoints("a", 1, 100).await.unwrap(), ["cp-2", "cp-3"]);
    assert_eq!(store.checkpoints("a", 0, 5).await.unwrap(), ["cp-1", "cp-2"]);
    let overlapping = Commit { piece: piece(31, 32, "b\nc\n"), ..commit("a", 0, Next::GoOn) };
    assert!(store.commit_run(Arc::new(overlapping)).await.is_err());
}

#[tokio::test]
async fn a_commit_over_the_cap_is_stored_and_deletes_other_ended_runs_first() {
    let store = store().await;
    let large = "x".repeat(10_000);
    store.begin(queued("old"), &[], end_with(&large, 0)).await;
    store.begin(queued("a"), &[], Next::GoOn).await;
    let caps = Caps { bytes: 15_000, ..NO_CAPS };
    store.keep(Commit { caps, piece: piece(1, 1, &large), ..commit("a", 0, Next::GoOn) }).await;
    assert_eq!(store.all_ids().await, ["a"]);
    let last = Commit { caps, ..commit("a", 0, end_with(&large, 0)) };
    assert_eq!(store.send(last).await, Committed::Stored { is_over_cap: true });
    assert_eq!(store.shown("a").await.result, Some(large));
}

#[tokio::test]
async fn a_commit_does_not_write_large_texts_again() {
    let store = super::sqlite().await;
    store.admit(at_once("a")).await;
    let begun =
        Some(Begun { thread_id: None, setup: "x".repeat(1 << 20), history: "x".repeat(1 << 20) });
    store.keep(Commit { begun, ..commit("a", 0, Next::GoOn) }).await;
    store.empty_log().await.unwrap();
    store.keep(Commit { piece: piece(1, 1, "a\n"), ..commit("a", 0, Next::GoOn) }).await;
    let log = fs::metadata(store.folder.path().join(format!("{FILE_NAME}-wal"))).unwrap();
    assert!((1..=6).contains(&(log.len() / 4096)), "{}", log.len());
}

#[tokio::test]
async fn large_texts_are_stored_in_parts_and_read_whole() {
    let (store, large) = (store().await, "aé€".repeat(100_000));
    store.begin(queued("a"), &[], Next::GoOn).await;
    let begun = begun().map(|begun| Begun { history: large.clone(), ..begun });
    let checkpoint = Some((1, large.clone().into()));
    store.keep(Commit { begun, checkpoint, ..commit("a", 0, Next::GoOn) }).await;
    let parts = store.checkpoints("a", 0, usize::MAX).await.unwrap();
    assert!(parts.len() > 1 && parts.concat() == large);
    assert!(store.run_history("a").await.unwrap() == Some(large));
}
