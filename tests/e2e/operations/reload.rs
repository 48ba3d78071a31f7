//! Reloading the config, by `jangate admin reload` and by SIGHUP.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use jsonwebtoken::Algorithm::ES256;
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use rustix::process::Signal;

use crate::support::process::{children, descriptors, is_running};
use crate::support::*;

/// Replaces the config file in one step, as an editor does.
fn rewrite(gateway: &Gateway, config: &str) {
    let draft = gateway.home().join("draft.toml");
    fs::write(&draft, config).unwrap();
    fs::rename(draft, gateway.home().join("jangate.toml")).unwrap();
}

/// Returns what `jangate admin reload` prints.
async fn reload(gateway: &Gateway, config: &str) -> String {
    rewrite(gateway, config);
    gateway.admin(&["reload"]).await
}

/// Returns the error of `jangate admin reload`.
async fn refused(gateway: &Gateway, config: &str) -> String {
    rewrite(gateway, config);
    let (code, stdout, stderr) = run(gateway.home(), &["admin", "reload"]).await;
    assert_eq!((code, &*stdout), (1, ""), "{config}");
    stderr
}

async fn post_reload(gateway: &Gateway, token: &str) -> (u16, Value) {
    HttpLease::outcome(http().post(gateway.admin_url("/admin/reload")).bearer_auth(token)).await
}

async fn me_status(gateway: &Gateway, token: &str) -> u16 {
    gateway.request("GET", "/v1/me", token, Value::Null).await.0
}

async fn connect_status(gateway: &Gateway, route: &str) -> u16 {
    gateway.try_connect(route, &gateway.token).await.map_or_else(|refused| refused.0, |_| 101)
}

fn homes(gateway: &Gateway) -> usize {
    let gateways = fs::read_dir(gateway.data_dir().join("run")).unwrap();
    gateways.map(|folder| fs::read_dir(folder.unwrap().path()).unwrap().count()).sum()
}

