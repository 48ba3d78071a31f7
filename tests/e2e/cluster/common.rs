//! What the tests of a cluster share.

use std::collections::BTreeMap;
use std::fs;

use tempfile::TempDir;

use super::proxy::Proxy;
use crate::support::receiver::{KEY, Receiver, secret};
use crate::support::*;

/// A node whose runs can use the shell, and keep their child while they wait.
pub fn acting() -> Setup {
    let setup = Setup::with_builtins().set("profiles.default.sandbox", "none");
    setup.set("runs.park_after", "1h").without_rates()
}

/// Three nodes that reach Postgres through a proxy.
pub async fn behind_proxy(setup: impl Fn() -> Setup) -> (Cluster, Proxy) {
    let mut cluster = Cluster::without_nodes().await;
    let proxy = Proxy::start(cluster.postgres.address).await;
    cluster.store_url = proxy.url();
    cluster.grow_to(3, setup).await;
    (cluster, proxy)
}

/// A file to which each acting call adds a word, so that a test sees every call that ran.
pub struct Marks(TempDir);

impl Marks {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The arguments of a `shell` call that adds `word`, and then runs `more`.
    pub fn adding_and(&self, word: &str, more: &str) -> String {
        let file = self.0.path().join("marks");
        json!({"command": format!("echo {word} >>{}; {more}", file.display())}).to_string()
    }

    pub fn adding(&self, word: &str) -> String {
        self.adding_and(word, "true")
    }

    /// On the demo model, a run that asks before it adds `word`, in a thread of that name.
    pub fn asking_to_add(&self, word: &str) -> Value {
        let input = format!("/call shell {}", self.adding(word));
        json!({"input": input, "approve": "ask", "threadId": word})
    }

    pub fn sorted(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.path().join("marks")).unwrap_or_default();
        let mut words: Vec<_> = text.lines().map(String::from).collect();
        words.sort();
        words
    }
}

/// Starts a run that may act, whose question and thread are both `name`.
pub async fn start_named(node: &Gateway, name: &str) -> Run {
    node.runs().start(json!({"input": name, "threadId": name, "approve": true})).await
}

/// The same run, asked for at `node`.
pub fn at(node: &Gateway, run: &Run) -> Run {
    node.runs().run(&run.id)
}

/// The model's next `count` requests, by their first question.
pub async fn requests(provider: &mut Provider, count: usize) -> BTreeMap<String, Exchange> {
    let mut requests = BTreeMap::new();
    for _ in 0..count {
        let request = provider.next().await;
        let question = request.conversation()[0][1].as_str().unwrap().to_owned();
        assert!(requests.insert(question.clone(), request).is_none(), "{question} came twice");
    }
    requests
}

/// The index of the node that works on the run.
pub async fn claimer(cluster: &Cluster, run: &Run) -> usize {
    let sql = "SELECT address FROM nodes JOIN runs ON runs.node = nodes.id WHERE runs.id =";
    let address = cluster.postgres.sql(&format!("{sql} '{}'", run.id)).await;
    let index = cluster.nodes.iter().position(|node| node.address.to_string() == address);
    index.unwrap_or_else(|| panic!("no node has {}: {address:?}", run.id))
}

/// What a node logs when it finds that the others have removed it.
pub const WAS_REMOVED: &str = "the others have taken over its runs";

#[track_caller]
pub fn assert_none_was_removed(cluster: &Cluster) {
    assert!(cluster.nodes.iter().all(|node| !node.log().contains(WAS_REMOVED)));
}

pub async fn admin_json(node: &Gateway, args: &[&str]) -> Value {
    serde_json::from_str(&node.admin(&[args, &["--json"]].concat()).await).unwrap()
}

pub async fn status_of(node: &Gateway, token: &str) -> u16 {
    node.request("GET", "/v1/me", token, Value::Null).await.0
}

/// The log of a gateway that must refuse to start.
pub async fn refusal(setup: Setup) -> String {
    let (code, _, log) = outcome(&mut setup.command()).await;
    assert!(code != 0 && !log.contains("hunter2") && !log.contains("panicked"), "{log}");
    log
}

pub fn with_schedules_and_webhooks(receiver: &Receiver) -> Setup {
    let setup = acting().config(&receiver.table()).set("profiles.default.schedules", "true");
    fs::write(setup.home.path().join("hook"), secret(KEY)).unwrap();
    setup
}

/// Makes a schedule that is never due by itself while a test runs, and returns its id.
pub async fn schedule(node: &Gateway) -> String {
    let body = json!({"cron": "7 3 29 2 +SUN", "run": {"input": "scheduled"}});
    let (status, made) = node.request("POST", "/v1/schedules", &node.token, body).await;
    assert_eq!(status, 201, "{made}");
    made["scheduleId"].as_str().unwrap().into()
}

/// Changes the time of each schedule that is not paused.
pub async fn make_due_in(cluster: &Cluster, millis: u64) {
    let due = format!("extract(epoch FROM now()) * 1000 + {millis}");
    let sql = format!("UPDATE schedules SET next_at = {due} WHERE next_at IS NOT NULL");
    cluster.postgres.sql(&sql).await;
    // A new schedule makes a node read the times again, so that all of them wake together.
    for node in &cluster.nodes {
        schedule(node).await;
    }
}
