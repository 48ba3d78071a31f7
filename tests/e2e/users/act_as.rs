//! Back ends that act as their users, with tokens from `/v1/tokens`.

use std::fs;

use jsonwebtoken::Algorithm::ES256;
use jsonwebtoken::get_current_timestamp;

use crate::support::*;

const ON: &str = "auth.act_as = true\n";

async fn back_end(gateway: &Gateway, flags: &[&str]) -> String {
    gateway.token_for("app", &[&["--scope", "act-as"], flags].concat()).await
}

async fn ask(gateway: &Gateway, caller: &str, body: Value) -> (u16, Value) {
    gateway.request("POST", "/v1/tokens", caller, body).await
}

async fn issued(gateway: &Gateway, caller: &str, body: Value) -> String {
    let (status, answer) = ask(gateway, caller, body).await;
    assert_eq!(status, 200, "{answer}");
    answer["token"].as_str().unwrap().into()
}

async fn as_alice(gateway: &Gateway, caller: &str) -> String {
    issued(gateway, caller, json!({"subject": "alice"})).await
}

#[track_caller]
fn assert_refused((status, problem): (u16, Value), expected: u16, cause: &str) {
    assert_eq!(status, expected, "{problem}");
    assert_has(problem["detail"].as_str().unwrap(), cause);
}

async fn reload(gateway: &Gateway, config: &str) -> String {
    fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
    gateway.admin(&["reload"]).await
}

/// A socket, an event stream and a streamed run, all open on one token.
struct Open {
    socket: Peer,
    events: Events,
    run: reqwest::Response,
    _request: Exchange,
}

impl Open {
    async fn with(gateway: &Gateway, provider: &mut Provider, token: &str) -> Self {
        let socket = gateway.try_connect("/v1/rpc", token).await.unwrap();
        let events = HttpLease::create(&gateway.url(""), token).await.events(None).await;
        let run = http().post(gateway.url("/v1/runs")).bearer_auth(token);
        let run = run.body(json!({"input": "hi", "stream": true}).to_string()).send();
        let (run, _request) = tokio::join!(run, provider.next());
        Self { socket, events, run: run.unwrap().error_for_status().unwrap(), _request }
    }

    /// The model never answers, so only the token's end can end the run's response.
    async fn assert_ended(mut self, cause: &str) {
        let (code, reason) = self.socket.closed().await;
        assert_eq!(code, 4401);
        assert_has(reason, cause);
        assert_eq!(self.events.closed().await, 4401);
        soon("the end of the run", self.run.text()).await.unwrap();
    }
}

#[tokio::test]
async fn it_is_the_same_user_and_the_actor_is_named_everywhere() {
    let mut gateway = Setup::with_crm().config(ON).start().await;
    let mut host = gateway.host(json!({})).await;
    let app = back_end(&gateway, &["--scope", "gold", "--scope", "silver"]).await;
    let token = issued(&gateway, &app, json!({"subject": "alice", "scopes": ["gold"]})).await;
    let actor = json!({"issuer": "jangate", "tenant": null, "subject": "app"});

    let mut client = gateway.try_connect("/v1/rpc", &token).await.unwrap();
    client.handshake().await;
    client.err("session/start", json!({"builtins": true})).await;
    let session = client.session(json!({})).await;
    client.start_turn(&session, "/call host__lookup").await;
    let call = host.next().await["params"].take();
    assert_includes(
        &call["caller"],
        &json!({"subject": "alice", "scopes": ["gold"], "actor": actor}),
    );
    host.respond(&call["event"], "found").await;
    client.finish_turn().await;
    assert_eq!(gateway.try_connect("/v1/rpc?profile=none", &token).await.err().unwrap().0, 403);

    let (acted, own) = (gateway.me(&token).await, gateway.me(&gateway.token).await);
    assert_includes(&acted, &json!({"subject": "alice", "scopes": ["gold"], "actor": actor}));
    assert!(acted["expiresAt"].as_u64().unwrap() <= get_current_timestamp() + 15 * 60);
    assert_eq!((own.get("actor"), &own["usage"]["turns"]), (None, &json!(1)));
    assert_eq!(gateway.read("/v1/threads").await["threads"][0]["threadId"], session);
    assert_eq!(gateway.me(&as_alice(&gateway, &app).await).await["scopes"], json!([]));
    let apps = gateway.me(&app).await;
    assert_eq!(apps["usage"]["turns"], 0);

    // The lease becomes alice's own once she signs in on it.
    client.ok("gateway/auth", json!({"token": gateway.token})).await;
    client.turn(&session, "mine").await;
    drop((client, host));
    gateway.stop().await;
    let log = fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    assert!(!log.contains(token.rsplit('.').next().unwrap()));
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let with_actor: Vec<_> = lines.iter().filter(|line| line.get("actor").is_some()).collect();
    assert!(with_actor.iter().all(|it| it["actor"] == actor && it["subject"] == "alice"), "{log}");
    let events: Vec<_> = with_actor.iter().map(|it| it["event"].as_str().unwrap()).collect();
    assert_eq!(
        events.join(" "),
        "token_issued sign_in refusal turn_started tool_call turn_ended refusal sign_in \
         token_issued sign_in"
    );
    assert_includes(
        with_actor[0],
        &json!({
            "tokenId": acted["tokenId"], "actorTokenId": apps["tokenId"],
            "scopes": ["gold"], "expiresAt": acted["expiresAt"],
        }),
    );
}

