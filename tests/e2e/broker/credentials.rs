//! A credential works for one child, and only while that child works for a user.

use std::fs;

use super::common::*;
use crate::runs::common::until_no_lease;
use crate::support::*;

const CHAT: Api = Api::ChatCompletions;

#[tokio::test]
async fn it_works_from_a_leases_start_to_its_end_and_each_childs_is_charged_to_its_own_user() {
    let mut provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    until_it_says("a spare", async || gateway.get(gateway.url("/readyz")).await.0 == 200).await;
    let spare = Caller::of(&gateway, process::children(gateway.pid)[0], "chat");
    spare.ask(CHAT, false).refused(401, "credential").await;

    let (alice, mut socket) = Caller::leased(&gateway, &gateway.token).await;
    assert_eq!((alice.child, &alice.credential), (spare.child, &spare.credential));
    let bobs_token = gateway.token_for("bob", &[]).await;
    let (bob, _lease) = Caller::leased(&gateway, &bobs_token).await;
    assert_ne!(alice.credential, bob.credential);
    for caller in [&spare, &bob, &bob] {
        caller.spend(&mut provider, CHAT, CENT).await;
    }
    assert_charged(&gateway, &gateway.token, CENT.charge()).await;
    assert_charged(&gateway, &bobs_token, CENT.charge().times(2)).await;

    // The end of the lease also ends a request that it has open.
    let mut asked = alice.ask(CHAT, true);
    let call = asked.arrival(&mut provider).await;
    socket.close_normally().await;
    until_no_lease(&gateway).await;
    call.abandoned().await;
    alice.ask(CHAT, false).refused(401, "credential").await;
    bob.spend(&mut provider, CHAT, CENT).await;
}

#[tokio::test]
async fn a_kept_childs_works_during_each_run_and_not_between_them() {
    let mut provider = Provider::start().await;
    let gateway = brokering(provider.address, "").config("keep_warm = '5m'").start().await;
    let mut children = Vec::new();
    for nth in [1, 2] {
        let run = gateway.runs().start(json!({"input": "hi"})).await;
        let turn = provider.next().await;
        let caller = Caller::of(&gateway, gateway.child(nth).await, "chat");
        let asked = caller.ask(CHAT, true);
        provider.next().await.say("by hand");
        assert_has(asked.outcome().await.1, "by hand");
        turn.say("done");
        run.result().await;
        until_no_lease(&gateway).await;
        assert!(process::is_running(caller.child));
        caller.ask(CHAT, false).refused(401, "credential").await;
        children.push(caller.child);
    }
    assert_eq!(children[0], children[1]);

    gateway.read("/v1/threads").await;
    let reader = Caller::of(&gateway, gateway.child(3).await, "chat");
    reader.ask(CHAT, false).refused(401, "credential").await;
}

#[tokio::test]
async fn it_opens_only_the_providers_of_its_own_profile() {
    let mut provider = RawProvider::start().await;
    let setup = brokering(provider.address, "").config("[profiles.narrow]\nmodel = 'claude/m'");
    let gateway = setup.start().await;
    let _lease = gateway.try_connect("/v1/rpc?profile=narrow", &gateway.token).await.unwrap();
    let narrow = Caller::of(&gateway, gateway.child(1).await, "claude");
    narrow.ask(CHAT, false).refused(404, "not_found").await;
    narrow.spend(&mut provider, Api::Messages, CENT).await;
}

#[tokio::test]
async fn it_is_taken_wherever_a_client_puts_a_key_and_goes_no_further() {
    let mut provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    let (path, body) = question(CHAT, "m", false, "hello");
    let post =
        |query: &str| caller.client.post(caller.url(CHAT, &path) + query).body(body.to_string());
    let ways = |key: &str| {
        let headers = ["x-api-key", "x-goog-api-key", "api-key"].map(|it| post("").header(it, key));
        headers.into_iter().chain([post("").bearer_auth(key), post(&format!("?key={key}"))])
    };
    for request in ways(&caller.credential) {
        let serve = async |call: Call| {
            let seen = format!("{} {:?}", call.line, call.headers);
            assert!(!seen.contains(&caller.credential), "{seen}");
            assert_eq!(call.headers["authorization"], format!("Bearer {KEY}"));
            call.reply(200, "{}").await;
        };
        assert_eq!(Asked::new(request).served(&mut provider, serve).await.0, 200);
    }
    let wrong = ["", KEY, &gateway.token, &caller.credential[1..]];
    for request in wrong.into_iter().flat_map(ways).chain([post("")]) {
        Asked::new(request).refused(401, "credential").await;
    }
    assert!(provider.is_idle());
}

#[tokio::test]
async fn a_reloaded_key_reaches_a_running_lease_unless_it_is_for_another_address() {
    let (mut provider, elsewhere) = (RawProvider::start().await, RawProvider::start().await);
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    for (address, key) in [(provider.address, "sk-rotated"), (elsewhere.address, "sk-elsewhere")] {
        let config = tables(&format!("http://{address}"), "").replace(KEY, key);
        fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
        gateway.admin(&["reload"]).await;
        let is_moved = address != provider.address;
        let serve = async |call: Call| {
            let sent = call.headers["x-api-key"].to_str().unwrap().to_owned();
            assert_eq!(sent == key, !is_moved, "{sent}");
            call.reply(401, json!({"error": {"message": sent}})).await;
        };
        assert_has(
            caller.ask(Api::Messages, false).served(&mut provider, serve).await.1,
            "[secret]",
        );
    }
}
