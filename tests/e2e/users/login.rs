//! Issuers that publish their keys.

use axum::routing::get;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use jsonwebtoken::Algorithm::{self, *};

use crate::support::*;

async fn status(gateway: &Gateway, token: &str) -> u16 {
    gateway.request("GET", "/v1/me", token, json!(null)).await.0
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn a_real_providers_token_works_by_discovery_alone() {
    let (_provider, issuer) = node_server("oidc-provider.mjs", &[]).await;
    let token = async |form: &str| {
        let request =
            http().post(format!("{issuer}/token")).basic_auth("service", Some("password"));
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let granted =
            HttpLease::outcome(request.body(format!("grant_type=client_credentials&{form}")))
                .await
                .1;
        granted["access_token"].as_str().unwrap().to_owned()
    };
    let config = format!(
        "[[auth.issuers]]\nissuer = '{issuer}'\naudience = 'urn:agents'\n[profiles.default]\nscope = 'chat'"
    );
    let gateway = Setup::new().config(&config).start().await;
    gateway
        .try_connect("/v1/rpc", &token("resource=urn:agents&scope=chat").await)
        .await
        .unwrap()
        .assert_echoes()
        .await;
    for (form, refusal) in [("resource=urn:agents", 403), ("resource=urn:other&scope=chat", 401)] {
        assert_eq!(
            gateway.try_connect("/v1/rpc", &token(form).await).await.err().unwrap().0,
            refusal
        );
    }
}

#[tokio::test]
async fn each_kind_of_signing_key_counts_and_other_entries_are_skipped_one_by_one() {
    let named = |algorithm: Algorithm| SigningKey::new(algorithm, &format!("{algorithm:?}"));
    let good = [RS256, RS512, PS256, ES256, ES384, EdDSA].map(named);
    let (mut unlabelled, mut encrypting, secret) = (named(PS384), named(RS384), named(HS256));
    unlabelled.jwk.as_object_mut().unwrap().remove("alg");
    encrypting.jwk["use"] = json!("enc");
    let mut keys = vec![
        json!("junk"),
        json!({"kty": "AKP", "alg": "ML-DSA-65"}),
        json!({"kty": "RSA", "n": "!", "e": "!"}),
    ];
    keys.extend(
        [&encrypting, &secret, &unlabelled].into_iter().chain(&good).map(|key| key.jwk.clone()),
    );
    let issuer = Issuer::start(json!(keys)).await;
    let gateway = Setup::new().config(&issuer.table()).start().await;

    for key in good.iter().chain([&unlabelled]) {
        assert_eq!(status(&gateway, &key.sign(issuer.claims("ada"))).await, 200, "{}", key.jwk);
    }
    let [mut relabelled, ..] = good;
    relabelled.header.alg = PS256;
    for key in [encrypting, secret, relabelled, named(ES256)] {
        assert_eq!(status(&gateway, &key.sign(issuer.claims("ada"))).await, 401, "{}", key.jwk);
    }
}

#[tokio::test]
async fn unknown_key_ids_cause_one_fetch_a_cooldown() {
    let known = SigningKey::new(ES256, "known");
    let issuer = Issuer::start(json!([known.jwk])).await;
    let gateway =
        Setup::new().config(&issuer.table()).set("auth.jwks_cooldown", "1h").start().await;
    for _ in 0..2 {
        let tokens: Vec<_> = (0..20)
            .map(|id| SigningKey::new(ES256, &id.to_string()).sign(issuer.claims("a")))
            .collect();
        assert_eq!(join_all(tokens.iter().map(|token| status(&gateway, token))).await, [401; 20]);
    }
    assert_eq!(
        (status(&gateway, &known.sign(issuer.claims("a"))).await, issuer.fetches()),
        (200, 1)
    );
}

#[tokio::test]
async fn keys_rotate_without_a_restart_and_outlast_an_outage() {
    let (old, new) = (SigningKey::new(ES256, "old"), SigningKey::new(ES256, "new"));
    let issuer = Issuer::start(json!([])).await;
    issuer.publish(None);
    let setup = Setup::new().config(&issuer.table()).without_rates();
    let gateway =
        setup.set("auth.jwks_cooldown", "1ms").set("auth.jwks_refresh", "1ms").start().await;
    let becomes = async |key: &SigningKey, expected| {
        soon("the status", async {
            while status(&gateway, &key.sign(issuer.claims("a"))).await != expected {}
        })
        .await
    };
    assert_eq!(status(&gateway, &old.sign(issuer.claims("a"))).await, 503);
    issuer.publish(Some(json!([old.jwk])));
    becomes(&old, 200).await;

    issuer.publish(None);
    let before = issuer.fetches();
    while issuer.fetches() < before + 3 {
        assert_eq!(status(&gateway, &old.sign(issuer.claims("a"))).await, 200);
    }
    assert_has(gateway.logged(1, "cannot fetch an issuer's keys").await, "502");
    issuer.publish(Some(json!([new.jwk])));
    becomes(&old, 401).await;
    becomes(&new, 200).await;
}

#[tokio::test]
async fn a_mismatch_tells_the_operator_both_values_and_the_client_neither() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let gateway = Setup::new().config(&issuer.table()).start().await;
    let url = &issuer.url;
    for (claim, value, cause) in [
        ("iss", &**url, format!("expected {url}/, received {url}")),
        ("aud", "other", "expected agents, received".into()),
    ] {
        let mut claims = issuer.claims("a");
        claims[claim] = json!(value);
        let token = key.sign(claims);
        assert!(!gateway.me(&token).await.to_string().contains("expected"));
        gateway.logged(1, &cause).await;
        assert!(!gateway.log().contains(token.split('.').nth(1).unwrap()));
    }
}

