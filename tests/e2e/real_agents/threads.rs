//! What lasts from one turn to the next.

use super::stage::{Agent, Stage};
use crate::support::*;

/// The bridge's one child, which ends with the agent.
fn sandbox_of(bridge: i32) -> i32 {
    let [sandbox] = process::children(bridge)[..] else { panic!("not one sandbox") };
    sandbox
}

pub async fn a_cancel_ends_the_request_and_the_session_goes_on(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let mut alice = stage.alice().await;
    alice.peer.start_turn(&alice.session, "Tell a long story.").await;
    let mut request = stage.provider.next().await;
    request.token("Once upon a time, in a land far away, there was a gateway.\n\n");
    alice.peer.event("token").await;
    let bridge = stage.gateway.child(1).await;
    let sandbox = sandbox_of(bridge);

    alice.peer.ok("turn/interrupt", json!({"sessionId": alice.session})).await;
    assert_eq!(
        alice.peer.finish_turn().await.last().unwrap()["params"]["stopReason"],
        "interrupted"
    );
    request.abandoned().await;
    let next = stage.turn(&mut alice, "A short one, then.", &[]).await;
    assert_eq!(text(&next.frames), Stage::ANSWER);
    assert_eq!(sandbox_of(bridge), sandbox);
}

pub async fn the_agents_own_session_outlives_a_restart(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let thread = json!({"threadId": "ships"});
    let mut alice = stage.user("alice", thread.clone()).await;
    stage.turn(&mut alice, "My ship is the Marigold.", &[]).await;
    drop(alice);
    stage.gateway.stop().await;
    stage.gateway.start_again().await;

    let mut alice = stage.user("alice", thread).await;
    let turn = stage.turn(&mut alice, "What is it called?", &[]).await;
    let request = turn.last_request().to_string();
    assert_has(&request, "My ship is the Marigold.");
    assert_has(&request, Stage::ANSWER);
    assert!(!request.contains("<earlier>"), "the bridge had to retell the thread");
    assert_eq!(text(&turn.frames), Stage::ANSWER);
    assert_eq!(alice.peer.saved("ships").await.len(), 4);
}

pub async fn the_next_lease_has_the_warm_agent(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let thread = json!({"threadId": "ships"});
    let mut alice = stage.user("alice", thread.clone()).await;
    stage.turn(&mut alice, "My ship is the Marigold.", &[]).await;
    let bridge = stage.gateway.child(1).await;
    let sandbox = sandbox_of(bridge);
    alice.peer.close_normally().await;
    stage.gateway.logged(1, "lease ended").await;

    let mut alice = stage.user("alice", thread).await;
    let turn = stage.turn(&mut alice, "What is it called?", &[]).await;
    assert_has(turn.last_request(), "My ship is the Marigold.");
    assert_eq!(stage.gateway.child(2).await, bridge);
    assert_eq!(sandbox_of(bridge), sandbox);
}
