//! Compaction, against a scripted provider.

use crate::support::*;

const OVERFLOW: &str = "the request exceeds the context size";

fn overflow(request: Exchange) {
    request.refuse(400, "text/plain", OVERFLOW);
}

fn phases(frames: &[Value]) -> Vec<String> {
    events(frames, "compaction")
        .iter()
        .map(|it| format!("{} {}", it["phase"], it["reason"]).replace('"', ""))
        .collect()
}

async fn with_history(peer: &mut Peer, content: impl Fn(usize) -> Value, turns: usize) -> Value {
    let session = peer.session(json!({"tools": [read_tool("t")]})).await;
    for turn in 0..turns {
        let messages = json!([{"role": "user", "content": content(turn)}, {"role": "assistant", "content": "noted"}]);
        peer.ok(
            "session/history/set",
            json!({"sessionId": session, "keep": 2 * turn, "messages": messages}),
        )
        .await;
    }
    session
}

fn fact(number: usize) -> Value {
    json!(format!("fact {number} {}", "x".repeat(400)))
}

#[tokio::test]
async fn an_overflow_is_summarised_in_pieces_that_fit_and_the_thread_keeps_every_message() {
    let runtime = &mut Runtime::ready().await;
    let Runtime { peer, provider, .. } = runtime;
    let session = with_history(peer, fact, 8).await;
    peer.start_turn(&session, "question").await;
    overflow(provider.next().await);
    overflow(provider.next().await);
    assert_has(provider.next().await.say("first half"), "fact 0");
    let second = provider.next().await.say("all of it");
    assert!(second.get("tools").is_none());
    assert_has(second, "first half");
    let retried = provider.next().await;
    let conversation = retried.conversation();
    retried.say("answer");
    assert_has(&conversation[0], "<SYSTEM>A summary of the conversation so far:\\nall of it");
    assert!(
        !conversation.to_string().contains("fact 0") && conversation.to_string().contains("fact 7")
    );
    let frames = peer.finish_turn().await;
    assert_eq!(
        (text(&frames), phases(&frames)),
        (
            "answer".into(),
            vec!["started context_overflow".into(), "finished context_overflow".into()]
        )
    );
    assert_eq!(events(&frames, "turn_usage").len(), 3);

    let (mut later, _process) = runtime.sibling().await;
    assert_eq!(
        later.ok("thread/read", json!({"threadId": session})).await["messages"]
            .as_array()
            .unwrap()
            .len(),
        18
    );
    later.ok("session/resume", json!({"sessionId": session})).await;
    later.start_turn(&session, "next").await;
    assert_has(runtime.provider.next().await.say("ok"), "all of it");
    later.finish_turn().await;

    later.ok("session/history/set", json!({"sessionId": session, "keep": 2})).await;
    later.start_turn(&session, "edited").await;
    assert_eq!(
        runtime.provider.next().await.conversation(),
        json!([["user", fact(0)], ["assistant", "noted"], ["user", "edited"]])
    );
}

#[tokio::test]
async fn a_huge_tool_result_is_summarised_without_parting_it_from_its_call() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = with_history(peer, fact, 0).await;
    peer.start_turn(&session, "look").await;
    provider.next().await.call(&[("host__t", "{}")]);
    answer_call(peer, &"y".repeat(9000)).await;
    overflow(provider.next().await);
    provider.next().await.say("asked to look");
    let request = provider.next().await;
    assert_eq!(
        (&request.conversation()[1][0], &request.conversation()[2][0]),
        (&json!("assistant"), &json!("tool"))
    );
    overflow(request);
    provider.next().await.say("looked");
    assert_eq!(provider.next().await.say("done")["messages"].as_array().unwrap().len(), 2);
    assert_eq!(text(&peer.finish_turn().await), "done");
}

#[tokio::test]
async fn an_input_that_can_never_fit_fails_its_turn_and_costs_no_history() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = with_history(peer, fact, 1).await;
    peer.start_turn(&session, "z".repeat(50_000)).await;
    overflow(provider.next().await);
    provider.next().await.say("a summary");
    overflow(provider.next().await);
    assert_has(peer.finish_turn().await.last().unwrap(), OVERFLOW);
    peer.start_turn(&session, "short").await;
    let conversation = provider.next().await.conversation();
    assert_eq!(
        (&conversation[0][1], &conversation[2][1]),
        (&fact(0), &json!(format!("{}…\n\nshort", "z".repeat(1024))))
    );
    let saved = peer.ok("thread/read", json!({"threadId": session})).await;
    assert_eq!(saved["messages"][2]["content"], "z".repeat(50_000));
}

