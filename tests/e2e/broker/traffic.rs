//! `max_concurrent`, and the quick refusal of a provider that keeps failing.

use super::common::*;
use crate::support::*;

const CHAT: Api = Api::ChatCompletions;

/// Alice and bob, each with a child.
struct Two {
    provider: RawProvider,
    gateway: Gateway,
    alice: Caller,
    bob: Caller,
    _leases: [Peer; 2],
}

async fn two(more: &str) -> Two {
    let provider = RawProvider::start().await;
    let setup = brokering(provider.address, more).set("profiles.default.models", "*");
    let gateway = setup.start().await;
    let (alice, first) = Caller::leased(&gateway, &gateway.token).await;
    let (bob, second) = Caller::leased(&gateway, &gateway.token_for("bob", &[]).await).await;
    Two { provider, gateway, alice, bob, _leases: [first, second] }
}

async fn answer(provider: &mut RawProvider, asked: Asked, status: u16) {
    let serve = async |call: Call| call.reply(status, "{}").await;
    assert_eq!(asked.served(provider, serve).await.0, status);
}

#[tokio::test]
async fn a_free_place_goes_to_the_user_who_holds_the_fewest_and_then_in_order() {
    let Two { mut provider, gateway, alice, bob, _leases } = two("max_concurrent = 2").await;
    let (mut open, mut asked) = (Vec::new(), Vec::new());
    for name in ["a1", "a2"] {
        asked.push(alice.ask_for(CHAT, "m", true, name));
        open.push(provider.next().await);
    }
    // A stream keeps its place until its end.
    for call in &mut open {
        call.begin_stream().await;
    }
    let waiting = [(&alice, "a3"), (&alice, "gone"), (&alice, "a4"), (&bob, "b1"), (&bob, "b2")];
    for (length, (caller, name)) in (1..).zip(waiting) {
        asked.push(caller.ask_for(CHAT, "m", true, name));
        until_metric(&gateway, "provider_queue", &[("provider", "chat")], length).await;
    }
    drop(asked.remove(3));
    until_metric(&gateway, "provider_queue", &[], 4).await;
    assert_eq!(metric(&gateway, "provider_requests", &[("provider", "chat")]).await, 2.0);
    bob.spend(&mut provider, Api::Messages, CENT).await;

    let mut order = Vec::new();
    for _ in 0..4 {
        assert!(provider.is_idle());
        open.remove(0).end().await;
        let mut call = provider.next().await;
        order.push(call.json()["messages"][0]["content"].take());
        call.begin_stream().await;
        open.push(call);
    }
    assert_eq!(order, ["b1", "a3", "b2", "a4"]);
}

#[tokio::test]
async fn a_request_that_waits_too_long_is_told_to_come_back_and_costs_nothing() {
    let Two { mut provider, gateway, alice, bob, _leases } =
        two("max_concurrent = 1\nqueue_timeout = '200ms'").await;
    let mut holding = bob.ask(CHAT, true);
    let call = holding.arrival(&mut provider).await;
    let refusal = alice.ask(CHAT, true).refused(503, "busy").await;
    assert!(refusal.headers().contains_key("retry-after"));
    assert_charged(&gateway, &gateway.token, Charge::default()).await;

    drop(holding);
    call.abandoned().await;
    alice.spend(&mut provider, CHAT, CENT).await;
}

#[tokio::test]
async fn one_child_has_at_most_64_requests_at_once() {
    let Two { mut provider, gateway, alice, bob, _leases } = two("").await;
    let mut open = Vec::new();
    for _ in 0..64 {
        open.push((alice.ask(CHAT, true), provider.next().await));
    }
    alice.ask(CHAT, true).refused(503, "busy").await;
    bob.spend(&mut provider, CHAT, CENT).await;
    open.pop();
    until_metric(&gateway, "provider_requests", &[], 63).await;
    alice.spend(&mut provider, CHAT, CENT).await;
}

#[tokio::test]
async fn a_model_that_fails_in_a_row_is_refused_to_everyone_without_being_asked() {
    let Two { mut provider, gateway, alice, bob, _leases } =
        two("max_failures = 3\ncooldown = '1h'").await;
    for status in [503, 502, 200, 529, 504, 200, 400, 429, 401, 404, 503, 529, 502] {
        answer(&mut provider, alice.ask(CHAT, false), status).await;
    }

    for caller in [&alice, &bob] {
        let refusal = caller.ask(CHAT, false).refused(503, "failing").await;
        let wait: u32 = refusal.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!((3500..=3601).contains(&wait), "{wait}");
        assert_eq!(refusal.headers()["x-should-retry"], "false");
    }
    assert!(provider.is_idle());
    until_metric(&gateway, "provider_failing", &[("provider", "chat")], 1).await;
    answer(&mut provider, bob.ask_for(CHAT, "another", false, "hello"), 200).await;
    answer(&mut provider, bob.ask(Api::Messages, false), 200).await;
}

#[tokio::test]
async fn after_the_cooldown_one_request_is_a_trial_until_one_succeeds() {
    let Two { mut provider, gateway, alice, bob, _leases } =
        two("max_failures = 2\ncooldown = '1s'").await;
    for _ in 0..2 {
        answer(&mut provider, alice.ask(CHAT, false), 503).await;
    }
    // A trial that is abandoned must not leave the provider shut for good.
    for status in [Some(503), None, Some(200)] {
        let until_admitted = async {
            loop {
                let mut asked = alice.ask(CHAT, false);
                tokio::select! {
                    call = provider.next() => break (asked, call),
                    refusal = asked.try_head() => assert_eq!(refusal.unwrap().headers()["jangate-error"], "failing"),
                }
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        let (asked, trial) = soon("a trial", until_admitted).await;
        bob.ask(CHAT, false).refused(503, "failing").await;
        if let Some(status) = status {
            trial.reply(status, "{}").await;
            assert_eq!(asked.outcome().await.0, status);
        }
    }
    until_metric(&gateway, "provider_failing", &[], 0).await;
    let mut together = [alice.ask(CHAT, false), bob.ask(CHAT, false)];
    let _first = provider.next().await;
    together[1].arrival(&mut provider).await;
}

#[tokio::test]
async fn one_users_status_500s_and_dropped_connections_shut_out_nobody_else() {
    let Two { mut provider, alice, bob, gateway: _gateway, _leases } =
        two("max_failures = 3\ncooldown = '1h'").await;
    for _ in 0..2 {
        answer(&mut provider, alice.ask(CHAT, false), 500).await;
    }
    let mut asked = alice.ask(CHAT, false);
    drop(asked.arrival(&mut provider).await);
    asked.refused(502, "unreachable").await;
    alice.ask(CHAT, false).refused(503, "failing").await;
    answer(&mut provider, bob.ask(CHAT, false), 200).await;
}
