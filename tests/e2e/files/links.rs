//! `/v1/shared-files`, by token and by link.

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::routes_client::*;
use crate::runs::common::{files, with};
use crate::support::*;

const ID: &str = "0123456789abcdef0123456789abcdef";
const OTHER_ID: &str = "ffffffffffffffffffffffffffffffff";
const ROUTE: &str = "/v1/shared-files/0123456789abcdef0123456789abcdef";

/// Leaves a snapshot in a user's folder, in version 1 of the format that `share_file` writes.
fn share(user_folder: &Path, id: &str, changes: Value) {
    let folder = user_folder.join("state/share/jangate/shared-files/v1").join(id);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("content"), "chart").unwrap();
    let description = json!({"version": 1, "name": "é.png", "mediaType": "image/png", "size": 5, "threadId": "t"});
    let description = with(description, changes);
    fs::write(folder.join("file.json"), description.to_string()).unwrap();
}

async fn start(setup: Setup) -> Gateway {
    let gateway = setup.start().await;
    share(&folder_of(&gateway, "alice"), ID, json!({}));
    gateway
}

async fn link(gateway: &Gateway, token: &str) -> String {
    let (status, link) =
        gateway.request("POST", &format!("{ROUTE}/link"), token, Value::Null).await;
    assert_eq!(status, 200, "{link}");
    link["url"].as_str().unwrap().into()
}

async fn follow(url: &str) -> (u16, Value) {
    HttpLease::outcome(http().get(url)).await
}

#[tokio::test]
async fn its_owner_downloads_links_and_deletes_a_shared_file_and_nobody_else_does() {
    let mut gateway = start(with_files()).await;
    let bob = gateway.token_for("bob", &[]).await;
    for (method, end) in [("GET", ""), ("POST", "/link"), ("DELETE", "")] {
        for (route, token) in [
            (ROUTE, &bob),
            (&format!("/v1/shared-files/{OTHER_ID}"), &gateway.token),
            (&format!("/v1/shared-files/..%2fv1%2f{ID}"), &gateway.token),
        ] {
            let reply = gateway.request(method, &format!("{route}{end}"), token, Value::Null).await;
            assert_refused(reply, 404, "you have no shared file with this id");
        }
    }

    let url = link(&gateway, &gateway.token).await;
    assert!(url.starts_with(&gateway.url(&format!("{ROUTE}?signature="))), "{url}");
    for request in [http().get(gateway.url(ROUTE)).bearer_auth(&gateway.token), http().get(&url)] {
        let response = request.header("range", "bytes=1-").send().await.unwrap();
        let header = |name| response.headers()[name].to_str().unwrap();
        assert_eq!(
            (header("content-type"), header("x-content-type-options")),
            ("image/png", "nosniff")
        );
        assert_eq!(
            header("content-disposition"),
            "attachment; filename=\"_.png\"; filename*=UTF-8''%C3%A9.png"
        );
        assert_eq!(response.text().await.unwrap(), "hart");
    }
    assert_eq!(gateway.request("DELETE", ROUTE, &gateway.token, Value::Null).await.0, 204);
    assert_eq!(follow(&url).await.0, 404);
    assert!(files(&folder_of(&gateway, "alice")).is_empty());

    gateway.stop().await;
    let log = fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    assert_has(&log, &format!(r#""bytes":4,"via":"link","sharedFile":"{ID}""#));
    assert!(!(log + &gateway.log()).contains(url.rsplit('.').next().unwrap()));
}

#[tokio::test]
async fn a_bad_description_breaks_no_header_and_a_newer_one_is_refused() {
    let gateway = start(with_files()).await;
    let (folder, url) = (folder_of(&gateway, "alice"), link(&gateway, &gateway.token).await);
    share(&folder, ID, json!({"mediaType": "a\r\nb: c", "name": "d\r\ne: f"}));
    let response = http().get(&url).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/octet-stream");
    assert_has(response.headers()["content-disposition"].to_str().unwrap(), "d__e: f");
    share(&folder, ID, json!({"version": 2}));
    assert_refused(follow(&url).await, 409, "newer jangate");
}

#[tokio::test]
async fn a_link_is_good_for_reading_one_file_for_five_minutes_and_is_no_token() {
    let gateway = start(with_files()).await;
    share(&folder_of(&gateway, "alice"), OTHER_ID, json!({}));
    let now = || UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let (before, route) = (now(), format!("{ROUTE}/link"));
    let link = gateway.request("POST", &route, &gateway.token, Value::Null).await.1;
    assert!((before..=now()).contains(&(link["expiresAt"].as_u64().unwrap() - 300_000)));
    let url = link["url"].as_str().unwrap();
    let (start, signature) = url.split_once('=').unwrap();
    let (pass, tag) = signature.split_once('.').unwrap();
    let changed = |key: &str, value: Value| {
        let mut pass: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(pass).unwrap()).unwrap();
        pass[key] = value;
        URL_SAFE_NO_PAD.encode(pass.to_string())
    };
    for bad in [
        url.replace(ID, OTHER_ID),
        format!("{start}={}.{tag}", changed("expiresAt", json!(u64::MAX))),
        format!("{start}={pass}."),
        format!("{start}="),
        format!("{start}={}", gateway.token),
    ] {
        assert_refused(follow(&bad).await, 401, "signature does not match");
    }
    assert_eq!(gateway.request("GET", ROUTE, signature, Value::Null).await.0, 401);
    assert_eq!(HttpLease::outcome(http().delete(url)).await.0, 401);
    assert_eq!(HttpLease::outcome(http().post(url.replace('?', "/link?"))).await.0, 401);

    // Signs as the gateway would have done earlier.
    let key: Value =
        serde_json::from_slice(&fs::read(gateway.data_dir().join("signing-key.json")).unwrap())
            .unwrap();
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
    };
    let key = sign(&hex::decode(key["secret"].as_str().unwrap()).unwrap(), "file links");
    let expiring = |at: u64| {
        let pass = changed("expiresAt", json!(at));
        let tag = URL_SAFE_NO_PAD.encode(sign(key.as_ref(), &format!("{pass}.{ID}")));
        format!("{start}={pass}.{tag}")
    };
    assert_eq!(follow(&expiring(now() + 100_000)).await.0, 200);
    assert_refused(follow(&expiring(now())).await, 401, "the link has expired");
}

