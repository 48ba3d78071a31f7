//! `jangate admin keys`.

use jsonwebtoken::get_current_timestamp;

use super::common::*;
use crate::support::*;

async fn page(gateway: &Gateway, flags: &[&str]) -> Value {
    gateway.admin(&[&["keys", "list", "--json"], flags].concat()).await.parse().unwrap()
}

#[tokio::test]
async fn an_operator_makes_lists_and_revokes_keys_while_users_cannot() {
    let mut gateway = Setup::new().with_admin().start().await;
    let create = ["keys", "create", "--subject", "bob", "--name", "chat app"];
    let printed = gateway
        .admin(&[&create[..], &["--scope", "b", "--scope", "a", "--ttl", "1h"]].concat())
        .await;
    let me = gateway.me(printed.strip_suffix('\n').unwrap()).await;
    assert_includes(&me, &json!({"issuer": "jangate", "subject": "bob", "scopes": ["a", "b"]}));
    assert!(me["expiresAt"].as_u64().unwrap().abs_diff(get_current_timestamp() + 3600) < 600);
    let root = Key::from_admin(&gateway, "root", &["--scope", "admin"]).await;
    let alices = Key::from_admin(&gateway, "alice", &[]).await;

    let table = gateway.admin(&["keys", "list", "--subject", "bob", "--token", &root.secret]).await;
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let id = me["tokenId"].as_str().unwrap();
    assert_eq!((lines.len(), lines[0][0]), (2, "keyId"));
    assert_eq!(lines[1][..8], [id, "chat", "app", "bob", "-", "jangate", "a,b", "admin"]);
    let first = page(&gateway, &["--limit", "2"]).await;
    assert_eq!([&first["keys"][0]["keyId"], &first["keys"][1]["keyId"]], [&alices.id, &root.id]);
    let second = page(&gateway, &["--cursor", first["nextCursor"].as_str().unwrap()]).await;
    assert_eq!((&second["keys"][0]["keyId"], &second["nextCursor"]), (&json!(id), &Value::Null));
    assert!(!format!("{table}{first}{second}").contains("jgk_"));

    for (flags, cause) in [
        (["--token", &*root.secret], "an API key cannot manage API keys"),
        (["--scope", "act-as"], "cannot make tokens"),
        (["--tenant", "acme"], "admits no user of this issuer and tenant"),
        (["--issuer", "https://other.test"], "admits no user of this issuer and tenant"),
        (["--ttl", "0s"], "at least 1s"),
    ] {
        assert_has(admin_error(&gateway, &[&create[..], &flags].concat()).await, cause);
    }
    assert_has(admin_error(&gateway, &["keys", "list", "--cursor", "x"]).await, "nextCursor");

    // Its revocation is not among the operator's, and cannot be lifted.
    assert_eq!(gateway.admin(&["keys", "revoke", &root.id]).await, "");
    assert_has(admin_error(&gateway, &["keys", "revoke", &root.id]).await, "no API key");
    assert_has(admin_error(&gateway, &["unrevoke", "--token-id", &root.id]).await, "no such");
    assert!(!gateway.admin(&["revocations"]).await.contains(&root.id));
    assert_refused(root.try_it(&gateway).await, 401, "revoked");
    assert_eq!(alices.revoke(&gateway, &gateway.token).await.0, 204);

    let lines = audited(&mut gateway).await;
    let told = lines.iter().map(|it| json!([it["event"], it["subject"], it["admin"]["subject"]]));
    let expected = json!([
        ["key_created", "bob", "local"],
        ["key_created", "root", "local"],
        ["key_created", "alice", "local"],
        ["key_revoked", "root", "local"],
        ["key_revoked", "alice", null],
    ]);
    assert_eq!(told.collect::<Value>(), expected);
}
