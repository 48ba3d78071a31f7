//! A client's `settings`, on every front.

use super::chats::{ROUTES, chat, post, said};
use super::saved_options::sent;
use crate::support::*;

const RUNS: &str = "/v1/runs";
const FRONTS: [&str; 3] = [RUNS, ROUTES[0], ROUTES[1]];
const CONFIG: &str = "models.'p/m' = { temperature = 1, top_p = 0.5, max_tokens = 500 }\n\
    models.'p/small'.max_tokens = 50\n\
    profiles.default = { client_settings = true, models = ['p/*'] }\n\
    profiles.closed.model = 'p/m'";

async fn start() -> (Gateway, Provider) {
    let provider = Provider::start().await;
    (Setup::new().config(CONFIG).provider(&provider).start().await, provider)
}

/// A first question to the thread `id`, with `settings` where this route takes them.
fn body(route: &str, id: &str, settings: &Value) -> Value {
    let mut body = chat(id, &[said("user", "one")]);
    match route {
        RUNS => body = json!({"threadId": id, "input": "one", "settings": settings}),
        "/v1/ag-ui" => body["forwardedProps"] = json!({"settings": settings}),
        _ => body["settings"] = settings.clone(),
    }
    body
}

/// A request's temperature, top_p and limit on tokens.
fn sampling(request: &Value) -> Value {
    let limit = request.get("max_tokens").or(request.get("max_completion_tokens"));
    json!([request["temperature"], request["top_p"], limit])
}

async fn asked(client: &mut Peer, provider: &mut Provider, session: &Value) -> Value {
    tokio::join!(client.turn(session, "q"), async { provider.next().await.say("a") }).1
}

#[tokio::test]
async fn each_front_lays_its_settings_over_the_operators() {
    let (gateway, mut provider) = start().await;
    let settings = json!({"temperature": 0.25, "maxTokens": 70, "reasoningEffort": "low"});
    let (mut client, session) = gateway.client_in_session(json!({"settings": settings})).await;
    let mut requests = vec![asked(&mut client, &mut provider, &session).await];
    for route in FRONTS {
        requests.push(sent(&gateway, &mut provider, route, body(route, route, &settings)).await);
    }
    let flags = "chat --temperature .25 --max-tokens 70 --reasoning-effort low hi";
    let flags: Vec<&str> = flags.split(' ').collect();
    let answered = async { provider.next().await.say("a") };
    requests.push(tokio::join!(run(gateway.home(), &flags), answered).1);
    for request in requests {
        assert_eq!(sampling(&request), json!([0.25, 0.5, 70]));
        assert_eq!(request["reasoning_effort"], "low");
    }
}

#[tokio::test]
async fn max_tokens_stays_within_the_limit_of_whichever_model_is_in_use() {
    let (gateway, mut provider) = start().await;
    let options = json!({"settings": {"maxTokens": 9000}});
    let (mut client, session) = gateway.client_in_session(options).await;
    for (model, limit) in [("p/m", 500), ("p/small", 50), ("p/unlimited", 9000)] {
        client.ok("session/model/set", json!({"sessionId": session, "model": model})).await;
        assert_eq!(sampling(&asked(&mut client, &mut provider, &session).await)[2], limit);
    }
}

#[tokio::test]
async fn a_profile_refuses_them_by_name_unless_it_allows_them() {
    let (gateway, _provider) = start().await;
    let settings = json!({"temperature": 0});
    let mut client = gateway.try_connect("/v1/rpc?profile=closed", &gateway.token).await.unwrap();
    client.handshake().await;
    let error = client.err("session/start", json!({"settings": settings})).await;
    assert_eq!(kind(&error).1, "forbidden");
    assert_has(error, "`closed` does not let clients give `settings`");
    for nothing in [json!(null), json!({}), json!({"topP": null})] {
        client.session(json!({"settings": nothing})).await;
    }
    for route in FRONTS {
        let closed = format!("{route}?profile=closed");
        assert_has(post(&gateway, &closed, body(route, "t", &settings)).await, "client_settings");
    }
    let profiles = gateway.read("/v1/me").await["profiles"].take();
    assert_includes(&profiles[0], &json!({"name": "closed", "clientSettings": false}));
    assert_includes(&profiles[1], &json!({"name": "default", "clientSettings": true}));
}