/// Waits until an audit file holds `count` lines about reloads, and returns them.
async fn audited_reloads(file: &Path, count: usize) -> Vec<Value> {
    let read = || -> Vec<Value> {
        let text = fs::read_to_string(file).unwrap_or_default();
        let lines = text.lines().filter(|line| line.contains(r#""event":"config_reload"#));
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    };
    eventually("the audit lines", || read().len() == count).await;
    read()
}

/// A profile whose lease enforces the prompt `version N`, and whose child sends the key `key-N`.
fn version(provider: &Provider, number: usize) -> String {
    format!(
        "providers.p = {{ base_url = '{}', api_key = 'key-{number}' }}\n\
         models.'p/m'.extra.of_child = 'version {number}'\n\
         profiles.default = {{ model = 'p/m', system_prompt = 'version {number}' }}\n",
        provider.base_url
    )
}

/// The version of the profile that made this request. It fails if lease and child disagree.
fn version_of(request: &Exchange) -> usize {
    let version = request.body["of_child"].as_str().unwrap();
    assert_eq!(request.body["messages"][0]["content"], version);
    version.strip_prefix("version ").unwrap().parse().unwrap()
}

/// Runs a turn, and returns the key that the provider was sent.
async fn key_in_use(provider: &mut Provider, client: &mut Peer, session: &Value) -> String {
    client.start_turn(session, "hello").await;
    let request = provider.next().await;
    let key = request.headers["authorization"].to_str().unwrap().to_owned();
    request.say("hi");
    assert_eq!(text(&client.finish_turn().await), "hi");
    key
}

#[tokio::test]
async fn a_hundred_reloads_during_fifty_streams_lose_no_token_and_leave_nothing_behind() {
    const STREAMS: usize = 50;
    const RELOADS: usize = 100;
    let mut provider = Provider::start().await;
    let setup = Setup::new().with_admin().without_rates().set("limits.leases_per_user", "0");
    let gateway = &setup.env("RUST_LOG", "info").config(&version(&provider, 0)).start().await;
    let admin = gateway.token_for("root", &["--scope", "admin"]).await;
    let is_ready = async || gateway.get(gateway.url("/readyz")).await.0 == 200;
    until_it_says("the first spare", is_ready).await;
    // The readiness probe's own connection may still be open.
    let baseline = descriptors(gateway.pid);

    let (mut clients, mut replies) = (Vec::new(), Vec::new());
    for _ in 0..STREAMS {
        let (mut client, session) = gateway.client_in_session(json!({})).await;
        client.start_turn(&session, "stream").await;
        replies.push(provider.next().await);
        clients.push(client);
    }
    let (applied, base) = (Cell::new(0), version(&provider, 0));
    let reloading = async {
        for number in 1..=RELOADS {
            for (stream, reply) in replies.iter_mut().enumerate() {
                reply.token(&format!("{stream}.{number} "));
            }
            let config = base.replace("key-0", &format!("key-{number}"));
            rewrite(gateway, &config.replace("version 0", &format!("version {number}")));
            assert_eq!(post_reload(gateway, &admin).await.0, 200);
            applied.set(number);
            assert!(is_ready().await, "not ready after reload {number}");
        }
        replies.into_iter().for_each(|reply| drop(reply.finish("stop")));
    };
    let arriving = async {
        while applied.get() < RELOADS {
            let oldest_allowed = applied.get();
            let (mut client, session) = gateway.client_in_session(json!({})).await;
            client.start_turn(&session, "newcomer").await;
            let request = provider.next().await;
            assert!(version_of(&request) >= oldest_allowed);
            request.say("welcome");
            assert_eq!(text(&client.finish_turn().await), "welcome");
        }
    };
    let streaming = join_all(clients.iter_mut().map(Peer::finish_turn));
    let ((), (), turns) = tokio::join!(reloading, arriving, streaming);
    for (stream, frames) in turns.iter().enumerate() {
        let expected: String = (1..=RELOADS).map(|number| format!("{stream}.{number} ")).collect();
        assert_eq!(text(frames), expected);
        assert_eq!(frames.last().unwrap()["params"]["stopReason"], "completed");
    }

    drop(clients);
    // The broker keeps its idle connections to the provider for a minute.
    let to_provider = format!("0100007F:{:04X} 01 ", provider.address.port());
    let pooled = || fs::read_to_string("/proc/net/tcp").unwrap().matches(&to_provider).count();
    eventually("one spare, and nothing else", || {
        children(gateway.pid).len() == 1
            && homes(gateway) == 1
            && descriptors(gateway.pid) <= baseline + pooled()
    })
    .await;
    assert_eq!(gateway.gauge(r#"config_reloads_total{outcome="ok"}"#).await, RELOADS as u64);
    assert!(!gateway.log().contains("ERROR"));
}

#[tokio::test]
async fn every_lease_gets_the_new_key_file_and_new_ones_the_new_profiles() {
    let mut provider = Provider::start().await;
    let config =
        format!("[providers.p]\nbase_url = '{}'\napi_key_file = 'key'\n", provider.base_url);
    // The flag has to outlast the reload, or the model would be the demo.
    let setup = Setup::new().with_admin().config(&config).args(&["--model", "p/m"]);
    fs::write(setup.home.path().join("key"), "first").unwrap();
    let gateway = setup.start().await;
    let (mut old, old_session) = gateway.client_in_session(json!({})).await;
    gateway.logged(2, "a child is warm").await;
    let leased = gateway.child(1).await;
    let spare = children(gateway.pid).into_iter().find(|pid| *pid != leased).unwrap();

    fs::write(gateway.home().join("key"), "second").unwrap();
    let printed = reload(&gateway, &format!("{config}[profiles.extra]\nmodel = 'p/m'")).await;
    assert_eq!(printed, "the config is reloaded\nprofiles added: extra\n");
    let (mut new, new_session) = gateway.client_in_session(json!({})).await;
    assert_eq!(key_in_use(&mut provider, &mut new, &new_session).await, "Bearer second");
    assert_eq!(key_in_use(&mut provider, &mut old, &old_session).await, "Bearer second");
    assert_eq!(connect_status(&gateway, "/v1/rpc?profile=extra").await, 101);
    eventually("the old spare's end", || !is_running(spare)).await;
}

#[tokio::test]
async fn limits_origins_hosts_and_the_console_change_at_once() {
    let gateway = Setup::new().with_admin().start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let status_with = async |header: &str, value: &str| {
        let response = http().get(gateway.url("/openapi.json")).header(header, value).send();
        let response = response.await.unwrap();
        (response.status().as_u16(), response.headers().contains_key("access-control-allow-origin"))
    };
    let page = "https://app.example.com";
    assert_eq!(status_with("origin", page).await, (403, false));

    let config = format!(
        "server = {{ allowed_origins = ['{page}'], allowed_hosts = ['a.test'], console = false }}\n\
         limits = {{ leases_per_user = 1, turns_per_minute = 1, total_buffer = '2MiB' }}"
    );
    reload(&gateway, &config).await;
    assert_eq!(status_with("origin", page).await, (200, true));
    assert_eq!(status_with("host", "a.test").await.0, 200);
    assert_eq!(gateway.get(gateway.url("/")).await.0, 404);
    assert_eq!(gateway.gauge("buffer_limit_bytes").await, 2 << 20);
    assert_eq!(connect_status(&gateway, "/v1/rpc").await, 429);
    assert_eq!(text(&client.turn(&session, "one").await), "one");
    let second = client.err("turn/start", json!({"sessionId": session, "input": "two"})).await;
    assert_eq!(kind(&second).1, "rate_limited");

    reload(&gateway, "").await;
    assert_eq!(status_with("origin", page).await, (403, false));
    assert_eq!(status_with("host", "a.test").await.0, 403);
    assert_eq!(gateway.get(gateway.url("/")).await.0, 200);
    assert_eq!(text(&client.turn(&session, "three").await), "three");
}

#[tokio::test]
async fn a_lower_pool_maximum_ends_no_lease_and_a_higher_one_makes_room() {
    let gateway = Setup::new().with_admin().config("pool.max = 2").start().await;
    let (mut first, mut second) = (gateway.connect().await, gateway.connect().await);
    reload(&gateway, "pool = { max = 1, wait_timeout = '50ms' }").await;
    assert_eq!(gateway.gauge("pool_max").await, 1);
    first.assert_echoes().await;
    first.hang_up().await;
    until_it_says("one child", async || gateway.gauge("pool_children").await == 1).await;
    assert_eq!(connect_status(&gateway, "/v1/rpc").await, 503);

    reload(&gateway, "pool = { max = 3, wait_timeout = '50ms' }").await;
    let _more = (gateway.connect().await, gateway.connect().await);
    assert_eq!(connect_status(&gateway, "/v1/rpc").await, 503);
    second.assert_echoes().await;
}

/// Every file and folder beneath `folder`, with its content. The logs of activity are left out.
fn snapshot(folder: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !["jangate.toml", "audit.jsonl", "records.sqlite"].iter().any(|it| name.starts_with(it))
        {
            found.insert(entry.path(), fs::read(entry.path()).unwrap_or_default());
            if entry.file_type().unwrap().is_dir() {
                snapshot(&entry.path(), found);
            }
        }
    }
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_says_where_it_is_wrong() {
    let gateway = Setup::new().with_admin().start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.turn(&session, "saved in the unscoped storage").await;
    gateway.logged(2, "a child is warm").await;
    // A file where the folders of new storages would go.
    fs::write(gateway.data_dir().join("users/storages"), "").unwrap();
    let state = || {
        let mut files = BTreeMap::new();
        snapshot(gateway.home(), &mut files);
        (files, children(gateway.pid))
    };
    let before = state();

    // Each file also has good changes, which must not be applied either.
    let good = "limits.leases_per_user = 1\nserver.console = false\n";
    let new_audit = "[audit]\nfile = 'new.jsonl'";
    let cases = [
        ("[pool", ":3: "),
        ("[pool]\nwram = 1", ":4: pool.wram: unknown key"),
        ("[pool]\nmax = 999999999999", ":4: pool.max: "),
        (
            "[providers.p]\nbase_url = 'http://127.0.0.1:1'\napi_key_file = 'absent'",
            ":5: providers.p.api_key_file: cannot read",
        ),
        (
            "[[auth.issuers]]\nissuer = 'i'\naudience = 'a'\nsecret_file = 'absent'",
            ":6: auth.issuers[0].secret_file: cannot read",
        ),
        (
            "[cluster]\nadvertise = 'n:1'\n\nsecret_file = 'absent'\n[store]\nurl = 'postgres://u@n/db'",
            ":6: cluster.secret_file: cannot read",
        ),
        (
            "[profiles.default]\nmodels = []\ncommand = ['./absent']",
            ":5: profiles.default.command: ",
        ),
        ("[audit]\nfile = 'absent/audit.jsonl'", ":4: audit.file: cannot use"),
        (
            &format!("[profiles.default]\nscope = 'hr'\n{new_audit}"),
            ":3: profiles.default.storage: this profile's storage was",
        ),
        (
            &format!("[profiles.default]\n[profiles.hr]\nscope = 'hr'\n{new_audit}"),
            ":2: server.users_dir: cannot use",
        ),
    ];
    for (bad, place) in cases {
        let error = refused(&gateway, &format!("{good}{bad}")).await;
        assert_has(error, &format!("jangate.toml{place}"));
        assert!(state() == before, "something changed for {bad}");
    }
    fs::remove_file(gateway.home().join("jangate.toml")).unwrap();
    assert_has(run(gateway.home(), &["admin", "reload"]).await.2, "jangate.toml: cannot read it");

    assert_eq!(gateway.get(gateway.url("/")).await.0, 200);
    gateway.connect().await.assert_echoes().await;
    let failures = cases.len() + 1;
    let audited = audited_reloads(&gateway.data_dir().join("audit.jsonl"), failures).await;
    assert_includes(&audited[1], &json!({"event": "config_reload_failed", "subject": "local"}));
    assert_has(&audited[1]["cause"], "pool.wram");
    assert_eq!(gateway.gauge(r#"config_reloads_total{outcome="failed"}"#).await, failures as u64);
    assert_eq!(gateway.gauge("config_last_reload_successful").await, 0);
    reload(&gateway, "").await;
    assert_eq!(gateway.gauge("config_last_reload_successful").await, 1);
}

#[tokio::test]
async fn a_key_that_needs_a_restart_is_named_until_it_is_changed_back() {
    let gateway = Setup::new().with_admin().start().await;
    let config = "server.data_dir = 'moved'\nlog.format = 'json'\nlimits.leases_per_user = 1";
    for nth in 1..=2 {
        let keys = "server.data_dir, log.format";
        assert_has(reload(&gateway, config).await, &format!("needs a restart: {keys}\n"));
        assert_has(gateway.logged(nth, "until a restart").await, keys);
    }
    assert_eq!(gateway.gauge("config_keys_awaiting_restart").await, 2);
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.turn(&session, "saved where it was").await;
    assert_eq!(connect_status(&gateway, "/v1/rpc").await, 429);
    assert!(!gateway.home().join("moved").exists());

    assert_eq!(reload(&gateway, "").await, "the config is reloaded\n");
    assert_eq!(gateway.gauge("config_keys_awaiting_restart").await, 0);
}

#[tokio::test]
async fn a_profile_that_is_gone_fails_closed_and_its_open_sockets_go_on() {
    let config = "[profiles.default]\n[profiles.hr]\nscope = 'hr'";
    let gateway = Setup::new().with_admin().config(config).start().await;
    let hr = gateway.token_for("alice", &["--scope", "hr"]).await;
    let mut socket = gateway.try_connect("/v1/rpc?profile=hr", &hr).await.unwrap();
    let id = socket.resumable().await;
    let (_, created) = gateway.request("POST", "/v1/leases?profile=hr", &hr, Value::Null).await;
    let lease = format!("/v1/leases/{}", created["leaseId"].as_str().unwrap());

    assert_has(reload(&gateway, "[profiles.default]").await, "profiles removed: hr\n");
    for token in [&hr, &gateway.token] {
        for (method, route, body) in [
            ("POST", "/v1/leases?profile=hr", Value::Null),
            ("POST", "/v1/runs?profile=hr", json!({"input": "hello"})),
            ("GET", "/v1/threads?profile=hr", Value::Null),
            ("GET", &format!("{lease}/events"), Value::Null),
        ] {
            assert_eq!(gateway.request(method, route, token, body).await.0, 403, "{route}");
        }
        let mut other = gateway.try_connect("/v1/rpc?resume=1", token).await.unwrap();
        assert_eq!(kind(&other.err("gateway/resume", json!({"leaseId": id})).await).1, "forbidden");
    }
    socket.assert_echoes().await;
    assert_eq!(gateway.gauge(r#"leases{profile="hr"}"#).await, 2);
    assert_eq!(gateway.request("DELETE", &lease, &gateway.token, Value::Null).await.0, 403);
    assert_eq!(gateway.request("DELETE", &lease, &hr, Value::Null).await.0, 204);
}

#[tokio::test]
async fn a_new_token_keeps_a_connection_open_only_if_the_profile_in_force_admits_it() {
    let profile = "[profiles.default]\nstorage = 'all'\n";
    let gateway = Setup::new().with_admin().config(profile).start().await;
    let plain = json!({"token": gateway.token});
    let hr_token = gateway.token_for("alice", &["--scope", "hr"]).await;
    let hr = json!({"token": hr_token});
    let mut socket = gateway.connect().await;
    let (_, created) = gateway.request("POST", "/v1/leases", &hr_token, Value::Null).await;
    let route = format!("/v1/leases/{}/rpc", created["leaseId"].as_str().unwrap());

    reload(&gateway, &format!("{profile}scope = 'hr'")).await;
    assert_has(socket.err("gateway/auth", plain.clone()).await, "lacks the scope `hr`");
    let frame = json!({"jsonrpc": "2.0", "id": 1, "method": "gateway/auth", "params": plain});
    assert_has(gateway.request("POST", &route, &hr_token, frame).await.1, "lacks the scope `hr`");
    socket.ok("gateway/auth", hr.clone()).await;

    reload(&gateway, "[profiles.other]").await;
    assert_has(socket.err("gateway/auth", hr).await, "`default` has been removed");
    socket.assert_echoes().await;
}

#[tokio::test]
async fn what_a_command_can_do_is_remembered_until_the_command_changes() {
    let running = |command: &str| format!("[profiles.default]\nmodels = []\ncommand = {command}");
    let own = running(&json!([binary(), "agent", "rpc"]).to_string());
    let gateway = Setup::new().with_admin().set("pool.warm", "0").config(&own).start().await;
    let has_threads = async || {
        let (_, me) = gateway.request("GET", "/v1/me", &gateway.token, Value::Null).await;
        me["profiles"][0]["threads"] == true
    };
    let _client = gateway.connect().await;
    for _ in 0..2 {
        reload(&gateway, &own).await;
        assert!(has_threads().await);
    }
    reload(&gateway, &running("['cat']")).await;
    assert!(!has_threads().await);
}

#[tokio::test]
async fn a_chat_cannot_be_resumed_through_another_profile_of_its_storage() {
    let mut provider = Provider::start().await;
    let config = format!("{}[profiles.default]\n", provider.table());
    let extra = "[profiles.extra]\nmodel = 'p/m'\n";
    let gateway = Setup::new().with_admin().config(&format!("{config}{extra}")).start().await;
    let question = json!({"id": "q", "role": "user", "parts": [{"type": "text", "text": "hello"}]});
    let post =
        http().post(gateway.url("/v1/ai-sdk/chat?profile=extra")).bearer_auth(&gateway.token);
    let open = post.body(json!({"id": "c", "messages": [question]}).to_string()).send().await;
    let request = provider.next().await;

    for extra in [&format!("{extra}scope = 'hr'"), ""] {
        reload(&gateway, &format!("{config}{extra}")).await;
        for route in ["/v1/ai-sdk/chat/c/stream", "/v1/ai-sdk/chat/c/stream?profile=default"] {
            assert_eq!(gateway.request("GET", route, &gateway.token, Value::Null).await.0, 403);
        }
    }
    request.say("the whole answer");
    assert_has(soon("the answer", open.unwrap().text()).await.unwrap(), "the whole answer");
}

#[tokio::test]
async fn fetched_keys_outlast_a_reload_while_their_issuer_is_down() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let config = format!("auth.local = true\n{}\n", issuer.table());
    let gateway = Setup::new().with_admin().config(&config).start().await;
    let token = key.sign(issuer.claims("ada"));
    assert_eq!(me_status(&gateway, &token).await, 200);

    issuer.publish(None);
    reload(&gateway, &format!("{config}grants = ['admin']")).await;
    assert_eq!((me_status(&gateway, &token).await, issuer.fetches()), (200, 1));
    // The cached keys came from another address, so they no longer count.
    reload(&gateway, &format!("{config}jwks_url = '{}/moved'", issuer.url)).await;
    assert_eq!(me_status(&gateway, &token).await, 503);
    reload(&gateway, "").await;
    assert_eq!(me_status(&gateway, &token).await, 401);
}

/// Writes the issuer's secret file, and returns its table and a token for `ada`.
fn hmac_issuer(gateway: &Gateway, name: &str, letter: &str) -> (String, String) {
    let secret = letter.repeat(32);
    fs::write(gateway.home().join(name), &secret).unwrap();
    let claims =
        json!({"iss": name, "aud": "a", "sub": "ada", "exp": get_current_timestamp() + 600});
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    (
        format!("[[auth.issuers]]\nissuer = '{name}'\naudience = 'a'\nsecret_file = '{name}'\n"),
        jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap(),
    )
}

#[tokio::test]
async fn a_first_issuer_ends_local_tokens_and_its_secret_can_be_rotated() {
    let gateway = Setup::new().with_admin().start().await;
    let mut local = gateway.connect().await;
    let (table, first) = hmac_issuer(&gateway, "corp", "1");
    rewrite(&gateway, &table);
    // The file turns local tokens off, but the gateway takes one until it has reloaded.
    gateway.admin(&["reload", "--config", "jangate.toml"]).await;
    assert_eq!(me_status(&gateway, &first).await, 200);
    assert_eq!(me_status(&gateway, &gateway.token).await, 401);
    local.assert_echoes().await;

    let (_, second) = hmac_issuer(&gateway, "corp", "2");
    process::signal(gateway.pid, Signal::HUP);
    gateway.logged(2, "the config is reloaded").await;
    assert_eq!((me_status(&gateway, &first).await, me_status(&gateway, &second).await), (401, 200));
}

#[tokio::test]
async fn a_reload_that_cannot_sign_in_says_what_to_do_and_makes_no_key() {
    let gateway = Setup::new().with_admin().start().await;
    let (table, _) = hmac_issuer(&gateway, "corp", "1");
    reload(&gateway, &table).await;
    assert_has(refused(&gateway, &table).await, "pass --token, or reload with SIGHUP");

    let key = gateway.data_dir().join("signing-key.json");
    fs::remove_file(&key).unwrap();
    assert_has(refused(&gateway, &table).await, "has no signing key");
    assert!(!key.exists());
}

#[tokio::test]
async fn a_subject_names_a_connected_user_whose_issuer_has_been_removed() {
    let gateway = Setup::new().with_admin().start().await;
    let (table, token) = hmac_issuer(&gateway, "corp", "1");
    reload(&gateway, &format!("auth.local = true\n{table}")).await;
    let mut ada = gateway.try_connect("/v1/rpc", &token).await.unwrap();

    reload(&gateway, "").await;
    gateway.admin(&["revoke", "--subject", "ada"]).await;
    assert_eq!(ada.closed().await.0, 4401);
    assert_eq!(me_status(&gateway, &gateway.token_for("ada", &[]).await).await, 200);
}

#[tokio::test]
async fn a_new_alias_leaves_a_live_lease_its_folder_and_a_revocation_still_reaches_it() {
    let gateway = Setup::new().with_admin().start().await;
    let (new_table, new_token) = hmac_issuer(&gateway, "new", "n");
    let (old_table, old_token) = hmac_issuer(&gateway, "old", "o");
    let config = format!("auth.local = true\n{new_table}{old_table}");
    reload(&gateway, &config).await;
    let mut old = gateway.try_connect("/v1/rpc", &old_token).await.unwrap();
    old.handshake().await;
    let session = old.session(json!({"threadId": "kept"})).await;

    reload(&gateway, &format!("{config}same_as = 'new'")).await;
    let read = async || gateway.request("GET", "/v1/threads/kept", &new_token, Value::Null).await;
    read().await;
    let frames = old.turn(&session, "saved after the reload").await;
    assert_eq!(frames.last().unwrap()["params"]["stopReason"], "completed");

    let ada = ["--subject", "ada", "--issuer", "new"];
    gateway.admin(&[&["revoke"][..], &ada].concat()).await;
    assert_eq!(old.closed().await.0, 4401);
    gateway.admin(&[&["unrevoke"][..], &ada].concat()).await;
    let has_thread = async || read().await.1.to_string().contains("saved after the reload");
    until_it_says("the joined folders", has_thread).await;
}

#[tokio::test]
async fn an_old_child_has_both_its_own_keys_and_the_new_ones_masked() {
    let script = format!(r#"{ANSWER_PROBE}; while read -r line; do cat "$0/leak" >&2; done"#);
    let config =
        |key| format!("providers.p = {{ base_url = 'http://127.0.0.1:1', api_key = '{key}' }}");
    let setup = Setup::new().with_admin().config(&config("sk-old-48213"));
    let gateway = setup.script(&script).start().await;
    let mut old = gateway.connect().await;
    reload(&gateway, &config("sk-new-90577")).await;
    let mut new = gateway.connect().await;

    fs::write(gateway.home().join("leak"), "old child: sk-old-48213 sk-new-90577\n").unwrap();
    old.send("anything", json!({})).await;
    assert_has(gateway.logged(1, "old child").await, "old child: [secret] [secret]");
    fs::write(gateway.home().join("leak"), "new child: sk-new-90577\n").unwrap();
    new.send("anything", json!({})).await;
    assert_has(gateway.logged(1, "new child").await, "new child: [secret]");
}

#[tokio::test]
async fn a_reload_replaces_a_child_that_hangs_at_start_without_waiting_for_it() {
    let hanging = "[profiles.default]\nmodels = []\ncommand = ['sleep', '600']";
    let setup = Setup::new().with_admin().set("pool.start_timeout", "10m").set("pool.max", "1");
    let gateway = setup.config(hanging).start().await;
    eventually("a child", || !children(gateway.pid).is_empty()).await;
    reload(&gateway, "").await;
    gateway.connect().await.assert_echoes().await;
    assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 200);
    assert!(!gateway.log().contains("did not start"));
}

#[tokio::test]
async fn toolsets_are_checked_for_clashes_under_the_new_profiles() {
    let gateway = Setup::new().with_admin().start().await;
    let _crm = gateway.host(json!({})).await;
    let mut billing = gateway.connect_host("billing").await;
    let offering = |tool| json!({"toolset": "billing", "tools": [read_tool(tool)]});
    billing.ok("gateway/tools/register", offering("lookup")).await;
    let both = "[profiles.default]\ntoolsets = ['crm', 'billing']";
    let error = refused(&gateway, both).await;
    assert_has(error, "jangate.toml:2: profiles.default.toolsets: ");

    billing.ok("gateway/tools/register", offering("invoice")).await;
    reload(&gateway, both).await;
    assert_has(billing.err("gateway/tools/register", offering("lookup")).await, "is taken");
    let _client = gateway.client_calling("invoice").await;
    billing.event("tool_request").await;
}

#[tokio::test]
async fn the_audit_log_can_be_moved_stopped_and_started_and_says_so_itself() {
    let gateway = Setup::new().with_admin().config("audit.enabled = false").start().await;
    let [first, second] = ["first", "second"].map(|name| gateway.home().join(name));
    for config in ["audit.file = 'first'", "audit.file = 'second'", "audit.enabled = false"] {
        reload(&gateway, config).await;
    }
    reload(&gateway, "audit.enabled = false").await;
    rewrite(&gateway, "audit.file = 'second'");
    process::signal(gateway.pid, Signal::HUP);
    gateway.logged(5, "the config is reloaded").await;

    let by_admin = json!({"event": "config_reloaded", "via": "admin", "subject": "local"});
    let lines = audited_reloads(&second, 3).await;
    assert_includes(&lines[1], &by_admin);
    assert_eq!((&lines[2]["via"], &lines[2]["subject"]), (&json!("signal"), &Value::Null));
    audited_reloads(&first, 2).await.iter().for_each(|line| assert_includes(line, &by_admin));
    assert!(!gateway.data_dir().join("audit.jsonl").exists());
}

#[tokio::test]
async fn an_audit_file_that_only_gets_another_size_records_the_reload_once() {
    let mut gateway = Setup::new().with_admin().start().await;
    reload(&gateway, "audit.max_size = '5MiB'").await;
    process::signal(gateway.pid, Signal::TERM);
    gateway.exited().await;
    let audit = fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    assert_eq!(audit.matches("config_reloaded").count(), 1, "{audit}");
}

#[tokio::test]
async fn reloads_need_the_admin_scope_take_turns_and_hold_up_no_stream() {
    let gateway = Setup::new().with_admin().start().await;
    let admin = gateway.token_for("root", &["--scope", "admin"]).await;
    assert_eq!(post_reload(&gateway, "bad").await.0, 401);
    assert_eq!(post_reload(&gateway, &gateway.token).await.0, 403);

    // As another node does while it records its storages. A reload has to wait for it.
    let lock = fs::File::open(gateway.data_dir().join("users/storages.lock")).unwrap();
    lock.lock().unwrap();
    rewrite(&gateway, "[profiles.default]\n[profiles.extra]");
    let reloads = join_all([(); 8].map(|()| post_reload(&gateway, &admin)));
    let meanwhile = async {
        gateway.logged(1, "reloading the config").await;
        gateway.connect().await.assert_echoes().await;
        assert_eq!(connect_status(&gateway, "/v1/rpc?profile=extra").await, 403);
        lock.unlock().unwrap();
    };
    let (replies, ()) = tokio::join!(reloads, meanwhile);
    assert!(replies.iter().all(|(status, _)| *status == 200), "{replies:?}");
    let adders = replies.iter().filter(|(_, report)| report["profilesAdded"] == json!(["extra"]));
    assert_eq!(adders.count(), 1);
}

#[tokio::test]
async fn a_reload_during_a_drain_is_refused_and_does_not_cut_it_short() {
    let mut provider = Provider::start().await;
    let mut gateway = Setup::new().with_admin().provider(&provider).start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.start_turn(&session, "hello").await;
    let request = provider.next().await;
    process::signal(gateway.pid, Signal::TERM);
    gateway.logged(1, "draining").await;

    assert_has(refused(&gateway, &provider.table()).await, "503");
    process::signal(gateway.pid, Signal::HUP);
    gateway.logged(2, "the config is not reloaded").await;
    request.say("still here");
    assert_eq!(text(&client.finish_turn().await), "still here");
    drop(client);
    assert!(gateway.exited().await.success());
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_node_reloads_alone_and_keeps_the_cluster_secret_that_it_started_with() {
    let cluster = Cluster::start(Setup::new).await;
    let [node, other, _] = &cluster.nodes[..] else { unreachable!() };
    let admin = node.token_for("root", &["--scope", "admin"]).await;
    fs::write(cluster.folder.path().join("secret"), "the secret for after the next restart")
        .unwrap();
    rewrite(node, "[profiles.default]\n[profiles.hr]\nscope = 'hr'");
    let report = json!({"profilesAdded": ["hr"], "restartNeeded": ["cluster.secret_file"]});
    assert_includes(&post_reload(node, &admin).await.1, &report);

    let (_, created) = other.request("POST", "/v1/leases", &other.token, Value::Null).await;
    let lease = format!("/v1/leases/{}", created["leaseId"].as_str().unwrap());
    assert_eq!(node.request("DELETE", &lease, &other.token, Value::Null).await.0, 204);
}

/// Sends SIGHUP to `pid` with a bad file, and then with a good one.
async fn assert_sighup_reloads(gateway: &Gateway, pid: i32) {
    let mut client = gateway.connect().await;
    rewrite(gateway, "\n[pool]\nwarm = 'many'");
    process::signal(pid, Signal::HUP);
    assert_has(gateway.logged(1, "the config is not reloaded").await, "jangate.toml:3: pool.warm");
    rewrite(gateway, "[profiles.renamed]");
    process::signal(pid, Signal::HUP);
    gateway.logged(1, "the config is reloaded").await;
    assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 200);
    assert_eq!(connect_status(gateway, "/v1/rpc?profile=renamed").await, 101);
    client.assert_echoes().await;
}

#[tokio::test]
async fn sighup_reloads_when_there_is_no_terminal() {
    let gateway = Setup::new().start().await;
    assert_sighup_reloads(&gateway, gateway.pid).await;
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn sighup_reloads_when_serve_is_process_1() {
    let serve = [binary(), "serve", "--config", "jangate.toml"];
    let launcher = ["unshare", "-Urp", "--kill-child"].into_iter().chain(serve).map(String::from);
    let gateway = Setup::new().launcher(launcher.collect()).start().await;
    let init = children(gateway.pid)[0];
    assert_has(
        fs::read_to_string(format!("/proc/{init}/status")).unwrap(),
        &format!("{init}\t1\n"),
    );
    assert_sighup_reloads(&gateway, init).await;
}

#[tokio::test]
#[ignore = "needs `script`, from util-linux"]
async fn sighup_stops_a_gateway_that_has_a_terminal() {
    let serve = format!("RUST_LOG=off exec {} serve", binary());
    let launcher = ["script", "-qefc", &serve, "/dev/null"].map(String::from);
    let mut gateway = Setup::new().launcher(launcher.into()).start().await;
    let mut client = gateway.connect().await;
    process::signal(children(gateway.pid)[0], Signal::HUP);
    assert_eq!(client.closed().await.0, 1012);
    drop(client);
    assert!(gateway.exited().await.success());
}
