//! What the tests of API keys share.

use std::fs;

use crate::runs::common::json_lines;
use crate::support::*;

pub const ON: &str = "auth.user_keys = true\nprofiles.default.schedules = true\n";
pub const ROUTE: &str = "/v1/me/keys";
/// It has a good checksum, and no gateway made it.
pub const UNKNOWN: &str = "jgk_000000000000000000000000000000000000000000000000000000003addfb14";

pub fn setup() -> Setup {
    Setup::new().with_admin().config(ON)
}

pub struct Key {
    pub id: String,
    pub secret: String,
}

impl Key {
    pub fn of(made: &Value) -> Self {
        let [id, secret] = ["keyId", "key"].map(|field| made[field].as_str().unwrap().into());
        Self { id, secret }
    }

    /// One of alice's.
    pub async fn new(gateway: &Gateway) -> Self {
        Self::made(gateway, &gateway.token, json!({"name": "laptop"})).await
    }

    pub async fn made(gateway: &Gateway, token: &str, body: Value) -> Self {
        let (status, made) = ask(gateway, token, body).await;
        assert_eq!(status, 201, "{made}");
        Self::of(&made)
    }

    pub async fn from_admin(gateway: &Gateway, subject: &str, flags: &[&str]) -> Self {
        let create = ["keys", "create", "--json", "--name", "server", "--subject", subject];
        Self::of(&gateway.admin(&[&create, flags].concat()).await.parse().unwrap())
    }

    pub async fn revoke(&self, gateway: &Gateway, token: &str) -> (u16, Value) {
        gateway.request("DELETE", &format!("{ROUTE}/{}", self.id), token, Value::Null).await
    }

    pub async fn try_it(&self, gateway: &Gateway) -> (u16, Value) {
        sign_in(gateway, &self.secret).await
    }

    pub async fn socket(&self, gateway: &Gateway, route: &str) -> Peer {
        gateway.try_connect(route, &self.secret).await.unwrap()
    }

    /// Makes a schedule that is never due by itself while a test runs, and returns its route.
    pub async fn schedule(&self, gateway: &Gateway) -> String {
        schedule(gateway, &self.secret).await
    }
}

pub async fn schedule(gateway: &Gateway, token: &str) -> String {
    let body = json!({"cron": "7 3 29 2 +SUN", "run": {"input": "scheduled"}});
    let (status, made) = gateway.request("POST", "/v1/schedules", token, body).await;
    assert_eq!(status, 201, "{made}");
    format!("/v1/schedules/{}", made["scheduleId"].as_str().unwrap())
}

pub async fn ask(gateway: &Gateway, token: &str, body: Value) -> (u16, Value) {
    gateway.request("POST", ROUTE, token, body).await
}

pub async fn sign_in(gateway: &Gateway, token: &str) -> (u16, Value) {
    gateway.request("GET", "/v1/me", token, Value::Null).await
}

/// One field of each key that this token's user has.
pub async fn listed(gateway: &Gateway, token: &str, field: &str) -> Value {
    let (status, list) = gateway.request("GET", ROUTE, token, Value::Null).await;
    assert_eq!(status, 200, "{list}");
    list["keys"].as_array().unwrap().iter().map(|key| key[field].clone()).collect()
}

#[track_caller]
pub fn assert_refused((status, problem): (u16, Value), expected: u16, cause: &str) {
    assert_eq!(status, expected, "{problem}");
    assert_has(problem["detail"].as_str().unwrap(), cause);
}

pub async fn assert_closes(socket: &mut Peer, cause: &str) {
    let (code, reason) = socket.closed().await;
    assert_eq!(code, 4401, "{reason}");
    assert_has(reason, cause);
}

/// What an admin command that has to fail prints.
pub async fn admin_error(gateway: &Gateway, args: &[&str]) -> String {
    let (code, stdout, stderr) = run(gateway.home(), &[&["admin"], args].concat()).await;
    assert_eq!((code, &*stdout), (1, ""), "{stderr}");
    stderr
}

pub async fn reload(gateway: &Gateway, config: &str) {
    fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
    gateway.admin(&["reload"]).await;
}

/// Stops the gateway, and returns its audit lines about keys.
pub async fn audited(gateway: &mut Gateway) -> Vec<Value> {
    gateway.stop().await;
    let mut lines =
        json_lines(&fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap());
    lines.retain(|line| line["event"].as_str().unwrap().starts_with("key_"));
    lines
}
