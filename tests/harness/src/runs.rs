//! A client of `/v1/runs`.

use reqwest::{Method, RequestBuilder, Response};

use crate::{Events, Gateway, HttpLease, Value, json, soon, until_it_says};

/// One user's runs. It holds only an address, so it still works after [`Gateway::start_again`].
#[derive(Clone)]
pub struct Runs {
    url: String,
    token: String,
    client: reqwest::Client,
}

impl Gateway {
    /// Alice's runs.
    pub fn runs(&self) -> Runs {
        self.runs_with(&self.token)
    }

    pub fn runs_with(&self, token: &str) -> Runs {
        Runs::new(&self.url(""), token)
    }

    pub async fn runs_of(&self, subject: &str) -> Runs {
        self.runs_with(&self.token_for(subject, &[]).await)
    }
}

impl Runs {
    /// `base` is the gateway's address, or a proxy's.
    pub fn new(base: &str, token: &str) -> Self {
        // A pooled connection could be to a gateway that the test has since killed.
        let client = crate::net::client_builder().pool_max_idle_per_host(0).build().unwrap();
        Self { url: format!("{base}/v1/runs"), token: token.into(), client }
    }

    /// `route` is what follows `/v1/runs`.
    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{route}", self.url)).bearer_auth(&self.token)
    }

    /// `POST /v1/runs`, not yet sent, so that a test can add headers.
    pub fn posting(&self, body: &Value) -> RequestBuilder {
        self.request(Method::POST, "").body(body.to_string())
    }

    /// The status and the body of `POST /v1/runs`.
    pub async fn post(&self, body: Value) -> (u16, Value) {
        HttpLease::outcome(self.posting(&body)).await
    }

    /// Starts a background run.
    pub async fn start(&self, mut body: Value) -> Run {
        body["background"] = json!(true);
        let (status, run) = self.post(body).await;
        assert_eq!(status, 202, "{run}");
        self.run(run["runId"].as_str().unwrap())
    }

    /// Starts a foreground run. Dropping the response hangs up.
    pub async fn stream(&self, body: Value) -> (Run, Response) {
        let response = soon("the run's start", self.posting(&body).send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        (self.run_of(&response), response)
    }

    pub fn run(&self, id: &str) -> Run {
        Run { id: id.into(), runs: self.clone() }
    }

    /// The run that any front's response names.
    pub fn run_of(&self, response: &Response) -> Run {
        self.run(response.headers()["jangate-run-id"].to_str().unwrap())
    }

    /// One page, for a query such as `status=waiting&limit=2`.
    pub async fn list(&self, query: &str) -> Value {
        ok(self.request(Method::GET, &format!("?{query}"))).await
    }

    /// The ids on that page.
    pub async fn ids(&self, query: &str) -> Vec<String> {
        let page = self.list(query).await;
        let runs = page["runs"].as_array().unwrap().iter();
        runs.map(|run| run["runId"].as_str().unwrap().into()).collect()
    }
}

async fn ok(request: RequestBuilder) -> Value {
    let (status, body) = HttpLease::outcome(request).await;
    assert_eq!(status, 200, "{body}");
    body
}

/// The methods that change a run return the status and the body. Those that read it expect 200.
#[derive(Clone)]
pub struct Run {
    pub id: String,
    runs: Runs,
}

