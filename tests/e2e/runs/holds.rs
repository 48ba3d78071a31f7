//! A run keeps its thread from its start to its end, with or without a process.

use std::path::PathBuf;
use std::{fs, io};

use jsonwebtoken::Algorithm::ES256;

use crate::support::*;

const PARK_AT_ONCE: &str = "runs.park_after = '1ms'";

/// Starts a run on the thread `t`, and returns once it waits with no lease.
async fn parked(gateway: &Gateway, token: &str) -> (Run, Value) {
    let body = json!({"input": "/call host__look", "threadId": "t", "tools": [read_tool("look")]});
    let run = gateway.runs_with(token).start(body).await;
    let request = run.pending().await;
    until_it_says("the run to park", async || gateway.me(token).await["usage"]["leases"] == 0)
        .await;
    (run, request)
}

async fn session(gateway: &Gateway, token: &str) -> Peer {
    let mut client = gateway.try_connect("/v1/rpc", token).await.unwrap();
    client.handshake().await;
    client.session(json!({"threadId": "t"})).await;
    client
}

async fn assert_held(client: &mut Peer) {
    for (method, params) in [
        ("turn/start", json!({"sessionId": "t", "input": "me too"})),
        ("session/history/set", json!({"sessionId": "t", "keep": 0})),
        ("thread/update", json!({"threadId": "t", "title": "new"})),
        ("thread/delete", json!({"threadId": "t"})),
    ] {
        let error = client.err(method, params).await;
        assert_includes(&error, &json!({"code": -32001, "data": {"retryable": true}}));
    }
}

/// The holds of every user in the first storage.
fn holds(gateway: &Gateway) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().map(|it: io::Result<_>| it.unwrap().path())
    };
    let users = entries(gateway.data_dir().join("users/v1"));
    users.flat_map(|user| entries(user.join("state/share/jangate/holds"))).collect()
}

#[tokio::test]
async fn a_parked_run_holds_its_thread_across_a_crash_until_it_is_answered_or_cancelled() {
    let mut gateway = Setup::new().restartable().config(PARK_AT_ONCE).start().await;
    // The thread has no file the first time.
    for is_answered in [true, false] {
        let (run, request) = parked(&gateway, &gateway.token).await;
        gateway.crash_and_restart().await;
        let mut alice = session(&gateway, &gateway.token).await;
        assert_held(&mut alice).await;
        assert_eq!(holds(&gateway).len(), 1);
        let rename =
            gateway.request("PATCH", "/v1/threads/t", &gateway.token, json!({"title": "x"}));
        assert_eq!(rename.await.0, 409);
        if !is_answered {
            assert_eq!(alice.saved("t").await.len(), 6);
        }
        let mut bob = session(&gateway, &gateway.token_for("bob", &[]).await).await;
        assert_eq!(text(&bob.turn(&json!("t"), "mine").await), "mine");

        if is_answered {
            run.respond(&request, "yes").await;
            assert_eq!(run.result().await, "yes");
        } else {
            assert_eq!(run.cancel().await.1["status"], "cancelled");
        }
        // Whoever has seen the run's end finds its thread free.
        assert_eq!(text(&alice.turn(&json!("t"), "free").await), "free");
        assert_eq!(holds(&gateway), [] as [PathBuf; 0]);
        alice.close_normally().await;
    }
}

#[tokio::test]
async fn a_client_that_knows_the_runs_id_does_not_get_past_its_hold() {
    let gateway = Setup::new().config(PARK_AT_ONCE).start().await;
    let (run, _) = parked(&gateway, &gateway.token).await;
    let mut alice = session(&gateway, &gateway.token).await;
    for (method, params) in [
        ("turn/start", json!({"sessionId": "t", "input": "x", "runId": run.id})),
        ("turn/continue", json!({"sessionId": "t", "data": "", "runId": run.id})),
    ] {
        assert_eq!(kind(&alice.err(method, params).await).1, "forbidden");
    }
    let id = &run.id;
    for params in [
        format!(r#"{{"sessionId":"t","input":"x","run\u0049d":"{id}"}}"#),
        format!(r#"{{"sessionId":"t","input":"x","runId":null,"runId":"{id}"}}"#),
        format!(r#"["t","x",null,null,null,null,null,"{id}"]"#),
    ] {
        let frame =
            format!(r#"{{"jsonrpc":"2.0","id":99,"method":"turn/start","params":{params}}}"#);
        alice.send_text(&frame).await;
        assert!(alice.next().await["error"].is_object(), "{params}");
    }
    assert_held(&mut alice).await;
}

#[tokio::test]
async fn deleting_a_held_thread_over_http_or_removing_its_profile_leaves_no_hold() {
    let config = format!("{PARK_AT_ONCE}\n[profiles.default]\n");
    let gateway = Setup::new().with_admin().config(&config).start().await;
    parked(&gateway, &gateway.token).await;
    let deleted = gateway.request("DELETE", "/v1/threads/t", &gateway.token, Value::Null).await;
    assert_eq!((deleted.0, holds(&gateway).len()), (204, 0), "{}", deleted.1);

    parked(&gateway, &gateway.token).await;
    let renamed = config.replace("profiles.default", "profiles.other");
    fs::write(gateway.home().join(Setup::CONFIG_FILE), renamed).unwrap();
    gateway.admin(&["reload"]).await;
    gateway.runs().run(&gateway.runs().ids("").await[0]).cancel().await;
    eventually("the hold to go", || holds(&gateway).is_empty()).await;
}

#[tokio::test]
async fn a_hold_moves_with_its_users_folder_when_two_issuers_are_named_as_one() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let [first, second] = ["first", "second"].map(|name| format!("{}/{name}", issuer.url));
    let table = |name| format!("[[auth.issuers]]\nissuer = '{name}'\naudience = 'a'\n");
    let apart = format!("auth.local = true\n{PARK_AT_ONCE}\n{}{}", table(&first), table(&second));
    let [new, old] =
        [&first, &second].map(|it| key.sign(json!({"iss": it, "aud": "a", "sub": "ada"})));
    let gateway = Setup::new().config(&apart).start().await;
    gateway.runs_with(&new).start(json!({"input": "hi", "threadId": "other"})).await.result().await;
    let (run, request) = parked(&gateway, &old).await;

    let joined = format!("{apart}same_as = '{first}'");
    let gateway = gateway.reconfigured(&joined).await.start().await;
    let mut ada = session(&gateway, &new).await;
    assert_held(&mut ada).await;
    let run = gateway.runs_with(&old).run(&run.id);
    assert_eq!(run.respond(&request, "yes").await.0, 200);
    assert_eq!(run.result().await, "yes");
    assert_eq!(text(&ada.turn(&json!("t"), "free").await), "free");
    assert_eq!((ada.saved("t").await.len(), holds(&gateway).len()), (6, 0));
}
