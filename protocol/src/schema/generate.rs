//! Generates the schemas from the wire types, and checks the committed files for drift.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::PROTOCOL_VERSION;
use crate::checkpoints::{
    CheckpointLoadParams, CheckpointRespondParams, TurnContinueParams, TurnContinueResult,
};
use crate::event::Event;
use crate::files::{FileLink, FileList};
use crate::gateway::{
    self, AckParams, AuthParams, AuthResult, Caller, Notice, RegisterParams, RegisterResult,
    ResumableResult, ResumeParams, ResumeResult,
};
use crate::jsonrpc::RpcError;
use crate::rpc::{
    Empty, InitializeParams, InitializeResult, ModelSetParams, ModelSetResult,
    PermissionRespondParams, SessionListResult, SessionRef, SessionResumeParams,
    SessionResumeResult, SessionStartParams, SessionStartResult, ToolRespondParams, ToolView,
    ToolsSetParams, TurnCompleted, TurnStartParams, TurnStartResult, TurnSteerParams, method,
};
use crate::runs::{OnBusy, Run, RunList};
use crate::schedules::{Schedule, ScheduleList};
use crate::stream_json::{Input, Output};
use crate::threads::{
    HistorySetParams, HistorySetResult, ThreadListParams, ThreadListResult, ThreadReadParams,
    ThreadReadResult, ThreadRef, ThreadSummary, ThreadUpdateParams,
};

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

#[derive(Default)]
struct Document {
    generator: SchemaGenerator,
    requests: Map<String, Value>,
    responses: Map<String, Value>,
}

impl Document {
    fn schema<T: JsonSchema>(&mut self) -> Value {
        self.generator.subschema_for::<T>().to_value()
    }

    fn method<Params: JsonSchema, Result: JsonSchema>(&mut self, name: &str) {
        let (params, result) = (self.schema::<Params>(), self.schema::<Result>());
        self.requests.insert(name.into(), params);
        self.responses.insert(name.into(), result);
    }

    fn add_methods(&mut self) {
        type Anything = Option<Map<String, Value>>;
        self.method::<InitializeParams, InitializeResult>(method::INITIALIZE);
        self.method::<SessionStartParams, SessionStartResult>(method::SESSION_START);
        self.method::<Anything, SessionListResult>(method::SESSION_LIST);
        self.method::<SessionResumeParams, SessionResumeResult>(method::SESSION_RESUME);
        self.method::<SessionRef, SessionRef>(method::SESSION_FORK);
        self.method::<SessionRef, Empty>(method::SESSION_ARCHIVE);
        self.method::<SessionRef, ToolView>(method::SESSION_RESET);
        self.method::<SessionRef, ToolView>(method::SESSION_TOOLS_GET);
        self.method::<ToolsSetParams, ToolView>(method::SESSION_TOOLS_SET);
        self.method::<ModelSetParams, ModelSetResult>(method::SESSION_MODEL_SET);
        self.method::<HistorySetParams, HistorySetResult>(method::SESSION_HISTORY_SET);
        self.method::<ThreadListParams, ThreadListResult>(method::THREAD_LIST);
        self.method::<ThreadReadParams, ThreadReadResult>(method::THREAD_READ);
        self.method::<ThreadUpdateParams, ThreadSummary>(method::THREAD_UPDATE);
        self.method::<ThreadRef, Empty>(method::THREAD_DELETE);
        self.method::<TurnStartParams, TurnStartResult>(method::TURN_START);
        self.method::<TurnContinueParams, TurnContinueResult>(method::TURN_CONTINUE);
        self.method::<CheckpointRespondParams, Empty>(method::CHECKPOINT_RESPOND);
        self.method::<CheckpointLoadParams, Empty>(method::CHECKPOINT_LOAD);
        self.method::<TurnSteerParams, Empty>(method::TURN_STEER);
        self.method::<SessionRef, Empty>(method::TURN_INTERRUPT);
        self.method::<ToolRespondParams, Empty>(method::TOOL_RESPOND);
        self.method::<PermissionRespondParams, Empty>(method::PERMISSION_RESPOND);
        self.method::<AuthParams, AuthResult>(gateway::method::AUTH);
        self.method::<Anything, Empty>(gateway::method::PING);
        self.method::<Empty, ResumableResult>(gateway::method::RESUMABLE);
        self.method::<AckParams, Empty>(gateway::method::ACK);
        self.method::<ResumeParams, ResumeResult>(gateway::method::RESUME);
        self.method::<RegisterParams, RegisterResult>(gateway::method::TOOLS_REGISTER);
        self.method::<Anything, Empty>(gateway::method::TOOLS_DRAIN);
    }