#[tokio::test]
async fn a_key_that_was_withdrawn_during_a_quiet_time_is_not_used_once() {
    let (old, new) = (SigningKey::new(ES256, "old"), SigningKey::new(ES256, "new"));
    let issuer = Issuer::start(json!([old.jwk])).await;
    let setup = Setup::new().config(&issuer.table()).set("auth.jwks_cooldown", "1h");
    let gateway = setup.set("auth.jwks_refresh", "1ns").start().await;
    let [by_old, by_new] = [&old, &new].map(|key| key.sign(issuer.claims("a")));
    assert_eq!(status(&gateway, &by_old).await, 200);
    issuer.publish(Some(json!([new.jwk])));
    assert_eq!((status(&gateway, &by_old).await, issuer.fetches()), (401, 2));

    issuer.publish(None);
    for _ in 0..3 {
        assert_eq!((status(&gateway, &by_new).await, issuer.fetches()), (200, 3));
    }
}

#[tokio::test]
async fn numbers_in_keys_are_read_as_issuers_write_them() {
    let respelled = |algorithm, names: &[&str], respell: fn(Vec<u8>) -> String| {
        let mut key = SigningKey::new(algorithm, &format!("{algorithm:?}"));
        for name in names {
            let bytes = URL_SAFE_NO_PAD.decode(key.jwk[name].as_str().unwrap()).unwrap();
            key.jwk[name] = json!(respell(bytes));
        }
        key
    };
    let after_a_zero = |bytes| URL_SAFE_NO_PAD.encode([vec![0], bytes].concat());
    let without_zeros = |bytes: Vec<u8>| {
        URL_SAFE_NO_PAD.encode(bytes.into_iter().skip_while(|it| *it == 0).collect::<Vec<_>>())
    };
    let short = std::iter::repeat_with(|| respelled(ES256, &["x"], without_zeros))
        .find(|key| key.jwk["x"].as_str().unwrap().len() < 43);
    let keys = [
        respelled(RS256, &["n", "e"], after_a_zero),
        respelled(PS256, &["n"], |bytes| STANDARD.encode(bytes)),
        respelled(ES384, &["x", "y"], after_a_zero),
        respelled(EdDSA, &["x"], |bytes| STANDARD.encode(bytes)),
        short.unwrap(),
    ];
    let issuer = Issuer::start(keys.iter().map(|key| key.jwk.clone()).collect()).await;
    let gateway = Setup::new().config(&issuer.table()).start().await;
    for key in keys {
        assert_eq!(status(&gateway, &key.sign(issuer.claims("a"))).await, 200, "{}", key.jwk);
    }
}

