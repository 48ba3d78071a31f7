//! Turns: their events, steering and interrupts.

use super::Runtime;
use crate::support::*;

#[tokio::test]
async fn a_turn_streams_its_events_in_order_after_its_response() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({"systemPrompt": "S"})).await;
    peer.send("turn/start", json!({"sessionId": session, "input": "Hi"})).await;
    let turn = peer.next().await["result"]["turnId"].take();
    let mut reply = provider.next().await;
    reply.delta(json!({"role": "assistant", "content": null}));
    reply.delta(json!({"reasoning_content": "Hm"})).token("Hel");
    // The token arrives while the provider's reply is still open.
    let mut frames = peer.until("item/token").await;
    reply.say("lo");
    frames.extend(peer.finish_turn().await);

    let order =
        "step request_provenance reasoning token turn_usage messages_updated done turn/completed";
    assert_eq!((tags(&frames), text(&frames)), (order.into(), "Hello".into()));
    assert!(
        frames
            .iter()
            .all(|it| it["params"]["sessionId"] == session && it["params"]["turnId"] == turn)
    );
    assert_eq!(events(&frames, "step"), [&json!({"type": "step", "index": 1, "max": 0})]);
    let usage = json!({
        "prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9,
        "cached_tokens": null, "cache_write_tokens": null,
    });
    assert_eq!(
        events(&frames, "done"),
        [&json!({"type": "done", "stop_reason": "stop", "usage": usage})]
    );
    let history = json!([{"role": "system", "content": "S"}, {"role": "user", "content": "Hi"}]);
    assert_eq!(events(&frames, "messages_updated")[0]["messages"], history);
    let completed =
        json!({"sessionId": session, "turnId": turn, "stopReason": "completed", "error": null});
    assert_eq!(frames.last().unwrap()["params"], completed);
}

#[tokio::test]
async fn bad_input_is_refused_and_starts_no_turn() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    for input in [
        json!(" \n"),
        json!([]),
        json!([{"type": "text", "text": " "}]),
        json!([{"type": "audio"}]),
        json!([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]),
        json!({"type": "user", "content": [{"type": "text", "text": "hi"}]}),
        json!(vec![image(b"x"); 9]),
    ] {
        let error = peer.err("turn/start", json!({"sessionId": session, "input": input})).await;
        assert_eq!(kind(&error), (-32602, ""), "{input}");
    }
    assert_eq!(peer.err("turn/interrupt", json!({"sessionId": session})).await["code"], -32602);
    assert_eq!(
        peer.err("turn/steer", json!({"sessionId": session, "input": "a"})).await["code"],
        -32602
    );
}

#[tokio::test]
async fn a_steer_during_the_final_answer_adds_a_step() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, "one").await;
    let first = provider.next().await;
    assert_eq!(
        peer.err("turn/steer", json!({"sessionId": session, "input": " "})).await["code"],
        -32602
    );
    assert_eq!(
        peer.ok("turn/steer", json!({"sessionId": session, "input": "two"})).await,
        json!({})
    );
    first.say("1");
    let second = provider.next().await;
    assert_eq!(
        second.conversation(),
        json!([["user", "one"], ["assistant", "1"], ["user", "two"]])
    );
    second.say("2");
    let frames = peer.finish_turn().await;
    assert_eq!((events(&frames, "step").len(), events(&frames, "done").len()), (2, 1));
}
