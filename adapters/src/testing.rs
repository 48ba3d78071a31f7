//! Runs a codec without a gateway: events in, and a response's body out.

use std::collections::HashMap;
use std::time::Duration;

use jangate_protocol::gateway::Notice;
use jangate_protocol::rpc::Decision;
use jangate_protocol::tools::Capability;
use serde_json::{Value, json};

use crate::chat::{Answer, AnswerError, ChatProgress, Exporter, Format, Post, Resume, SavedSteps};
use crate::run::{
    Answered, BodyWriter, ClientTool, Command, Opened, Record, Recorder, Reply, Settled, Viewer,
};

pub(crate) struct TestRun {
    recorder: Recorder,
    journal: Vec<Record>,
    replies: Vec<Reply>,
    /// Short names for the long ids seen so far, such as `call_1`.
    ids: HashMap<String, String>,
}

/// A session that has `shell`, and the frontend's tools `pick` and `pay`, which needs an approval.
pub(crate) fn chat() -> Opened {
    let tool = |name: &str, it| ClientTool { name: name.into(), capability: Some(it) };
    Opened {
        run_id: "run".into(),
        message_id: "m".into(),
        tools: ["shell", "host__pick", "host__pay"].map(String::from).into(),
        client_tools: vec![tool("pick", Capability::Read), tool("pay", Capability::Actuator)],
        ..Opened::default()
    }
}

impl TestRun {
    pub(crate) fn new(opened: Opened) -> Self {
        let mut recorder = Recorder::default();
        let journal = recorder.open(opened, "s".into(), Vec::new()).into();
        Self { recorder, journal, replies: Vec::new(), ids: HashMap::new() }
    }

    /// Takes a list of the runtime's events.
    pub(crate) fn events(&mut self, events: Value) {
        for event in serde_json::from_value::<Vec<_>>(events).unwrap() {
            self.journal.extend(self.recorder.event(&event));
        }
    }

    pub(crate) fn notice(&mut self, kind: &str, message: &str) {
        let notice: Notice =
            serde_json::from_value(json!({"kind": kind, "message": message})).unwrap();
        self.journal.push(self.recorder.notice(notice));
    }

    pub(crate) fn end(&mut self, stop_reason: &str, error: Option<&str>) {
        let completed =
            json!({"sessionId": "s", "turnId": "t", "stopReason": stop_reason, "error": error});
        let outcome = self.recorder.outcome(serde_json::from_value(completed).unwrap(), None);
        self.journal.extend(self.recorder.end(outcome, Duration::from_millis(7)).records);
    }

    fn read_into(&self, mut progress: ChatProgress) -> ChatProgress {
        (1..).zip(&self.journal).for_each(|(position, record)| progress.push(position, record));
        progress
    }

    pub(crate) fn progress(&self) -> ChatProgress {
        self.read_into(ChatProgress::default())
    }

    pub(crate) fn answer(&mut self, answers: Vec<Answer>) -> Result<Resume, AnswerError> {
        let (command, resume) = self.progress().answer(answers)?;
        self.take_in(command);
        Ok(resume)
    }

    pub(crate) fn take_in(&mut self, command: Command) {
        let Command::Answer { replies, marks } = command else { panic!("not an answer") };
        let requests = replies.iter().map(Reply::settled).collect();
        self.journal.extend(Recorder::answered(Answered { command: Some(1), requests, marks }));
        self.replies.extend(replies);
    }

    /// As the gateway does, or a request that is not a chat's.
    pub(crate) fn answer_elsewhere(&mut self, request_id: &str, decision: Option<Decision>) {
        let requests = vec![Settled { request_id: request_id.into(), decision }];
        let answered = Answered { command: None, requests, marks: Vec::new() };
        self.journal.extend(Recorder::answered(answered));
    }

    pub(crate) fn journal(&self) -> &[Record] {
        &self.journal
    }

    /// What the child has been sent since the last call.
    pub(crate) fn replies(&mut self) -> Value {
        let as_json = |reply| match reply {
            Reply::Permission(params) => json!(params),
            Reply::Tool(params) => json!(params),
        };
        self.replies.drain(..).map(as_json).collect()
    }

    /// The id that a body has shown under this short name.
    pub(crate) fn id(&self, short: &str) -> String {
        self.ids.iter().find(|(_, name)| *name == short).unwrap().0.clone()
    }

    /// What `viewer` writes, with short ids, and whether that is a whole response.
    pub(crate) fn body(&mut self, mut viewer: impl Viewer) -> (String, bool) {
        let mut body = BodyWriter::default();
        let mut records = (1..).zip(&self.journal);
        let is_complete = records.any(|(at, record)| viewer.view(at, record, &mut body).is_break());
        (self.shorten_ids(String::from_utf8(body.into_chunks().concat()).unwrap()), is_complete)
    }

    /// Indentation and blank lines do not count.
    #[track_caller]
    pub(crate) fn assert_body(&mut self, viewer: impl Viewer, expected: &str) {
        let (body, is_complete) = self.body(viewer);
        assert!(is_complete, "the response would stay open");
        let lines = |text: &str| {
            text.lines().map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n")
        };
        assert!(lines(&body) == lines(expected), "the body is:\n{}", lines(&body));
    }

    /// The messages that an export adds for the turn, with short ids.
    pub(crate) fn export(&mut self, format: Format) -> Value {
        let progress = self.read_into(ChatProgress::for_export(SavedSteps::default()));
        let items = String::from_utf8(
            Exporter::new(format, crate::Links::new(str::to_owned)).finish(None, Some(progress)),
        )
        .unwrap();
        serde_json::from_str(&self.shorten_ids(format!("[{items}]"))).unwrap()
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
    let mut exporter = Exporter::new(format, crate::Links::new(str::to_owned));
    for message in start.into_iter().chain(results) {
        exporter.push(serde_json::from_value(message).unwrap());
    }
    serde_json::from_slice(&[&b"["[..], &exporter.finish(None, None), b"]"].concat()).unwrap()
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