#[tokio::test]
async fn an_issuers_json_is_mended_and_bounded() {
    let key = SigningKey::new(ES256, "k");
    let set = |note: &str| format!("\u{feff}{{\"note\": {note}, \"keys\": [{}]}}", key.jwk);
    let (cut, dense) = (set(r#""cut \ud83d""#), set(&format!("[{}0]", "0,".repeat(200_000))));
    let routes = axum::Router::new().route("/cut", get(cut)).route("/dense", get(dense));
    let address = serve(routes).await;
    let tables = ["cut", "dense"].map(|name| {
        format!("[[auth.issuers]]\nissuer = '{name}'\naudience = 'a'\njwks_url = 'http://{address}/{name}'\nsubject_claim = 'id'\n")
    });
    let gateway = Setup::new().config(&tables.concat()).start().await;
    let token = |more: &str| {
        let claims = format!(r#"{{"aud": "a", "exp": 4000000000, {more}}}"#);
        let claims = serde_json::value::RawValue::from_string(claims).unwrap();
        jsonwebtoken::encode(&key.header, &claims, &key.key).unwrap()
    };
    for (claims, expected) in [
        (r#""iss": "cut", "id": "ada", "name": "Ada \ud83d""#, 200),
        (r#""iss": "cut", "id": "ada\ud83d""#, 401),
        (r#""iss": "dense", "id": "ada""#, 503),
    ] {
        assert_eq!(status(&gateway, &token(claims)).await, expected, "{claims}");
    }
    gateway.logged(1, "over the limit of 100000 values").await;

    let mut client =
        gateway.try_connect("/v1/rpc", &token(r#""iss": "cut", "id": "a""#)).await.unwrap();
    let long = token(&format!(r#""iss": "cut", "id": "a", "x": [{}0]"#, "0,".repeat(40_000)));
    assert_has(client.err("gateway/auth", json!({"token": long})).await, "over the limit");
}

#[tokio::test]
async fn a_token_that_is_typed_as_something_else_is_refused() {
    let mut key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let table = format!("{}\ntoken_types = ['own+JWT']", issuer.table());
    let gateway = Setup::new().config(&table).start().await;
    let logout = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
    for (typ, (claim, value), expected) in [
        (None, ("typ", json!("Bearer")), 200),
        (Some("jwt"), ("type", json!("access")), 200),
        (Some("application/AT+JWT"), ("events", json!({"concerts": 2})), 200),
        (Some("application/own+jwt"), ("x", json!(0)), 200),
        (Some("logout+jwt"), ("x", json!(0)), 401),
        (Some("application/secevent+jwt"), ("x", json!(0)), 401),
        (Some("dpop+jwt"), ("x", json!(0)), 401),
        (Some("JWT"), ("events", logout), 401),
        (Some("JWT"), ("typ", json!("ID")), 401),
        (None, ("typ", json!("Offline")), 401),
        (None, ("token_type", json!("refresh")), 401),
    ] {
        let mut claims = issuer.claims("a");
        (key.header.typ, claims[claim]) = (typ.map(Into::into), value);
        assert_eq!(status(&gateway, &key.sign(claims)).await, expected, "{typ:?} {claim}");
    }
    gateway.logged(1, "received logout+jwt, which the issuer's token_types lacks").await;
}

#[tokio::test]
async fn only_an_issuer_that_opts_in_grants_admin_or_a_toolset() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let issuers = [
        ("none", "[]", json!(["chat"])),
        ("some", "['tools:erp']", json!(["chat", "tools:erp"])),
        ("all", "['admin', 'tools:*']", json!(["chat", "admin", "tools:crm", "tools:erp"])),
    ];
    let tables = issuers.iter().map(|(name, grants, _)| {
        format!(
            "[[auth.issuers]]\nissuer = '{}/{name}'\naudience = 'a'\ngrants = {grants}\n",
            issuer.url
        )
    });
    let gateway = Setup::with_crm().with_admin().config(&tables.collect::<String>()).start().await;
    for (name, _, scopes) in issuers {
        let iss = format!("{}/{name}", issuer.url);
        let token = key.sign(
            json!({"iss": iss, "aud": "a", "sub": "s", "scope": "chat admin tools:crm tools:erp"}),
        );
        assert_eq!(gateway.me(&token).await["scopes"], scopes);
        let pool = http().get(gateway.admin_url("/admin/pool")).bearer_auth(&token);
        let (status, pool) = HttpLease::outcome(pool).await;
        let tools = json!({"toolset": "crm", "tools": [read_tool("t")]});
        let refusal = match gateway.try_connect("/v1/tools", &token).await {
            Ok(mut host) => {
                host.call("gateway/tools/register", tools).await["error"]["message"].take()
            }
            Err((_, mut problem)) => problem["detail"].take(),
        };
        if name == "all" {
            assert_eq!((status, refusal), (200, Value::Null));
        } else {
            assert_eq!(status, 403);
            assert_has(pool["detail"].as_str().unwrap(), "grants = [\"admin\"]");
            assert_has(refusal.as_str().unwrap(), "grants = [\"tools:crm\"]");
        }
    }
}
