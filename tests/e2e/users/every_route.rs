//! Every route and method, with no token, a bad one, and another user's: their own, or a back end's.

use crate::support::*;

const PUBLIC: [&str; 3] = ["/healthz", "/readyz", "/v1/schema/rpc"];
const ADMIN: [(&str, &str); 11] = [
    ("GET", "leases"),
    ("DELETE", "leases/{id}"),
    ("GET", "tool-hosts"),
    ("GET", "keys"),
    ("POST", "keys"),
    ("DELETE", "keys/{id}"),
    ("GET", "pool"),
    ("GET", "usage"),
    ("GET", "revocations"),
    ("POST", "revocations"),
    ("DELETE", "revocations"),
];

async fn document(gateway: &Gateway, route: &str) -> Value {
    serde_json::from_str(&gateway.get(gateway.url(route)).await.1).unwrap()
}

/// The routes and methods come from the served schemas, so a new one cannot be left out.
#[tokio::test]
async fn nobody_else_gets_at_a_users_lease_session_thread_run_or_call() {
    let setup = Setup::new().with_admin().set("auth.act_as", "true");
    let setup = setup.set("auth.user_keys", "true").set("limits.leases_per_user", "32");
    let gateway = setup.start().await;
    let key = gateway.request("POST", "/v1/me/keys", &gateway.token, json!({"name": "marker"}));
    let key = key.await.1;
    let (mut alice, session) = gateway.client_in_session(json!({"tools": [read_tool("t")]})).await;
    let lease = alice.resumable().await;
    alice.turn(&session, "marker").await;
    alice.start_turn(&session, "/call host__t").await;
    let call = alice.event("tool_request").await;
    let (lease_id, session_id) = (lease.as_str().unwrap(), session.as_str().unwrap());
    let tools = [read_tool("t")];
    let body = json!({"input": r#"/call host__t {"q": "marker"}"#, "tools": tools});
    let run = gateway.runs().start(body).await;
    let runs_call = run.pending().await;
    let mallory = gateway.token_for("mallory", &[]).await;
    let app = gateway.token_for("app", &["--scope", "act-as", "--scope", "admin"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "mallory"})).await.1;
    let as_mallory = issued["token"].as_str().unwrap();
    let bad = format!(
        "{}.{}",
        gateway.token.rsplit_once('.').unwrap().0,
        mallory.rsplit_once('.').unwrap().1
    );
    let assert_reveals_nothing = |answer: &Value, what: &str| {
        assert!(
            !["marker", "alice"].iter().any(|secret| answer.to_string().contains(secret)),
            "{what}: {answer}"
        );
    };

    let api = document(&gateway, "/openapi.json").await;
    let paths = api["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !PUBLIC.contains(&path.as_str()));
    let mut routes: Vec<_> = paths
        .flat_map(|(path, it)| {
            it.as_object().unwrap().keys().map(|verb| (verb.to_uppercase(), gateway.url(path)))
        })
        .collect();
    routes.extend(
        ADMIN.map(|(verb, path)| (verb.into(), gateway.admin_url(&format!("/admin/{path}")))),
    );
    for (verb, url) in routes {
        let what = format!("{verb} {url}");
        let send = async |id: &str, token: Option<&str>| {
            let request = http().request(verb.parse().unwrap(), url.replace("{id}", id)).body("{}");
            HttpLease::outcome(
                token.iter().fold(request, |request, token| request.bearer_auth(token)),
            )
            .await
        };
        // Without a header these three upgrade first, and are tried on the socket below.
        let is_socket = ["/v1/rpc", "/v1/tools", "/acp"].iter().any(|it| url.ends_with(it));
        assert_eq!(send(lease_id, None).await.0, if is_socket { 400 } else { 401 }, "{what}");
        assert_eq!(send(lease_id, Some(&bad)).await.0, 401, "{what}");
        for (id, token) in [lease_id, session_id, &run.id, key["keyId"].as_str().unwrap()]
            .into_iter()
            .flat_map(|id| [(id, &*mallory), (id, as_mallory)])
        {
            let (status, answer) = send(id, Some(token)).await;
            assert_reveals_nothing(&answer, &what);
            let needs_a_scope = url.contains("/admin/") || url.ends_with("/v1/tokens");
            assert!(!needs_a_scope || status == 403, "{what}");
            assert_eq!(
                status,
                send("0123456789abcdef0123456789abcdef", Some(token)).await.0,
                "{what}"
            );
        }
    }

    let schema = document(&gateway, "/v1/schema/rpc").await;
    let known = json!({
        "sessionId": session, "threadId": session, "leaseId": lease, "requestId": call["request_id"], "token": bad,
        "input": "x", "content": "x", "title": "x", "model": "demo/echo", "tools": [], "decision": "deny", "received": 0, "toolset": "crm",
    });
    let mut other = gateway.try_connect("/v1/rpc", &mallory).await.unwrap();
    other.handshake().await;
    other.resumable().await;
    for (method, shape) in schema["requests"].as_object().unwrap() {
        let shape =
            shape["$ref"].as_str().map_or(shape, |name| schema.pointer(&name[1..]).unwrap());
        let required =
            shape["required"].as_array().into_iter().flatten().map(|key| key.as_str().unwrap());
        let params = Value::Object(required.map(|key| (key.into(), known[key].clone())).collect());
        for route in ["/v1/rpc", "/v1/rpc?resume=1", "/v1/tools", "/acp"] {
            let mut stranger = gateway.upgrade(route, &[]).await.unwrap();
            assert_eq!(
                kind(&stranger.err(method, params.clone()).await),
                (-32010, "unauthenticated"),
                "{method}"
            );
            assert_eq!(stranger.closed().await.0, 4401);
        }
        let answer = other.call(method, params.clone()).await;
        assert_reveals_nothing(&answer, method);
        let names_something_of_alices =
            params.as_object().unwrap().keys().any(|key| key.ends_with("Id"));
        assert!(!names_something_of_alices || answer.get("error").is_some(), "{method}: {answer}");
    }

    assert_eq!(gateway.me(key["key"].as_str().unwrap()).await["subject"], "alice");
    run.respond(&runs_call, "undisturbed").await;
    assert_eq!(run.result().await, "undisturbed");
    alice.respond(&call, "undisturbed").await;
    assert_eq!(text(&alice.finish_turn().await), "undisturbed");
    assert_eq!(alice.ok("thread/list", json!({})).await["threads"][0]["title"], "marker");
}