#[tokio::test]
async fn it_needs_the_scope_and_the_setting_and_never_gains_a_scope() {
    let gateway = Setup::with_crm().with_admin().start().await;
    let app = back_end(&gateway, &["--scope", "admin", "--scope", "tools:crm"]).await;
    let alice = json!({"subject": "alice"});
    assert_refused(ask(&gateway, &app, alice.clone()).await, 403, "act_as = true in [auth]");
    reload(&gateway, ON).await;
    assert_refused(ask(&gateway, &gateway.token, alice.clone()).await, 403, "scope `act-as`");
    for (scope, cause) in [
        ("admin", "`admin` cannot be passed on"),
        ("tools:crm", "`tools:crm` cannot be passed on"),
        ("act-as", "`act-as` cannot be passed on"),
        ("gold", "lacks the scope `gold`"),
        ("x admin", "lacks the scope `x admin`"),
    ] {
        let body = json!({"subject": "alice", "scopes": [scope]});
        assert_refused(ask(&gateway, &app, body).await, 403, cause);
    }

    let token = issued(&gateway, &app, json!({"subject": "app"})).await;
    assert_refused(ask(&gateway, &token, alice).await, 403, "cannot make another");
    assert_eq!(gateway.try_connect("/v1/tools", &token).await.err().unwrap().0, 403);
    let admin = http().get(gateway.admin_url("/admin/pool")).bearer_auth(&token);
    assert_eq!(HttpLease::outcome(admin).await.0, 403);
    let exchanged = gateway.request("POST", "/v1/auth/exchange", &token, json!({"code": token}));
    assert_eq!(exchanged.await.0, 401);

    // Neither another token's signature nor the key for local tokens makes one.
    let other = as_alice(&gateway, &app).await;
    let spliced =
        format!("{}.{}", other.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(&token).unwrap();
    let key = fs::read(gateway.data_dir().join("signing-key.json")).unwrap();
    let key: Value = serde_json::from_slice(&key).unwrap();
    let key = hex::decode(key["secret"].as_str().unwrap()).unwrap();
    let key = jsonwebtoken::EncodingKey::from_secret(&key).unwrap();
    for bad in [spliced, jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap()] {
        assert_has(gateway.me(&bad).await, "signature does not match");
    }
}

#[tokio::test]
async fn a_bad_body_is_told_its_cause_and_a_flood_is_limited() {
    let gateway = Setup::new().config(ON).with_admin().start().await;
    let app = back_end(&gateway, &[]).await;
    let post = |body: Vec<u8>| http().post(gateway.url("/v1/tokens")).bearer_auth(&app).body(body);
    let long = |bytes| json!({"subject": "a".repeat(bytes)}).to_string();
    for (body, status, cause) in [
        ("", 400, "JSON object"),
        (r#"["alice", null, null]"#, 400, "JSON object"),
        (r#"{"subject": "alice""#, 400, "EOF"),
        ("{}", 400, "missing field `subject`"),
        (r#"{"subject": 7}"#, 400, "subject"),
        (r#"{"subject": ""}"#, 400, "subject: it is empty"),
        (r#"{"subject": "a\ud83d"}"#, 400, "surrogate"),
        (r#"{"subject": "a", "subject": "b"}"#, 400, "duplicate field `subject`"),
        (r#"{"subject": "a", "scopes": "gold"}"#, 400, "scopes"),
        (r#"{"subject": "a", "ttl": 9}"#, 400, "ttl"),
        (r#"{"subject": "a", "tenant": "acme"}"#, 403, "have no tenant"),
        (&long(1025), 400, "1024 bytes"),
        (&long(9000), 413, "8192 bytes"),
    ] {
        assert_refused(HttpLease::outcome(post(body.into())).await, status, cause);
    }
    assert_refused(HttpLease::outcome(post(b"{\"\xff\"".into())).await, 400, "UTF-8");
    let answer = post(long(1024).into()).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(answer.headers()["cache-control"], "no-store");

    reload(&gateway, &format!("{ON}limits.frames_per_minute = 5")).await;
    let flood = async { while ask(&gateway, &app, json!({"subject": "alice"})).await.0 != 429 {} };
    soon("the limit", flood).await;
    assert_eq!(gateway.me(&gateway.token).await["subject"], "alice");
}

#[tokio::test]
async fn it_ends_with_the_callers_token_and_the_users_own_does_not_prolong_it() {
    let gateway = Setup::new().config(ON).set("auth.expiry_grace", "100ms").start().await;
    let lasting = as_alice(&gateway, &back_end(&gateway, &[]).await).await;
    let app = back_end(&gateway, &["--ttl", "6s"]).await;
    let token = as_alice(&gateway, &app).await;
    assert_eq!(gateway.me(&token).await["expiresAt"], gateway.me(&app).await["expiresAt"]);

    let mut socket = gateway.try_connect("/v1/rpc", &token).await.unwrap();
    let mut streams = Vec::new();
    for refresher in [&gateway.token, &lasting] {
        let mut lease = HttpLease::create(&gateway.url(""), &token).await;
        let events = lease.events(None).await;
        lease.token.clone_from(refresher);
        lease.ok("gateway/auth", json!({"token": refresher})).await;
        streams.push((lease, events));
    }
    assert_eq!(socket.closed().await, (4401, "the token has expired".into()));
    assert_eq!(streams[0].1.closed().await, 4401);
    let (lease, events) = &mut streams[1];
    lease.start_turn(json!({}), "hi").await;
    assert_eq!(text(&events.until("turn/completed").await), "hi");
    until_it_says("the expiry", async || gateway.me(&token).await["status"] == 401).await;
}

#[tokio::test]
async fn revoking_either_party_or_either_token_ends_it() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().config(ON).provider(&provider).with_admin().start().await;
    let mut own = gateway.connect().await;
    for round in 0..4 {
        let app = back_end(&gateway, &[]).await;
        let token = as_alice(&gateway, &app).await;
        let (apps, users) = (gateway.me(&app).await, gateway.me(&token).await);
        let [flag, name] = [
            ["--token-id", users["tokenId"].as_str().unwrap()],
            ["--token-id", apps["tokenId"].as_str().unwrap()],
            ["--subject", "app"],
            ["--subject", "alice"],
        ][round];
        let open = Open::with(&gateway, &mut provider, &token).await;
        own.ok("gateway/ping", json!({})).await;
        gateway.admin(&["revoke", flag, name]).await;
        open.assert_ended("revoked").await;
        assert_has(gateway.me(&token).await, "revoked");
        gateway.admin(&["unrevoke", flag, name]).await;
    }
}

#[tokio::test]
async fn a_chats_turn_stays_the_back_ends_while_its_user_only_watches() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().config(ON).provider(&provider).with_admin().start().await;
    let token = as_alice(&gateway, &back_end(&gateway, &[]).await).await;
    let start = async |id: &str, starter: &str, watcher: &str| {
        let message = json!({"role": "user", "parts": [{"type": "text", "text": "q"}]});
        let post = http().post(gateway.url("/v1/ai-sdk/chat")).bearer_auth(starter);
        let post = post.body(json!({"id": id, "messages": [message]}).to_string());
        let answer = post.send().await.unwrap().error_for_status().unwrap();
        let stream = http().get(gateway.url(&format!("/v1/ai-sdk/chat/{id}/stream")));
        let watched = stream.bearer_auth(watcher).send().await.unwrap();
        assert_eq!(watched.status(), 200);
        (answer, watched)
    };
    let (_, watched) = start("apps", &token, &gateway.token).await;
    let _unanswered = provider.next().await;
    let (own, _) = start("own", &gateway.token, &token).await;
    let reply = provider.next().await;

    gateway.admin(&["revoke", "--subject", "app"]).await;
    assert_has(soon("the back end's turn", watched.text()).await.unwrap(), "revoked");
    reply.say("goes on");
    assert_has(soon("the user's turn", own.text()).await.unwrap(), "goes on");
}

#[tokio::test]
async fn an_issuers_back_end_stays_in_its_tenant_and_ends_with_a_reload() {
    let key = SigningKey::new(ES256, "k");
    let (issuer, mut provider) = (Issuer::start(json!([key.jwk])).await, Provider::start().await);
    let (people, machines) = (format!("{}/", issuer.url), format!("{}/machines", issuer.url));
    let common = "audience = 'agents'\ntenant_claim = 'org'\nforward_claims = ['email']\n";
    let without = format!(
        "auth.local = true\n{}\n[[auth.issuers]]\nissuer = '{people}'\n{common}",
        provider.table()
    );
    let off =
        format!("{without}[[auth.issuers]]\nissuer = '{machines}'\nsame_as = '{people}'\n{common}");
    let on = format!("{off}act_as = true\n");
    let setup = Setup::new().set("profiles.default.model", "p/m");
    let gateway = setup.config(&on).with_admin().start().await;
    let sign = |iss: &str, subject: &str, life: i64| {
        let exp = get_current_timestamp().saturating_add_signed(life);
        let claims = json!({
            "iss": iss, "aud": "agents", "sub": subject, "org": "acme", "scope": "act-as",
            "exp": exp,
        });
        key.sign(claims)
    };
    let (app, ada) = (sign(&machines, "app", 600), sign(&people, "ada", 600));

    let token = issued(&gateway, &app, json!({"subject": "ada"})).await;
    let user = json!({"issuer": people, "tenant": "acme", "subject": "ada"});
    assert_includes(&gateway.me(&token).await, &user);
    assert_includes(&gateway.me(&ada).await, &user);
    issued(&gateway, &app, json!({"subject": "ada", "tenant": "acme"})).await;
    let elsewhere = json!({"subject": "ada", "tenant": "globex"});
    assert_refused(ask(&gateway, &app, elsewhere).await, 403, "your own tenant, `acme`");
    let bo = json!({"subject": "bo"});
    assert_refused(ask(&gateway, &ada, bo.clone()).await, 403, "issuer may not act");
    let local = back_end(&gateway, &[]).await;
    assert_refused(ask(&gateway, &local, bo.clone()).await, 403, "local tokens may not act");
    // Its issuer's clock is allowed to differ, so this one still signs in.
    assert_refused(ask(&gateway, &sign(&machines, "app", -1), bo).await, 401, "expired");

    let mut own = gateway.try_connect("/v1/rpc", &ada).await.unwrap();
    for config in [&off, &without, &format!("{on}tenants = ['globex']")] {
        reload(&gateway, &on).await;
        let token = issued(&gateway, &app, json!({"subject": "ada"})).await;
        let mut open = Open::with(&gateway, &mut provider, &token).await;
        reload(&gateway, &on).await;
        open.socket.ok("gateway/ping", json!({})).await;
        reload(&gateway, config).await;
        open.assert_ended("may no longer act").await;
        assert_has(gateway.me(&token).await, "may no longer act");
        own.ok("gateway/ping", json!({})).await;
    }
}

#[tokio::test]
async fn it_works_with_local_tokens_off_and_after_a_restart_and_shows_no_claims() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let config = format!("{ON}{}\nact_as = true\nforward_claims = ['email']", issuer.table());
    let mut gateway =
        Setup::with_crm().config(&format!("{config}\ngrants = ['tools:*']")).start().await;
    assert_has(gateway.logged(1, "auth.act_as").await, "does nothing");
    let mut claims = issuer.claims("app");
    (claims["scope"], claims["email"]) = (json!("act-as tools:crm"), json!("app@example.com"));
    let app = key.sign(claims);
    let token = as_alice(&gateway, &app).await;
    gateway.stop().await;
    let gateway = gateway.restart().await;
    assert_has(gateway.me(&gateway.token).await, "issuer is not trusted");

    let mut host = gateway.try_connect("/v1/tools", &app).await.unwrap();
    host.ok("gateway/tools/register", json!({"toolset": "crm", "tools": [read_tool("t")]})).await;
    let mut client = gateway.try_connect("/v1/rpc", &token).await.unwrap();
    client.handshake().await;
    let session = client.session(json!({})).await;
    client.start_turn(&session, "/call host__t").await;
    let caller = host.next().await["params"]["caller"].take();
    assert_eq!((&caller["claims"], &caller["actor"]["subject"]), (&json!({}), &json!("app")));
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn one_nodes_token_works_and_is_revoked_on_all() {
    let cluster = Cluster::start(|| Setup::with_crm().config(ON)).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut host = a.host(json!({})).await;
    until_it_says("the host", async || b.gauge("tool_replicas").await == 1).await;
    let token = as_alice(a, &back_end(a, &[]).await).await;
    let lease = HttpLease::create(&b.url(""), &token).await;
    let forwarded = HttpLease { url: lease.url.replace(&b.url(""), &c.url("")), ..lease };
    let mut events = forwarded.events(None).await;
    forwarded.start_turn(json!({}), "/call host__lookup").await;
    assert_eq!(host.next().await["params"]["caller"]["actor"]["subject"], "app");
    let mut socket = c.try_connect("/v1/rpc", &token).await.unwrap();

    a.admin(&["revoke", "--subject", "app"]).await;
    assert_eq!(events.closed().await, 4401);
    assert_eq!(socket.closed().await.0, 4401);
}
