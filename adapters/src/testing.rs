//! Runs a codec without a gateway: events in, and a response's body out.

use std::collections::HashMap;
use std::time::Duration;

use jangate_protocol::gateway::Notice;
use jangate_protocol::rpc::ToolView;
use serde_json::{Value, json};

use crate::chat::{ChatRecorder, Exporter, Format, Post};
use crate::run::{
    Answer, AnswerError, BodyWriter, Opened, OutcomeTracker, Output, Record, Recorder, Reply,
    RunEvent, Viewer,
};

pub(crate) struct TestRun {
    recorder: Box<dyn Recorder>,
    tracker: OutcomeTracker,
    output: Output,
    /// Short names for the random ids seen so far, such as `call_1`.
    ids: HashMap<String, String>,
}

impl TestRun {
    pub(crate) fn new(recorder: impl Recorder + 'static, opened: Opened) -> Self {
        let (tracker, output, ids) = Default::default();
        let mut run = Self { recorder: Box::new(recorder), tracker, output, ids };
        run.record(RunEvent::Opened(opened));
        run
    }

    /// A chat's run, on a session that has `shell` and the post's own tools.
    pub(crate) fn of_chat(post: &Post) -> Self {
        let tools = [vec!["shell".into()], post.tool_names()].concat();
        let tools = ToolView { tools, ..ToolView::default() };
        Self::new(ChatRecorder::new(post), Opened { tools, ..Opened::default() })
    }

    fn record(&mut self, event: RunEvent) {
        self.tracker.observe(&event);
        self.recorder.record(event, &mut self.output);
    }

    /// Takes a list of the runtime's events.
    pub(crate) fn events(&mut self, events: Value) {
        for event in serde_json::from_value::<Vec<_>>(events).unwrap() {
            self.record(RunEvent::Agent(event));
        }
    }

    pub(crate) fn notice(&mut self, kind: &str, message: &str) {
        let notice: Notice =
            serde_json::from_value(json!({"kind": kind, "message": message})).unwrap();
        self.record(RunEvent::Notice(notice));
    }

    pub(crate) fn end(&mut self, stop_reason: &str, error: Option<&str>) {
        let completed =
            json!({"sessionId": "s", "turnId": "t", "stopReason": stop_reason, "error": error});
        let tracker = std::mem::take(&mut self.tracker);
        let outcome = tracker.finish(serde_json::from_value(completed).unwrap());
        self.record(RunEvent::Ended { outcome, took: Duration::from_millis(7) });
    }

    pub(crate) fn answer(&mut self, answers: Vec<Answer>) -> Result<usize, AnswerError> {
        self.recorder.answer(answers, &mut self.output)
    }

    pub(crate) fn journal(&self) -> &[Record] {
        &self.output.records
    }

    /// What the child has been sent since the last call.
    pub(crate) fn replies(&mut self) -> Value {
        let as_json = |reply| match reply {
            Reply::Permission(params) => json!(params),
            Reply::Tool(params) => json!(params),
        };
        self.output.replies.drain(..).map(as_json).collect()
    }

    /// The random id that a body has shown under this short name.
    pub(crate) fn id(&self, short: &str) -> String {
        self.ids.iter().find(|(_, name)| *name == short).unwrap().0.clone()
    }

    /// Asserts the body that `viewer` writes from `position` on. Indentation and blank lines do not count.
    #[track_caller]
    pub(crate) fn assert_body(&mut self, mut viewer: impl Viewer, position: usize, expected: &str) {
        let mut body = BodyWriter::default();
        viewer.begin("m", &mut body);
        let mut records = self.journal().iter().enumerate().skip(position);
        let is_complete = records.any(|(at, record)| viewer.view(at, record, &mut body).is_break());
        assert!(is_complete, "the response would stay open");
        let body = self.shorten_ids(String::from_utf8(body.into_chunks().concat()).unwrap());
        let lines = |text: &str| {
            text.lines().map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n")
        };
        assert!(lines(&body) == lines(expected), "the body is:\n{}", lines(&body));
    }

    fn shorten_ids(&mut self, mut body: String) -> String {
        for prefix in ["call_", "approval_", "msg_", "reasoning_"] {
            for (at, _) in body.match_indices(prefix) {
                let id = body.get(at..at + prefix.len() + 32).unwrap_or_default();
                if id.strip_prefix(prefix).is_some_and(|it| u128::from_str_radix(it, 16).is_ok()) {
                    let number = self.ids.keys().filter(|id| id.starts_with(prefix)).count() + 1;
                    self.ids.entry(id.into()).or_insert(format!("{prefix}{number}"));
                }
            }
        }
        self.ids.iter().for_each(|(id, short)| body = body.replace(id, short));
        body
    }
}

/// A thread with a call of each status, and one that has no result.
pub(crate) fn exported_calls(format: Format) -> Vec<Value> {
    let call = |id| json!({"id": id, "function": {"name": "shell", "arguments": "{}"}});
    let calls = ["ok", "error", "denied", "interrupted", "unanswered"].map(call);
    let results = ["ok", "error", "denied", "interrupted"].map(
        |status| json!({"role": "tool", "id": status, "tool_call_id": status, "status": status, "content": format!("it was {status}")}),
    );
    let start = [
        json!({"role": "user", "id": "q", "content": "Go"}),
        json!({"role": "assistant", "id": "a", "tool_calls": calls}),
    ];
    let mut exporter = Exporter::new(format);
    for message in start.into_iter().chain(results) {
        exporter.push(serde_json::from_value(message).unwrap());
    }
    serde_json::from_slice(&[&b"["[..], &exporter.finish(None), b"]"].concat()).unwrap()
}

/// The status and text of each result in a post's last exchange.
pub(crate) fn posted_results(post: &Post) -> Value {
    let last = post.history.exchanges().next_back().unwrap().unwrap();
    last.steps
        .iter()
        .filter(|it| it.status.is_some())
        .map(|it| json!([it.status, it.content]))
        .collect()
}

/// What [`posted_results`] gives for [`exported_calls`].
pub(crate) fn results_of_exported_calls() -> Value {
    json!([
        ["ok", "it was ok"],
        ["error", "it was error"],
        ["denied", "it was denied"],
        ["interrupted", "it was interrupted"],
        ["interrupted", "the turn ended before this call did"],
    ])
}
