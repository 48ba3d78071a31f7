//! What ends a key, and what ends with it.

use jsonwebtoken::Algorithm::ES256;
use jsonwebtoken::get_current_timestamp;

use super::common::*;
use crate::runs::common::{assert_ended, calling};
use crate::support::*;

/// A socket, an event stream, a waiting run and a schedule, all admitted by one of alice's keys.
pub struct Admitted {
    socket: Peer,
    events: Events,
    run: Run,
    schedule: String,
}

impl Admitted {
    pub async fn by(key: &Key, gateway: &Gateway) -> Self {
        let run = gateway.runs_with(&key.secret).start(calling(json!({}))).await;
        run.pending().await;
        Self {
            socket: key.socket(gateway, "/v1/rpc").await,
            events: HttpLease::create(&gateway.url(""), &key.secret).await.events(None).await,
            run: gateway.runs().run(&run.id),
            schedule: key.schedule(gateway).await,
        }
    }

    async fn assert_disconnected(&mut self, cause: &str) {
        assert_closes(&mut self.socket, cause).await;
        assert_eq!(self.events.closed().await, 4401);
    }

    pub async fn assert_revoked(mut self, gateway: &Gateway, cause: &str) {
        self.assert_disconnected(cause).await;
        assert_ended(&self.run.reaches("cancelled").await, "cancelled", "revoked");
        let is_paused = async || gateway.read(&self.schedule).await["error"]["kind"] == "revoked";
        until_it_says("the schedule's pause", is_paused).await;
    }
}

#[tokio::test]
async fn revoking_a_key_the_token_that_made_it_or_its_user_ends_all_that_it_admitted() {
    let gateway = setup().start().await;
    let maker = gateway.token_for("alice", &[]).await;
    let (first, spared) = (Key::new(&gateway).await, Key::new(&gateway).await);
    let second = Key::made(&gateway, &maker, json!({"name": "x"})).await;
    let (of_first, of_second) =
        (Admitted::by(&first, &gateway).await, Admitted::by(&second, &gateway).await);
    let mut socket = spared.socket(&gateway, "/v1/rpc").await;

    assert_eq!(first.revoke(&gateway, &gateway.token).await.0, 204);
    of_first.assert_revoked(&gateway, "the token has been revoked").await;
    assert_eq!(of_second.run.get().await["status"], "waiting");
    let maker_id = gateway.me(&maker).await["tokenId"].take();
    gateway.admin(&["revoke", "--token-id", maker_id.as_str().unwrap()]).await;
    let cause = "the token that made this API key has been revoked";
    of_second.assert_revoked(&gateway, cause).await;
    assert_eq!(listed(&gateway, &gateway.token, "error").await, json!([cause, null]));

    socket.handshake().await;
    gateway.admin(&["revoke", "--subject", "alice"]).await;
    assert_closes(&mut socket, "revoked").await;
    assert_refused(spared.try_it(&gateway).await, 401, "revoked");
    let create = ["keys", "create", "--subject", "alice", "--name", "x"];
    assert_has(admin_error(&gateway, &create).await, "this user is revoked");
    gateway.admin(&["unrevoke", "--subject", "alice"]).await;
    assert_eq!((spared.try_it(&gateway).await.0, first.try_it(&gateway).await.0), (200, 401));
}

#[tokio::test]
async fn expiry_ends_connections_after_a_warning_and_leaves_the_rest_to_a_revocation() {
    let gateway = setup().set("auth.expiry_grace", "1ms").start().await;
    let body = json!({"name": "x", "expiresAt": get_current_timestamp() + 15});
    let key = Key::made(&gateway, &gateway.token, body).await;
    let mut admitted = Admitted::by(&key, &gateway).await;
    assert_has(json!(admitted.socket.until("gateway/notice").await), "token_expiring");
    admitted.assert_disconnected("expired").await;
    assert_refused(key.try_it(&gateway).await, 401, "expired");
    assert_eq!(listed(&gateway, &gateway.token, "error").await, json!(["the token has expired"]));
    assert_eq!(admitted.run.get().await["status"], "waiting");
    assert_eq!(gateway.read(&admitted.schedule).await["paused"], false);
    assert_eq!(key.revoke(&gateway, &gateway.token).await.0, 204);
    admitted.run.reaches("cancelled").await;
}

#[tokio::test]
async fn turning_user_keys_off_suspends_those_that_users_made() {
    let gateway = setup().start().await;
    let (own, given) = (Key::new(&gateway).await, Key::from_admin(&gateway, "alice", &[]).await);
    let mut admitted = Admitted::by(&own, &gateway).await;
    reload(&gateway, "profiles.default.schedules = true").await;
    admitted.assert_disconnected("turned off").await;
    admitted.run.reaches("cancelled").await;
    assert_refused(own.try_it(&gateway).await, 401, "turned off");
    assert_eq!(given.try_it(&gateway).await.0, 200);
    assert_eq!(listed(&gateway, &gateway.token, "createdBy").await, json!(["admin", "user"]));
    reload(&gateway, ON).await;
    assert_eq!(own.try_it(&gateway).await.0, 200);
    assert_eq!(gateway.read(&admitted.schedule).await["paused"], false);
}

