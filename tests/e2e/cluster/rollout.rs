//! A node that drains hands its runs on.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;

use super::common::*;
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_drain_hands_runs_on_at_their_next_checkpoint_and_finishes_its_own_responses() {
    let (mut provider, marks) = (Provider::start().await, Marks::new());
    let setup = || acting().provider(&provider).set("server.drain_timeout", "10m");
    let mut cluster = Cluster::start(setup).await;
    let mut leaving = cluster.nodes.remove(0);
    let [b, c] = &cluster.nodes[..] else { unreachable!() };
    let asking = leaving.runs().start(json!({"input": "asking", "approve": "ask"})).await;
    provider.next().await.call(&[("shell", &marks.adding("allowed"))]);
    let prompt = asking.pending().await;
    let working = start_named(&leaving, "working").await;
    let (mut viewer, mut step) = (at(b, &working).events(None).await, provider.next().await);
    let (_, response) = leaving.runs().stream(json!({"input": "foreground"})).await;
    let foreground = provider.next().await;

    process::signal(leaving.pid, Signal::TERM);
    leaving.logged(1, "draining").await;
    step.token("here, ");
    step.call(&[("shell", &marks.adding("worked"))]);
    let next = provider.next().await;
    claimer(&cluster, &working).await;
    assert_eq!(next.conversation().as_array().unwrap().len(), 3);
    assert!(!next.say("and there").to_string().contains("may have"));
    // No text was voided, so the tokens alone make up the answer.
    let records = viewer.rest().await;
    assert_eq!(shown_text(records.iter().filter(|it| it["type"] == "token")), "here, and there");
    assert_eq!(viewer.text(), "here, and there");

    assert_eq!(at(c, &asking).decide(&prompt, "allow_once").await.0, 200);
    provider.next().await.say("done");
    assert_eq!(at(b, &asking).result().await, "done");
    assert_eq!(marks.sorted(), ["allowed", "worked"]);

    foreground.call(&[("any", "{}")]);
    provider.next().await.say("done");
    assert_eq!(streamed(response).await.last().unwrap()["result"], "done");
    assert!(leaving.exited().await.success());
}

const KINDS: [&str; 4] = ["background", "foreground", "approval", "chat"];

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_rolling_restart_under_load_fails_no_run() {
    let (provider, marks) = (Provider::start().await, Arc::new(Marks::new()));
    let mut cluster = Cluster::start(|| acting().provider(&provider)).await;
    tokio::spawn(play_a_slow_model(provider, marks.clone()));
    let user = User { url: cluster.url.clone(), token: cluster.nodes[0].token.clone() };

    let (is_over, asked) = (Cell::new(false), KINDS.map(|_| RefCell::new(Vec::new())));
    let load = join_all(KINDS.iter().zip(&asked).map(async |(kind, asked)| {
        while !is_over.get() {
            let question = format!("{kind}-{}", asked.borrow().len());
            user.ask(kind, &question).await;
            asked.borrow_mut().push(question);
        }
    }));
    let each_finishes_another = async || {
        for asked in &asked {
            let before = asked.borrow().len();
            eventually("another run", || asked.borrow().len() > before).await;
        }
    };
    let rollout = async {
        for index in 0..3 {
            each_finishes_another().await;
            cluster.replace(index).await;
        }
        each_finishes_another().await;
        is_over.set(true);
    };
    tokio::join!(load, rollout);

    let mut asked: Vec<_> = asked.into_iter().flat_map(RefCell::into_inner).collect();
    let outcomes = cluster.postgres.sql("SELECT status, count(*) FROM runs GROUP BY status").await;
    assert_eq!(outcomes, format!("completed|{}", asked.len()));
    let node = &cluster.nodes[0];
    for question in &asked {
        let saved = said(node, question).await;
        assert!(saved.as_array().unwrap().len() == 4 && saved[3] == "Done.", "{saved}");
    }
    let turns = asked.len();
    until_it_says("the usage", async || node.me(&node.token).await["usage"]["turns"] == turns)
        .await;
    asked.retain(|question| !question.starts_with("chat"));
    asked.sort();
    assert_eq!(marks.sorted(), asked);
}

/// Each run takes two steps. In the first, all but chats add their question to `marks`.
async fn play_a_slow_model(mut provider: Provider, marks: Arc<Marks>) {
    loop {
        let ((mut request, body), marks) = (provider.next_unparsed().await, marks.clone());
        request.body = serde_json::from_slice(&body).unwrap();
        tokio::spawn(async move {
            let conversation = request.conversation();
            let question = conversation[0][1].as_str().unwrap();
            request.token("Do");
            tokio::time::sleep(Duration::from_millis(100)).await;
            match (conversation[1].is_null(), question.starts_with("chat")) {
                (true, true) => request.call(&[("any", "{}")]),
                (true, false) => request.call(&[("shell", &marks.adding(question))]),
                (false, _) => request.say("ne."),
            }
        });
    }
}

/// Reaches the cluster through nginx.
struct User {
    url: String,
    token: String,
}

impl User {
    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        http().request(method, format!("{}{route}", self.url)).bearer_auth(&self.token)
    }

    /// Tries again as the manual says: after 503, and after nginx's 502 for a node that has closed.
    async fn send(&self, request: RequestBuilder) -> String {
        let attempts = async {
            loop {
                let response = request.try_clone().unwrap().send().await.unwrap();
                let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
                if !matches!(status, 502 | 503) {
                    assert!(matches!(status, 200 | 202), "{status}: {body}");
                    return body;
                }
            }
        };
        soon("a node that takes the request", attempts).await
    }

    async fn json(&self, request: RequestBuilder) -> Value {
        serde_json::from_str(&self.send(request).await).unwrap()
    }

    /// Sees one run through, in a thread that is named after its question.
    async fn ask(&self, kind: &str, question: &str) {
        let post =
            |route: &str, body: Value| self.request(Method::POST, route).body(body.to_string());
        let start = |more: Value| {
            let body =
                with(json!({"input": question, "threadId": question, "approve": true}), more);
            post("/v1/runs", body)
        };
        let approve = match kind {
            "chat" => {
                let parts = json!([{"type": "text", "text": question}]);
                let messages = json!([{"id": "m", "role": "user", "parts": parts}]);
                let chat = post("/v1/ai-sdk/chat", json!({"id": question, "messages": messages}));
                return assert_has(self.send(chat).await, r#""type":"finish""#);
            }
            "foreground" => {
                let result = self.json(start(json!({"stream": false}))).await;
                return assert_eq!(result["result"], "Done.", "{result}");
            }
            "approval" => json!("ask"),
            _ => json!(true),
        };
        let mut run = self.json(start(json!({"background": true, "approve": approve}))).await;
        let route = format!("/v1/runs/{}", run["runId"].as_str().unwrap());
        while run["status"] != "completed" {
            assert!(run["error"].is_null(), "{run}");
            let request = match &run["pending"][0]["request_id"] {
                Value::Null => self.request(Method::GET, &format!("{route}?wait=30s")),
                id => post(
                    &format!("{route}/answers"),
                    json!({"requestId": id, "decision": "allow_once"}),
                ),
            };
            run = self.json(request).await;
        }
    }
}
