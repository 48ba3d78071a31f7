//! `/openapi.json` against what the routes of runs really take and give.

use super::common::*;
use crate::support::*;

struct Document(Value);

impl Document {
    async fn of(gateway: &Gateway) -> Self {
        Self(gateway.read("/openapi.json").await)
    }

    fn allows(&self, part: &Value, value: &Value) -> bool {
        let schema = &part["content"]["application/json"]["schema"];
        assert!(schema["$ref"].is_string(), "no schema in {part}");
        let whole = json!({"allOf": [schema], "components": self.0["components"]});
        jsonschema::is_valid(&whole, value)
    }

    fn takes(&self, path: &str, body: &Value) -> bool {
        self.allows(&self.0["paths"][path]["post"]["requestBody"], body)
    }

    #[track_caller]
    fn assert_gives(&self, method: &str, path: &str, (status, body): (u16, Value)) {
        let response = &self.0["paths"][path][method]["responses"][status.to_string()];
        assert!(self.allows(response, &body), "{method} {path}: {body}");
        assert!(!self.allows(response, &json!({})), "{method} {path} allows anything");
    }
}

#[tokio::test]
async fn every_reference_resolves_and_the_replies_fit_their_schemas() {
    let gateway = parking().start().await;
    let (api, runs) = (Document::of(&gateway).await, gateway.runs());
    for rest in api.0.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(api.0.pointer(pointer).is_some(), "{pointer}");
    }
    api.assert_gives("post", "/v1/runs", runs.post(json!({"input": "x", "stream": false})).await);
    let accepted = runs.post(paying(json!({"background": true, "metadata": {"a": 1}}))).await;
    let run = runs.run(accepted.1["runId"].as_str().unwrap());
    api.assert_gives("post", "/v1/runs", accepted);
    let prompt = run.pending().await;
    api.assert_gives("get", "/v1/runs/{id}", run.try_get("").await);
    api.assert_gives("post", "/v1/runs/{id}/steer", run.steer("x").await);
    api.assert_gives("post", "/v1/runs/{id}/answers", run.decide(&prompt, "allow_once").await);
    api.assert_gives("post", "/v1/runs/{id}/cancel", run.cancel().await);
    api.assert_gives("get", "/v1/runs", (200, runs.list("limit=1").await));
    for (path, status) in [("/v1/runs", "202"), ("/v1/ai-sdk/chat", "200"), ("/v1/ag-ui", "200")] {
        let headers = &api.0["paths"][path]["post"]["responses"][status]["headers"];
        assert!(headers["Jangate-Run-Id"].is_object(), "{path}");
    }
}

#[tokio::test]
async fn the_schemas_of_bodies_take_what_the_routes_take() {
    let gateway = parking().start().await;
    let (api, runs) = (Document::of(&gateway).await, gateway.runs());
    // The refusal of an unknown key lists the known ones.
    let (_, refusal) = runs.post(json!({"unknown": 1})).await;
    let known: Vec<_> = refusal["detail"].as_str().unwrap().split('`').skip(3).step_by(2).collect();
    let described = api.0["components"]["schemas"]["NewRun"]["properties"].as_object().unwrap();
    assert_eq!(described.keys().collect::<Vec<_>>(), known);

    for key in described.keys() {
        for value in [json!(null), json!(true), json!(0), json!("ask"), json!([]), json!({})] {
            // The unknown profile gives a well-formed body 403, so that few runs start.
            let body = with(json!({"input": "x", "profile": "none"}), json!({key: value}));
            let (status, answer) = runs.post(body.clone()).await;
            let is_blank = key == "input" && value == json!([]);
            assert!(
                is_blank || api.takes("/v1/runs", &body) == (status != 400),
                "{body}: {answer}"
            );
        }
    }

    let (run, _) = parked(&gateway, calling(json!({}))).await;
    for answer in [
        json!({"decision": "deny", "reason": "no"}),
        json!({"content": [{"type": "text", "text": "x"}], "isError": true}),
        json!({"decision": "maybe"}),
        json!({"decision": "deny", "content": "x"}),
        json!({"content": "x", "details": {}}),
        json!({}),
    ] {
        let body = with(answer, json!({"requestId": "never"}));
        let (_, refusal) = run.post("/answers", body.clone()).await;
        let was_read = refusal["detail"].as_str().unwrap().contains("`never`");
        assert_eq!(api.takes("/v1/runs/{id}/answers", &body), was_read, "{body}: {refusal}");
    }
}

#[tokio::test]
async fn the_routes_of_schedules_fit_their_schemas() {
    let gateway = Setup::new().set("profiles.default.schedules", "true").start().await;
    let (api, all, one) = (Document::of(&gateway).await, "/v1/schedules", "/v1/schedules/{id}");
    let send =
        async |verb, route: &str, body| gateway.request(verb, route, &gateway.token, body).await;
    let good = json!({"cron": "@yearly", "run": {"input": "x"}});
    for change in [
        json!({"timeZone": null}),
        json!({"timeZone": 1}),
        json!({"run": {}}),
        json!({"paused": true}),
    ] {
        let body = with(good.clone(), change);
        assert_eq!(api.takes(all, &body), send("POST", all, body.clone()).await.0 == 201, "{body}");
    }
    let made = send("POST", all, good).await;
    let route = format!("{all}/{}", made.1["scheduleId"].as_str().unwrap());
    api.assert_gives("post", all, made);
    api.assert_gives("get", all, send("GET", all, Value::Null).await);
    api.assert_gives("get", one, send("GET", &route, Value::Null).await);
    let pause = json!({"paused": true});
    assert!(api.allows(&api.0["paths"][one]["patch"]["requestBody"], &pause));
    api.assert_gives("patch", one, send("PATCH", &route, pause).await);
}