#[tokio::test]
async fn bytes_or_a_stated_window_start_it_before_any_refusal() {
    for (window, turns, content) in [
        ("", 5, json!([image(&vec![7; 4 << 20])])),
        ("context_window = 2000", 2, json!("w ".repeat(1600))),
    ] {
        let runtime = &mut Runtime::ready().await;
        runtime.configure(&format!("{}{window}", runtime.provider.table()));
        let Runtime { peer, provider, .. } = runtime;
        let session = with_history(peer, |_| content.clone(), turns).await;
        peer.start_turn(&session, "question").await;
        let mut request = provider.next().await;
        while request.body.get("tools").is_none() {
            assert!(request.say("gist").to_string().len() < 5000);
            request = provider.next().await;
        }
        assert_has(&request.say("answer")["messages"][1], "gist");
        assert_eq!(phases(&peer.finish_turn().await), ["started preflight", "finished preflight"]);
    }
}

#[tokio::test]
async fn a_summary_that_was_never_saved_does_not_outlast_an_edit() {
    let runtime = &mut Runtime::ready().await;
    let (mut peer, disk) = runtime.sibling_on_a_disk_that_fills().await;
    let provider = &mut runtime.provider;
    let session = with_history(&mut peer, fact, 4).await;
    disk.limit_files_to(Some(100));
    peer.start_turn(&session, "question").await;
    overflow(provider.next().await);
    provider.next().await.say("gist");
    provider.next().await.say("answer");
    assert_has(peer.finish_turn().await.last().unwrap(), "could not be saved");
    disk.limit_files_to(None);
    peer.ok("session/history/set", json!({"sessionId": session, "keep": 2})).await;
    assert_eq!(
        peer.ok("thread/read", json!({"threadId": session})).await["messages"][0]["content"],
        fact(0)
    );
}

#[tokio::test]
async fn a_summary_reads_all_of_every_message() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure(&format!("{}context_window = 2000", runtime.provider.table()));
    let Runtime { peer, provider, .. } = runtime;
    let long: String = (0..10_000).map(|number| format!("{number} ")).collect();
    let session = with_history(peer, |_| json!(long), 1).await;
    peer.start_turn(&session, "question").await;
    let (mut request, mut read) = (provider.next().await, String::new());
    while request.body.get("tools").is_none() {
        let piece = request.say("gist")["messages"][1]["content"].take();
        read += piece
            .as_str()
            .unwrap()
            .trim_start_matches("Summary of its earlier part: gist\n\n")
            .trim_end_matches("\nNow write the summary.");
        request = provider.next().await;
    }
    assert!(read.contains(&long));
}

#[tokio::test]
async fn a_server_that_reports_reading_far_less_than_it_was_sent_starts_one() {
    for (reported, starts) in [(2048, true), (9000, false), (7, false)] {
        let runtime = &mut Runtime::ready().await;
        let session =
            with_history(&mut runtime.peer, |_| json!("some words ".repeat(400)), 10).await;
        runtime.peer.start_turn(&session, "question").await;
        let mut reply = runtime.provider.next().await;
        let last = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": reported}});
        reply.token("answer").chunk(last).raw("data: [DONE]\n\n");
        assert_eq!(events(&runtime.peer.finish_turn().await, "notice").len(), usize::from(starts));

        let (mut later, _process) = runtime.sibling().await;
        later.ok("session/resume", json!({"sessionId": session})).await;
        later.start_turn(&session, "next").await;
        assert_eq!(runtime.provider.next().await.body.get("tools").is_none(), starts, "{reported}");
    }
}

#[tokio::test]
async fn the_step_limit_bounds_a_turns_summaries_and_the_next_turn_goes_on_from_there() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure(&format!(
        "{}context_window = 1000\n[jangate]\nmax_steps = 4",
        runtime.provider.table()
    ));
    let Runtime { peer, provider, .. } = runtime;
    let session = with_history(peer, fact, 24).await;
    for (input, ending) in [
        ("question".into(), "send again"),
        ("again".into(), "completed"),
        ("x".repeat(9000), "context size"),
        ("next".into(), "completed"),
    ] {
        peer.start_turn(&session, input).await;
        let answering = async {
            loop {
                let request = provider.next().await;
                if request.body.to_string().len() > 3000 {
                    overflow(request)
                } else {
                    drop(request.say("gist"))
                }
            }
        };
        let frames = tokio::select! {
            frames = peer.finish_turn() => frames,
            () = answering => unreachable!(),
        };
        assert_has(frames.last().unwrap(), ending);
        assert!(events(&frames, "turn_usage").len() <= 5);
    }
}