    /// The params of `item/TAG`, for each variant of [`Event`].
    fn events(&mut self) -> Map<String, Value> {
        let event = Event::json_schema(&mut self.generator).to_value();
        let notification = |variant: &Value| {
            let params = json!({
                "type": "object",
                "properties": {"sessionId": {"type": "string"}, "turnId": {"type": "string"}, "event": variant},
                "required": ["sessionId", "turnId", "event"],
            });
            Some((format!("item/{}", variant["properties"]["type"]["const"].as_str()?), params))
        };
        let mut events: Map<_, _> =
            event["oneOf"].as_array().into_iter().flatten().filter_map(notification).collect();
        // What a tool host gets with a call.
        let for_hosts = &mut events["item/tool_request"]["properties"];
        for_hosts["caller"] = self.schema::<Caller>();
        for_hosts["toolset"] = self.schema::<String>();
        for_hosts["traceparent"] = self.schema::<String>();
        events
    }
}

/// `requests`, `notifications` and `events` hold params by method, and `responses` holds results.
fn rpc() -> String {
    let mut document = Document::default();
    document.add_methods();
    let message = |required: &[&str], mut properties: Value| {
        properties["jsonrpc"] = json!({"const": "2.0"});
        json!({"type": "object", "properties": properties, "required": required})
    };
    let call = json!({"method": {"type": "string"}, "params": true, "id": true});
    let envelope = json!({
        "request": message(&["jsonrpc", "id", "method"], call.clone()),
        "notification": message(&["jsonrpc", "method"], call),
        "response": message(&["jsonrpc", "id", "result"], json!({"id": true, "result": true})),
        "error": message(&["jsonrpc", "id", "error"], json!({"id": true, "error": document.schema::<RpcError>()})),
    });
    let notifications = json!({
        method::INITIALIZED: true,
        method::TURN_COMPLETED: document.schema::<TurnCompleted>(),
        gateway::method::NOTICE: document.schema::<Notice>(),
    });
    let events = document.events();
    let mut definitions = document.generator.take_definitions(true);
    // The gateway takes this key off before a runtime sees the request.
    definitions["SessionStartParams"]["properties"]["toolsets"] = json!({
        "description": "Only through the gateway: which of the profile's toolsets to use.",
        "type": "array",
        "items": {"type": "string"},
    });
    let schema = json!({
        "$schema": DIALECT,
        "protocol_version": PROTOCOL_VERSION,
        "envelope": envelope,
        "requests": document.requests,
        "responses": document.responses,
        "notifications": notifications,
        "events": events,
        "$defs": definitions,
    });
    format!("{schema:#}\n")
}

/// A run's journal is `output` too, so the JSON of runs and schedules is here, under `http`.
fn stream_json() -> String {
    let mut document = Document::default();
    let schema = json!({
        "$schema": DIALECT,
        "x-protocol-version": PROTOCOL_VERSION,
        "input": document.schema::<Input>(),
        "output": document.schema::<Output>(),
        "http": {
            "run": document.schema::<Run>(),
            "runList": document.schema::<RunList>(),
            "onBusy": document.schema::<OnBusy>(),
            "schedule": document.schema::<Schedule>(),
            "scheduleList": document.schema::<ScheduleList>(),
            "fileList": document.schema::<FileList>(),
            "fileLink": document.schema::<FileLink>(),
        },
        "$defs": document.generator.take_definitions(true),
    });
    format!("{schema:#}\n")
}

#[test]
fn the_committed_schemas_are_current() {
    for (name, generated) in [("rpc-schema.json", rpc()), ("schema.json", stream_json())] {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        if std::env::var_os("JANGATE_UPDATE").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == generated,
            "protocol/{name} is out of date; run `JANGATE_UPDATE=1 cargo test`"
        );
    }
}
