//! `/v1/me/keys`: who may make what, and what is shown and kept of a key.

use jsonwebtoken::get_current_timestamp;

use super::common::*;
use crate::runs::common::{files_with, with};
use crate::support::*;

#[tokio::test]
async fn a_key_is_shown_once_as_the_schemas_say_and_is_never_stored_or_logged() {
    let mut gateway = setup().start().await;
    let token = gateway.token_for("alice", &["--scope", "gold", "--scope", "admin"]).await;
    let expires_at = get_current_timestamp() + 3600;
    let body = json!({"name": "Büro", "expiresAt": expires_at});
    let request = http().post(gateway.url(ROUTE)).bearer_auth(&token).body(body.to_string());
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 201);
    assert_eq!(response.headers()["cache-control"], "no-store");
    let made: Value = response.text().await.unwrap().parse().unwrap();
    let key = Key::of(&made);
    let digits = key.secret.strip_prefix("jgk_").unwrap();
    assert!(digits.len() == 64 && digits.chars().all(|it| it.is_ascii_hexdigit()));
    let shown = json!({
        "keyId": key.id, "name": "Büro", "scopes": ["gold"], "createdBy": "user",
        "createdAt": made["createdAt"], "expiresAt": expires_at, "error": null,
    });
    assert_eq!(made, with(shown.clone(), json!({"key": key.secret})));
    assert!(made["createdAt"].as_u64().unwrap().abs_diff(get_current_timestamp()) < 600);
    let list = gateway.read(ROUTE).await;
    assert_eq!(list, json!({"keys": [shown]}));

    let api = gateway.read("/openapi.json").await;
    for (part, value) in [
        ("/post/requestBody", &body),
        ("/post/responses/201", &made),
        ("/get/responses/200", &list),
    ] {
        let schema = &api["paths"][ROUTE].pointer(part).unwrap()["content"]["application/json"];
        let schema = json!({"allOf": [schema["schema"]], "components": api["components"]});
        assert!(jsonschema::is_valid(&schema, value) && !jsonschema::is_valid(&schema, &json!({})));
    }

    let me =
        json!({"subject": "alice", "scopes": ["gold"], "tokenId": key.id, "expiresAt": expires_at});
    assert_includes(&gateway.me(&key.secret).await, &me);
    let narrow = Key::made(&gateway, &token, json!({"name": "Büro", "scopes": []})).await;
    let me = json!({"scopes": [], "expiresAt": 253_402_300_799_u64});
    assert_includes(&gateway.me(&narrow.secret).await, &me);
    assert_eq!(listed(&gateway, &token, "keyId").await, json!([narrow.id, key.id]));

    assert_refused(sign_in(&gateway, &key.secret[..60]).await, 401, "incomplete or mistyped");
    assert_refused(sign_in(&gateway, UNKNOWN).await, 401, "not known");
    for mistake in [&*key.secret, "%ff", "%00"] {
        let route = format!("{ROUTE}/{mistake}");
        assert_refused(
            gateway.request("DELETE", &route, &token, Value::Null).await,
            404,
            "no API key",
        );
    }
    for (flag, secret) in [("--token-id", &key.secret[..67]), ("--subject", &key.secret)] {
        assert_has(admin_error(&gateway, &["revoke", flag, secret]).await, "not its id");
    }
    assert_eq!(key.revoke(&gateway, &token).await.0, 204);
    assert_eq!(key.revoke(&gateway, &token).await.1["kind"], "unknown_key");
    assert_refused(key.try_it(&gateway).await, 401, "revoked");
    assert_eq!(listed(&gateway, &token, "keyId").await, json!([narrow.id]));

    let token_id = gateway.me(&token).await["tokenId"].take();
    let lines = audited(&mut gateway).await;
    assert_eq!(lines.len(), 3);
    for (line, event) in [(&lines[0], "key_created"), (&lines[2], "key_revoked")] {
        let expected = json!({
            "event": event, "subject": "alice", "keyId": key.id, "tokenId": token_id,
            "scopes": ["gold"], "expiresAt": expires_at,
        });
        assert_includes(line, &expected);
        assert_eq!(line.get("admin"), None);
    }
    for part in [&key.secret[4..36], &narrow.secret[4..36]] {
        assert!(files_with(&gateway, part).is_empty() && !gateway.log().contains(part));
    }
    assert!(!files_with(&gateway, &key.id).is_empty());
}

