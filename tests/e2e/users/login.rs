//! Issuers that publish their keys.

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

/// The tables in docs/login.md, with each vendor's host replaced by the test's.
#[tokio::test]
async fn the_manuals_recipes_take_each_vendors_access_tokens_and_not_its_id_tokens() {
    let key = SigningKey::new(RS256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let manual = std::fs::read_to_string(in_repository("docs/login.md")).unwrap();
    let recipes = manual.split_once("## Recipes").unwrap().1.split("```toml").skip(1);
    let mut config: String = recipes.map(|block| block.split_once("```").unwrap().0).collect();
    let hosts = "TENANT.auth0.com keycloak.example.com login.microsoftonline.com cognito-idp.REGION.amazonaws.com PROJECT.supabase.co";
    for host in hosts.split(' ') {
        config = config.replace(&format!("https://{host}"), &issuer.url);
    }
    let gateway = Setup::new().config(&config).start().await;
    let at = |path: &str| format!("{}{path}", issuer.url);
    let vendors = [
        (
            json!({"iss": at("/"), "sub": "auth0|1", "aud": ["https://agent.example.com", at("/userinfo")], "scope": "openid", "permissions": ["chat"]}),
            json!({"subject": "auth0|1", "scopes": ["chat"]}),
            json!({"aud": "CLIENT_ID"}),
        ),
        (
            json!({"iss": at("/realms/REALM"), "sub": "u", "aud": ["jangate", "account"], "scope": "email", "resource_access": {"jangate": {"roles": ["chat"]}}}),
            json!({"subject": "u", "scopes": ["chat"]}),
            json!({"aud": "web-app"}),
        ),
        (
            json!({"iss": at("/TENANT_ID/v2.0"), "sub": "pairwise", "oid": "o", "tid": "t", "aud": "API_CLIENT_ID", "scp": "chat", "roles": ["admin"], "uti": "i"}),
            json!({"subject": "o", "tenant": "t", "scopes": ["chat", "admin"], "tokenId": "i"}),
            json!({"aud": "WEB_CLIENT_ID"}),
        ),
        (
            json!({"iss": "https://sts.windows.net/TENANT_ID/", "oid": "o", "tid": "t", "aud": "api://API_CLIENT_ID", "scp": "chat"}),
            json!({"subject": "o", "scopes": ["chat"]}),
            json!({"aud": "WEB_CLIENT_ID"}),
        ),
        (
            json!({"iss": at("/POOL_ID"), "sub": "u", "client_id": "APP_CLIENT_ID", "token_use": "access", "cognito:groups": ["chat"]}),
            json!({"subject": "u", "scopes": ["chat"]}),
            json!({"token_use": "id"}),
        ),
        (
            json!({"iss": at("/auth/v1"), "sub": "u", "aud": "authenticated", "role": "authenticated", "is_anonymous": false, "app_metadata": {"scopes": ["chat"]}}),
            json!({"subject": "u", "scopes": ["chat"]}),
            json!({"is_anonymous": true}),
        ),
    ];
    for (mut claims, expected, spoiler) in vendors {
        assert_includes(&gateway.me(&key.sign(claims.clone())).await, &expected);
        claims.as_object_mut().unwrap().extend(spoiler.as_object().unwrap().clone());
        assert_eq!(status(&gateway, &key.sign(claims.clone())).await, 401, "{claims}");
    }
    let without_client_id =
        json!({"iss": at("/POOL_ID"), "sub": "u", "aud": "APP_CLIENT_ID", "token_use": "access"});
    assert_has(gateway.me(&key.sign(without_client_id)).await, "`client_id`");
}