#[tokio::test]
async fn a_bad_setting_is_named_before_any_request() {
    let (gateway, mut provider) = start().await;
    let (mut client, _) = gateway.client_in_session(json!({})).await;
    for (settings, named) in [
        (json!({"seed": 1}), "unknown field `seed`"),
        (json!({"temperature": 3}), "temperature: expected a number from 0 to 2"),
        (json!({"maxTokens": 0}), "maxTokens: expected a whole number"),
        (json!({"reasoningEffort": "huge"}), "reasoningEffort: unknown variant `huge`"),
        (json!([1]), "expected an object"),
    ] {
        let error = client.err("session/start", json!({"settings": settings})).await;
        assert_eq!(kind(&error).0, -32602);
        assert_has(error, named);
        for route in FRONTS {
            let body = body(route, "t", &settings);
            let (status, problem) = gateway.request("POST", route, &gateway.token, body).await;
            assert_eq!(status, 400, "{route}");
            assert_has(problem, named);
        }
    }
    let (code, _, stderr) = run(gateway.home(), &["chat", "--top-p", "nan", "hi"]).await;
    assert_eq!(code, 2);
    assert_has(stderr, "'--top-p <P>': expected a number from 0 to 1");
    let first = sent(&gateway, &mut provider, RUNS, json!({"input": "the first"})).await;
    assert_has(first, "the first");
}

#[tokio::test]
async fn they_stay_with_a_thread_and_its_fork_while_the_profile_allows_them() {
    let (gateway, mut provider) = start().await;
    let (own, operators) = (json!([0.0, 0.5, 500]), json!([1.0, 0.5, 500]));
    sent(&gateway, &mut provider, RUNS, body(RUNS, "t", &json!({"temperature": 0}))).await;
    let saved = gateway.read("/v1/threads/t").await;
    assert_eq!(saved["options"]["settings"], json!({"temperature": 0.0}));

    let mut client = gateway.connect().await;
    client.handshake().await;
    client.ok("session/resume", json!({"sessionId": "t"})).await;
    let fork = client.ok("session/fork", json!({"sessionId": "t"})).await["sessionId"].take();
    for session in [&json!("t"), &fork] {
        assert_eq!(sampling(&asked(&mut client, &mut provider, session).await), own);
    }

    let mut closed = gateway.try_connect("/v1/rpc?profile=closed", &gateway.token).await.unwrap();
    closed.handshake().await;
    assert_has(closed.err("session/resume", json!({"sessionId": "t"})).await, "client_settings");
    let again = |id: Value| json!({"threadId": id, "input": "again"});
    for (route, body, expected) in [
        (RUNS, again(fork.clone()), &own),
        ("/v1/runs?profile=closed", again(fork), &operators),
        (RUNS, body(RUNS, "t", &json!({"topP": 1})), &json!([1.0, 1.0, 500])),
        (RUNS, body(RUNS, "t", &Value::Null), &operators),
        (RUNS, again(json!("t")), &operators),
    ] {
        assert_eq!(&sampling(&sent(&gateway, &mut provider, route, body).await), expected);
    }
}

#[tokio::test]
async fn a_runtime_that_does_not_announce_them_is_never_sent_them() {
    let gateway =
        Setup::new().set("profiles.default.client_settings", "true").puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let error = client.err("session/start", json!({"settings": {"topP": 1}})).await;
    assert_has(error, "a runtime that does not take `settings`");
    client.send("session/start", json!({"settings": {}})).await;
    assert_eq!(child.expect("session/start").await["params"].get("settings"), None);
    assert_eq!(gateway.read("/v1/me").await["profiles"][0]["clientSettings"], false);
}

#[tokio::test]
async fn a_reload_changes_a_models_table() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().with_admin().config(CONFIG).provider(&provider).start().await;
    let config = CONFIG.replace("max_tokens = 500", "max_tokens = 20");
    let file = gateway.home().join(Setup::CONFIG_FILE);
    std::fs::write(file, format!("{config}\n{}", provider.table())).unwrap();
    gateway.admin(&["reload"]).await;
    let body = body(RUNS, "t", &json!({"maxTokens": 70}));
    assert_eq!(sampling(&sent(&gateway, &mut provider, RUNS, body).await)[2], 20);
}