#[tokio::test]
async fn a_key_is_judged_by_its_issuers_table_of_the_day_and_follows_same_as() {
    let signer = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([signer.jwk])).await;
    let [old, new] = ["old", "new"].map(|name| format!("{}/{name}", issuer.url));
    let table = |name: &str, more: &str| {
        format!("[[auth.issuers]]\nissuer = '{name}'\naudience = 'agents'\n{more}\n")
    };
    let without_old = format!("{ON}auth.local = true\n{}", table(&new, ""));
    let config = |of_old: &str| format!("{without_old}{}", table(&old, of_old));
    let token = |iss: &str| {
        signer.sign(json!({"iss": iss, "aud": "agents", "sub": "ada", "scope": "chat"}))
    };
    let granting = config("grants = ['tools:*']\nrequire_scope = 'chat'");
    let gateway = Setup::with_crm().with_admin().config(&granting).start().await;
    let bare = json!({"name": "x", "scopes": []});
    assert_refused(ask(&gateway, &token(&old), bare).await, 400, "issuer requires `chat`");
    let key = Key::made(&gateway, &token(&old), json!({"name": "before"})).await;
    let create = ["keys", "create", "--subject", "crm", "--name", "x", "--scope", "tools:crm"];
    assert_has(admin_error(&gateway, &create).await, "could be more than one user");
    let in_new = [&create[..], &["--issuer", &new]].concat();
    assert_has(admin_error(&gateway, &in_new).await, "may not grant `tools:crm`");
    let flags = ["--issuer", &old, "--scope", "tools:crm", "--scope", "chat"];
    let service = Key::from_admin(&gateway, "crm", &flags).await;
    let (mut host, mut socket) =
        (service.socket(&gateway, "/v1/tools").await, key.socket(&gateway, "/v1/rpc").await);

    reload(&gateway, &config(&format!("same_as = '{new}'"))).await;
    assert_closes(&mut host, "may no longer grant `tools:crm`").await;
    assert_eq!(gateway.me(&service.secret).await["scopes"], json!(["chat"]));
    socket.handshake().await;
    assert_eq!(gateway.me(&key.secret).await["issuer"], new);
    let during = Key::made(&gateway, &token(&old), json!({"name": "during"})).await;
    assert_eq!(listed(&gateway, &token(&new), "name").await, json!(["during", "before"]));

    // Once the names part again, each key is listed for the user whom it signs in.
    reload(&gateway, &config("")).await;
    assert_eq!(gateway.me(&during.secret).await["issuer"], old);
    assert_eq!(listed(&gateway, &token(&old), "name").await, json!(["during", "before"]));
    assert_eq!(listed(&gateway, &token(&new), "name").await, json!([]));

    reload(&gateway, &without_old).await;
    assert_closes(&mut socket, "issuer is not trusted").await;
    assert_refused(key.try_it(&gateway).await, 401, "issuer is not trusted");
}

#[tokio::test]
async fn a_key_keeps_its_own_schedules_going_and_no_others() {
    let mut gateway = setup().restartable().start().await;
    let key = Key::new(&gateway).await;
    let (own, other) = (key.schedule(&gateway).await, schedule(&gateway, &gateway.token).await);
    gateway.kill().await;
    edit_records(&gateway, "UPDATE schedules SET renewed_micros = 1");
    gateway.start_again().await;
    assert_eq!(key.try_it(&gateway).await.0, 200);
    gateway.stop().await;
    edit_records(&gateway, "UPDATE schedules SET next_at = 1400000000000");
    gateway.start_again().await;
    let read = async |route| gateway.request("GET", route, &key.secret, Value::Null).await.1;
    until_it_says("one to expire", async || read(&other).await["error"]["kind"] == "expired").await;
    until_it_says("one to fire", async || read(&own).await["lastRunId"].is_string()).await;
}

#[tokio::test]
async fn a_later_plan_suspends_a_key_that_would_get_round_it() {
    let gateway = setup().start().await;
    let token = gateway.token_for("alice", &["--scope", "trial"]).await;
    let whole = Key::made(&gateway, &token, json!({"name": "whole"})).await;
    let bare = Key::made(&gateway, &token, json!({"name": "bare", "scopes": []})).await;
    let mut admitted = Admitted::by(&bare, &gateway).await;
    reload(&gateway, &format!("{ON}plans.trial = {{ scope = 'trial', tokens_per_day = 5000 }}"))
        .await;
    admitted.assert_disconnected("plan").await;
    admitted.run.reaches("cancelled").await;
    assert_refused(bare.try_it(&gateway).await, 401, "a higher tokens_per_day");
    assert_eq!(whole.try_it(&gateway).await.0, 200);
}