impl Run {
    /// `route` is what follows the run's id.
    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.runs.request(method, &format!("/{}{route}", self.id))
    }

    pub async fn try_get(&self, route: &str) -> (u16, Value) {
        HttpLease::outcome(self.request(Method::GET, route)).await
    }

    pub async fn post(&self, route: &str, body: Value) -> (u16, Value) {
        HttpLease::outcome(self.request(Method::POST, route).body(body.to_string())).await
    }

    pub async fn get(&self) -> Value {
        ok(self.request(Method::GET, "")).await
    }

    /// The run, once it is neither queued nor running.
    pub async fn wait(&self) -> Value {
        ok(self.request(Method::GET, "?wait=5m")).await
    }

    /// Polls until the run has this status. Fails at once if it ends with another.
    pub async fn reaches(&self, status: &str) -> Value {
        let mut run = Value::Null;
        until_it_says(&format!("a run to be {status}"), async || {
            run = self.get().await;
            let has_ended =
                matches!(run["status"].as_str(), Some("completed" | "failed" | "cancelled"));
            assert!(run["status"] == status || !has_ended, "it never was {status}: {run}");
            run["status"] == status
        })
        .await;
        run
    }

    /// Waits for its first open request.
    pub async fn pending(&self) -> Value {
        let mut run = self.wait().await;
        assert_eq!(run["status"], "waiting", "{run}");
        run["pending"][0].take()
    }

    /// Waits for it to complete, and returns the answer's text.
    pub async fn result(&self) -> String {
        self.reaches("completed").await["result"].as_str().unwrap().into()
    }

    /// Answers a `permission_request`.
    pub async fn decide(&self, request: &Value, decision: &str) -> (u16, Value) {
        self.post("/answers", json!({"requestId": request["request_id"], "decision": decision}))
            .await
    }

    /// Answers a `tool_request`.
    pub async fn respond(&self, request: &Value, content: &str) -> (u16, Value) {
        self.post("/answers", json!({"requestId": request["request_id"], "content": content})).await
    }

    pub async fn steer(&self, input: &str) -> (u16, Value) {
        self.post("/steer", json!({"input": input})).await
    }

    pub async fn cancel(&self) -> (u16, Value) {
        HttpLease::outcome(self.request(Method::POST, "/cancel")).await
    }

    /// Follows its records, from the start or after an event's id.
    pub async fn events(&self, after: Option<u64>) -> RunEvents {
        let request = self.request(Method::GET, "/events");
        RunEvents { events: Events::open(request, after).await, seen: Vec::new() }
    }

    /// All of its records. Waits for its end.
    pub async fn records(&self) -> Vec<Value> {
        self.events(None).await.rest().await
    }
}

pub struct RunEvents {
    events: Events,
    /// Each record read so far, with its id. An `error` event has the id of the record before it.
    pub seen: Vec<(u64, Value)>,
}

impl RunEvents {
    /// The cursor from which another stream goes on.
    pub fn last_id(&self) -> u64 {
        self.events.last_id
    }

    /// `None` once the stream has ended or is cut.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let record = self.events.next().await?;
            if !record.is_null() {
                self.seen.push((self.last_id(), record.clone()));
                return Some(record);
            }
        }
    }

    /// Skips to the next record of this type.
    pub async fn until(&mut self, kind: &str) -> Value {
        while let Some(record) = self.next().await {
            if record["type"] == kind {
                return record;
            }
        }
        panic!("the stream ended before {kind}: {:?}", self.seen)
    }

    /// Reads to the end, and returns the records that had not been read.
    pub async fn rest(&mut self) -> Vec<Value> {
        let mut records = Vec::new();
        while let Some(record) = self.next().await {
            records.push(record);
        }
        records
    }

    /// What [`shown_text`] gives for the records read so far.
    pub fn text(&self) -> String {
        shown_text(self.seen.iter().map(|(_, record)| record))
    }
}

/// The model's text as a viewer shows it, without what a `step_restarted` has voided.
pub fn shown_text<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    let (mut text, mut steps) = (String::new(), Vec::new());
    for record in records {
        match record["type"].as_str() {
            Some("token") => text += record["text"].as_str().unwrap(),
            Some("step") => steps.push((&record["index"], text.len())),
            Some("step_restarted") => {
                if let Some(step) = steps.iter().rposition(|(index, _)| **index == record["index"])
                {
                    text.truncate(steps[step].1);
                    steps.truncate(step + 1);
                }
            }
            _ => {}
        }
    }
    text
}