#[tokio::test]
async fn a_link_stops_at_the_revocation_of_its_user_token_or_actor() {
    let gateway = start(with_files().with_admin().set("auth.act_as", "true")).await;
    let app = gateway.token_for("app", &["--scope", "act-as"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "alice"})).await.1;
    let own = link(&gateway, &gateway.token).await;
    let acted = link(&gateway, issued["token"].as_str().unwrap()).await;
    let me = gateway.me(&gateway.token).await;
    for (flag, name, expected) in [
        ("--subject", "alice", (401, 401)),
        ("--token-id", me["tokenId"].as_str().unwrap(), (401, 200)),
        ("--subject", "app", (200, 401)),
    ] {
        gateway.admin(&["revoke", flag, name]).await;
        assert_eq!((follow(&own).await.0, follow(&acted).await.0), expected, "{name}");
        gateway.admin(&["unrevoke", flag, name]).await;
    }
}

#[tokio::test]
async fn a_link_has_the_public_address_outlasts_a_restart_and_obeys_the_config_of_the_day() {
    let public = "https://agents.example.com/base";
    let mut gateway =
        start(with_files().set("server.public_url", public).set("profiles.default.storage", "one"))
            .await;
    let url = link(&gateway, &gateway.token).await;
    for (key, value, status) in [
        ("profiles.default.files", "false", 403),
        ("profiles.default.files", "true", 200),
        ("profiles.default.scope", "staff", 403),
    ] {
        gateway.kill().await;
        gateway.change_setup(|setup| setup.set(key, value));
        gateway = gateway.restart().await;
        assert_eq!(
            follow(&gateway.url(url.strip_prefix(public).unwrap())).await.0,
            status,
            "{key}"
        );
    }
}

#[tokio::test]
async fn links_work_where_the_gateway_signs_no_tokens_and_hold_no_claims() {
    let key = SigningKey::new(jsonwebtoken::Algorithm::ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let table = format!("{}\nforward_claims = [\"email\"]", issuer.table());
    let gateway = with_files().config(&table).start().await;
    let claims = with(issuer.claims("ada"), json!({"email": "ada@example.com"}));
    let token = key.sign(claims);
    User { gateway: &gateway, token: token.clone() }.store("a", "x").await;
    let mut users = fs::read_dir(gateway.data_dir().join("users/v1")).unwrap();
    share(&users.next().unwrap().unwrap().path(), ID, json!({}));
    let url = link(&gateway, &token).await;
    let pass = url.split_once('=').unwrap().1.split('.').next().unwrap();
    let pass = String::from_utf8(URL_SAFE_NO_PAD.decode(pass).unwrap()).unwrap();
    assert!(pass.contains("ada") && !pass.contains("ada@"), "{pass}");
    assert_eq!(gateway.get(url).await, (200, "chart".into()));
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn any_node_serves_files_and_links_and_nodes_share_the_disk_limit() {
    let cluster = Cluster::start(|| with_files().set("limits.disk", "4MiB")).await;
    let [a, b, c] = [0, 1, 2].map(|index| User::alice(&cluster.nodes[index]));
    let mut overtaken = b.begin_upload("b", Some(3 * MIB)).await;
    a.store("a", noise(3 * MIB)).await;
    overtaken.send(&noise(3 * MIB)).await;
    assert_refused(overtaken.reply().await, 429, "limits.disk");
    assert!(b.read("a").await == noise(3 * MIB));
    assert_eq!(c.call("DELETE", "a").await.0, 204);
    assert_eq!(a.paths("").await, [""; 0]);

    share(&folder_in(&cluster.folder.path().join("users"), "alice"), ID, json!({}));
    let url = link(a.gateway, &a.token).await.replace(&a.gateway.url(""), &b.gateway.url(""));
    assert_eq!(b.gateway.get(url.clone()).await, (200, "chart".into()));
    c.gateway.admin(&["revoke", "--subject", "alice"]).await;
    until_it_says("the revocation to arrive", async || follow(&url).await.0 == 401).await;
}

#[tokio::test]
async fn an_ephemeral_sessions_file_is_gone_after_a_day() {
    let gateway = with_files().start().await;
    let user = folder_of(&gateway, "alice");
    for (thread, hours, status) in
        [(Value::Null, 23, 200), (Value::Null, 25, 404), (json!("t"), 25, 200)]
    {
        share(&user, ID, json!({"threadId": thread}));
        let content = user.join(format!("state/share/jangate/shared-files/v1/{ID}/content"));
        let made = std::time::SystemTime::now() - std::time::Duration::from_secs(hours * 3600);
        fs::File::open(content).unwrap().set_modified(made).unwrap();
        let download = http().get(gateway.url(ROUTE)).bearer_auth(&gateway.token);
        assert_eq!(download.send().await.unwrap().status(), status, "{thread} {hours}");
    }
}