#[tokio::test]
async fn a_key_gains_nothing_and_makes_no_key_or_token() {
    let plans = "auth.act_as = true\nplans.trial = { scope = 'trial', tokens_per_day = 5 }\n";
    let gateway = Setup::new().with_admin().config(plans).start().await;
    let named = || json!({"name": "x"});
    assert_refused(ask(&gateway, &gateway.token, named()).await, 403, "user_keys = true");
    reload(&gateway, &format!("{plans}{ON}")).await;
    let flags = ["admin", "tools:crm", "act-as", "trial"].map(|scope| ["--scope", scope]);
    let token = gateway.token_for("alice", flags.as_flattened()).await;
    for (scopes, cause) in [
        (json!(["admin"]), "cannot have the scope `admin`"),
        (json!(["tools:crm"]), "cannot have the scope `tools:crm`"),
        (json!(["act-as"]), "cannot have the scope `act-as`"),
        (json!(["trial", "gold"]), "lacks the scope `gold`"),
        (json!([]), "a higher tokens_per_day"),
    ] {
        assert_refused(
            ask(&gateway, &token, json!({"name": "x", "scopes": scopes})).await,
            403,
            cause,
        );
    }

    let (key, other) = (Key::made(&gateway, &token, named()).await, Key::new(&gateway).await);
    assert_eq!(gateway.me(&key.secret).await["scopes"], json!(["trial"]));
    let for_bob = || json!({"subject": "bob"});
    let asked = gateway.request("POST", "/v1/tokens", &key.secret, for_bob()).await;
    assert_refused(asked, 403, "an API key cannot make tokens");
    let acted = gateway.request("POST", "/v1/tokens", &token, json!({"subject": "alice"})).await.1;
    for caller in [&*key.secret, acted["token"].as_str().unwrap()] {
        let list = gateway.request("GET", ROUTE, caller, Value::Null).await;
        for refusal in
            [list, ask(&gateway, caller, named()).await, other.revoke(&gateway, caller).await]
        {
            assert_refused(refusal, 403, "cannot manage API keys");
        }
    }
    let bob = gateway.token_for("bob", &[]).await;
    assert_eq!((other.revoke(&gateway, &bob).await.0, other.try_it(&gateway).await.0), (404, 200));
    assert_eq!(key.revoke(&gateway, &key.secret).await.0, 204);
    assert_eq!(key.try_it(&gateway).await.0, 401);
}

#[tokio::test]
async fn bad_bodies_are_named_and_a_users_keys_are_bounded() {
    let gateway = setup().set("auth.keys_per_user", "2").start().await;
    let (token, now) = (&gateway.token, get_current_timestamp());
    for (body, status, cause) in [
        (json!(["x", null, null]), 400, "a JSON object"),
        (json!({}), 400, "`name`"),
        (json!({"name": " "}), 400, "1 to 100 characters"),
        (json!({"name": "é".repeat(101)}), 400, "1 to 100 characters"),
        (json!({"name": "a\u{1b}[2J"}), 400, "control character"),
        (json!({"name": "x", "subject": "bob"}), 400, "`subject`"),
        (json!({"name": "x", "scopes": "gold"}), 400, "scopes"),
        (json!({"name": "x", "expiresAt": -1}), 400, "expiresAt"),
        (json!({"name": "x", "expiresAt": now}), 400, "has passed"),
        (json!({"name": "x", "expiresAt": now * 1000}), 400, "give seconds"),
        (json!({"name": "x".repeat(17_000)}), 413, ""),
    ] {
        assert_refused(ask(&gateway, token, body).await, status, cause);
    }
    let wide = gateway.token_for("alice", &["--scope", &"s".repeat(9000)]).await;
    assert_refused(ask(&gateway, &wide, json!({"name": "x"})).await, 400, "name fewer");

    let _kept = Key::made(&gateway, token, json!({"name": "é".repeat(100)})).await;
    for round in 0..20 {
        let key = Key::new(&gateway).await;
        if round == 0 {
            assert_refused(ask(&gateway, token, json!({"name": "x"})).await, 429, "keys_per_user");
        }
        assert_eq!(key.revoke(&gateway, token).await.0, 204);
    }
    assert_refused(ask(&gateway, token, json!({"name": "x"})).await, 429, "revoked 20 API keys");
    Key::from_admin(&gateway, "alice", &[]).await;
    assert_eq!(listed(&gateway, token, "createdBy").await, json!(["admin", "user"]));
}
