//! Each route and kind of frame that takes JSON, with the bodies that it is sent.

use super::filling::Filling::{self, Items, LongItems, Text, Unprintable};
use super::filling::{KEYS, OBJECTS, ROWS, ZEROS};
use super::routes::Route::{self, *};
use super::routes::THREAD_PARTS;
use crate::Plan;

const MIB: usize = 1 << 20;
/// For ids, and for what the gateway adds to a frame.
const HEADROOM: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Size {
    Frame,
    /// A `session/start` goes to the runtime with the client's params beside the rewritten ones.
    HalfFrame,
    /// `limits.max_history`, whose default is also that of `limits.max_runtime_frame`.
    History,
    Declarations,
    /// Just under the 100,000 messages that a chat can post, if they are tiny.
    TinyMessages,
    Thread,
    /// A thread is saved in parts, since one request can hold only so many messages.
    ThreadPart,
}

/// The gateway's own defaults, or smaller ones.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    frame: usize,
    history: usize,
    thread: usize,
}

impl Limits {
    pub(super) fn of(plan: &Plan) -> Self {
        plan.size(
            Self { frame: 16 * MIB, history: 64 * MIB, thread: 10_000_000 },
            Self { frame: 4 * MIB, history: 4 * MIB, thread: 2 * MIB },
        )
    }

    pub(super) fn config(self) -> String {
        let Self { frame, history, .. } = self;
        format!("limits.max_frame = {frame}\nlimits.max_history = {history}\n")
    }

    pub(super) fn bytes(self, size: Size) -> usize {
        let limit = match size {
            Size::Frame => self.frame,
            Size::HalfFrame => self.frame / 2,
            Size::History => self.history,
            Size::Declarations => MIB,
            Size::TinyMessages => 4 * MIB,
            Size::Thread => self.thread,
            Size::ThreadPart => return self.thread / THREAD_PARTS,
        };
        limit - HEADROOM
    }
}

pub(super) struct Case {
    pub(super) route: Route,
    pub(super) what: &'static str,
    /// `@` is the filling, and `$` the id of the session, call or chat.
    pub(super) template: &'static str,
    pub(super) filling: Filling,
    pub(super) size: Size,
    /// Or refusing everything would meet the goals.
    pub(super) must_be_taken: bool,
}

const fn any(route: Route, what: &'static str, template: &'static str, filling: Filling) -> Case {
    Case { route, what, template, filling, size: Size::Frame, must_be_taken: false }
}

const fn good(route: Route, what: &'static str, template: &'static str, filling: Filling) -> Case {
    Case { must_be_taken: true, ..any(route, what, template, filling) }
}

impl Case {
    const fn of(self, size: Size) -> Self {
        Self { size, ..self }
    }
}

macro_rules! request {
    ($method:literal, $params:literal) => {
        concat!(r#"{"jsonrpc":"2.0","id":1,"method":""#, $method, r#"","params":"#, $params, "}")
    };
}

macro_rules! item {
    ($tag:literal, $members:literal) => {
        concat!(
            r#"{"jsonrpc":"2.0","method":"item/"#,
            $tag,
            r#"","params":{"sessionId":"$","turnId":"t","event":{"type":""#,
            $tag,
            r#"","#,
            $members,
            "}}}"
        )
    };
}

const TURN: &str = request!("turn/start", r#"{"sessionId":"$","input":@}"#);
const TURN_OF_PARTS: &str = request!("turn/start", r#"{"sessionId":"$","input":[@]}"#);
const HISTORY: &str =
    request!("session/history/set", r#"{"sessionId":"$","keep":0,"messages":[@]}"#);
const MORE_HISTORY: &str =
    request!("session/history/set", r#"{"sessionId":"a","keep":$,"messages":[@]}"#);
const RESULT: &str = request!("tool/respond", r#"{"requestId":"$","content":@}"#);
const RESULT_OF_PARTS: &str = request!("tool/respond", r#"{"requestId":"$","content":[@]}"#);
const DETAILS: &str =
    request!("tool/respond", r#"{"requestId":"$","content":"a","details":{"rows":[@]}}"#);
const AI_SDK: &str =
    r#"{"id":"$","messages":[@,{"id":"q","role":"user","parts":[{"type":"text","text":"And?"}]}]}"#;
const AG_UI: &str =
    r#"{"threadId":"$","runId":"r","messages":[@,{"id":"q","role":"user","content":"And?"}]}"#;

const TEXT_PARTS: Filling = Items(r#"{"type":"text","text":"a"}"#);
const EXCHANGES: Filling =
    LongItems(r#"{"role":"user","content":"~"},{"role":"assistant","content":"~"}"#);
const TINY_EXCHANGES: Filling =
    Items(r#"{"role":"user","content":"a"},{"role":"assistant","content":"b"}"#);
/// Each call's result is JSON text, which an export has to take apart.
const CALLS: Filling = Items(concat!(
    r#"{"role":"user","content":"Find them."},{"role":"assistant","tool_calls":[{"id":"c#","type":"function","function":{"name":"host__t","arguments":"{}"}}]},"#,
    r#"{"role":"tool","tool_call_id":"c#","content":"[{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}]"}"#
));

#[rustfmt::skip]
pub(super) const CASES: &[Case] = &[
    good(Socket, "`turn/start`: text", TURN, Text),
    any(Socket, "`turn/start`: tiny parts", TURN_OF_PARTS, TEXT_PARTS),
    any(Socket, "`turn/start`: tiny values", TURN_OF_PARTS, OBJECTS),
    good(Socket, "`session/start`: a prompt", request!("session/start", r#"{"systemPrompt":@}"#), Text).of(Size::HalfFrame),
    any(Socket, "`session/start`: tiny tools", request!("session/start", r#"{"tools":[@]}"#), OBJECTS),
    any(Socket, "`session/start`: tiny keys", request!("session/start", "{@}"), KEYS),
    any(Socket, "`session/start`: a misplaced string", request!("session/start", r#"{"builtins":@}"#), Unprintable),
    good(Socket, "`session/tools/set`: text", request!("session/tools/set", r#"{"sessionId":"$","tools":[{"name":"t","description":@}]}"#), Text).of(Size::Declarations),
    any(Socket, "`session/tools/set`: tiny values", request!("session/tools/set", r#"{"sessionId":"$","tools":[{"name":"t","parameters":{"enum":[@]}}]}"#), ZEROS).of(Size::Declarations),
    good(Socket, "`session/history/set`: text", HISTORY, EXCHANGES),
    any(Socket, "`session/history/set`: tiny messages", HISTORY, TINY_EXCHANGES),
    any(Socket, "`session/resume`: a long id", request!("session/resume", r#"{"sessionId":@}"#), Unprintable),
    any(Socket, "`gateway/auth`: a long token", request!("gateway/auth", r#"{"token":@}"#), Text),
    any(Socket, "A long method", r#"{"jsonrpc":"2.0","id":1,"method":@}"#, Unprintable),
    good(SocketAnswer, "`tool/respond`: text", RESULT, Text),
    good(SocketAnswer, "`tool/respond`: rows of JSON", DETAILS, ROWS),
    good(Reload, "`turn/start`: text", TURN, Text),
    any(Reload, "`turn/start`: tiny parts", TURN_OF_PARTS, TEXT_PARTS),
    any(SignIn, "`gateway/auth`: tiny values", request!("gateway/auth", r#"{"token":[@]}"#), ZEROS),

    any(Http("POST /v1/leases"), "Tiny values", r#"{"profile":[@]}"#, ZEROS),
    good(Lease, "`turn/start`: text", TURN, Text),
    any(Lease, "`turn/start`: tiny values", TURN_OF_PARTS, OBJECTS),
    good(LeaseElsewhere, "`turn/start`: text", TURN, Text),
    any(LeaseElsewhere, "`turn/start`: tiny values", TURN_OF_PARTS, OBJECTS),

    good(Register, "`gateway/tools/register`: text", request!("gateway/tools/register", r#"{"toolset":"bench","tools":[{"name":"large","description":@}]}"#), Text).of(Size::Declarations),
    good(Register, "`gateway/tools/register`: tiny values", request!("gateway/tools/register", r#"{"toolset":"bench","tools":[{"name":"large","parameters":{"enum":[@]}}]}"#), ZEROS).of(Size::Declarations),
    good(Host, "`tool/respond`: text", RESULT, Text),
    good(Host, "`tool/respond`: rows of JSON", DETAILS, ROWS),
    good(Host, "`tool/respond`: tiny values", DETAILS, OBJECTS),
    any(Host, "`tool/respond`: tiny parts", RESULT_OF_PARTS, TEXT_PARTS),
    any(Host, "`tool/respond`: a misplaced string", request!("tool/respond", r#"{"requestId":"$","content":"a","isError":@}"#), Unprintable),
    good(HostElsewhere, "`tool/respond`: text", RESULT, Text),
    good(HostElsewhere, "`tool/respond`: tiny values", DETAILS, OBJECTS),

    good(Child, "`tool_result`: text", item!("tool_result", r#""id":"c","content":@"#), Text).of(Size::History),
    good(Child, "`tool_details`: tiny values", item!("tool_details", r#""id":"c","details":{"rows":[@]}"#), OBJECTS).of(Size::History),
    good(Child, "`error`: text", item!("error", r#""message":@"#), Text).of(Size::History),
    good(ChildToStreams, "`tool_result`: text", item!("tool_result", r#""id":"c","content":@"#), Text).of(Size::History),
    good(ChildToHost, "`tool_request`: tiny values", item!("tool_request", r#""request_id":"host-1","tool_name":"remote","args":{"rows":[@]}"#), OBJECTS).of(Size::History),

    good(Http("POST /v1/runs"), "Text", r#"{"input":@}"#, Text),
    any(Http("POST /v1/runs"), "Tiny parts", r#"{"input":[@]}"#, TEXT_PARTS),
    any(Http("POST /v1/runs"), "Tiny values", r#"{"input":[@]}"#, OBJECTS),
    any(Http("POST /v1/runs"), "A misplaced string", r#"{"input":"a","stream":@}"#, Unprintable),
    good(Http("POST /v1/ai-sdk/chat"), "A history of text", AI_SDK, LongItems(r#"{"id":"u#","role":"user","parts":[{"type":"text","text":"~"}]},{"id":"a#","role":"assistant","parts":[{"type":"text","text":"~"}]}"#)).of(Size::History),
    any(Http("POST /v1/ai-sdk/chat"), "Tiny messages", AI_SDK, Items(r#"{"id":"u#","role":"user","parts":[{"type":"text","text":"a"}]}"#)).of(Size::History),
    good(Http("POST /v1/ai-sdk/chat"), "Tiny messages, within its limit", AI_SDK, Items(r#"{"id":"u#","role":"user","parts":[{"type":"text","text":"a"}]}"#)).of(Size::TinyMessages),
    any(Http("POST /v1/ai-sdk/chat"), "Tiny values", r#"{"id":"$","messages":[{"id":"q","role":"user","parts":[@]}]}"#, OBJECTS).of(Size::History),
    good(Http("POST /v1/ai-sdk/chat"), "A tool's rows of JSON", r#"{"id":"$","messages":[{"id":"u","role":"user","parts":[{"type":"text","text":"a"}]},{"id":"a","role":"assistant","parts":[{"type":"tool-t","toolCallId":"c","state":"output-available","input":{},"output":[@]}]},{"id":"q","role":"user","parts":[{"type":"text","text":"And?"}]}]}"#, ROWS).of(Size::Thread),
    any(Http("POST /v1/ai-sdk/chat"), "A misplaced string", r#"{"id":"$","messages":@}"#, Unprintable).of(Size::History),
    good(Http("POST /v1/ag-ui"), "A history of text", AG_UI, LongItems(r#"{"id":"u#","role":"user","content":"~"},{"id":"a#","role":"assistant","content":"~"}"#)).of(Size::History),
    any(Http("POST /v1/ag-ui"), "Tiny messages", AG_UI, Items(r#"{"id":"u#","role":"user","content":"a"}"#)).of(Size::History),
    good(Http("POST /v1/ag-ui"), "Tiny messages, within its limit", AG_UI, Items(r#"{"id":"u#","role":"user","content":"a"}"#)).of(Size::TinyMessages),
    any(Http("POST /v1/ag-ui"), "Tiny values", r#"{"threadId":"$","runId":"r","messages":[{"id":"q","role":"user","content":"a"}],"state":[@]}"#, OBJECTS).of(Size::History),
    any(Http("POST /v1/ag-ui"), "A misplaced string", r#"{"threadId":"$","runId":"r","messages":@}"#, Unprintable).of(Size::History),
    good(Http("POST /openai/v1/chat/completions"), "A history of text", r#"{"model":"default","messages":[@,{"role":"user","content":"And?"}]}"#, EXCHANGES),
    any(Http("POST /openai/v1/chat/completions"), "Tiny messages", r#"{"model":"default","messages":[@]}"#, TINY_EXCHANGES),
    good(Http("POST /openai/v1/responses"), "Text", r#"{"model":"default","input":@}"#, Text),
    any(Http("POST /openai/v1/responses"), "Tiny values", r#"{"model":"default","input":[@]}"#, OBJECTS),
    any(Http("PATCH /v1/threads/a"), "A long title", r#"{"title":@}"#, Text),
    any(Http("PATCH /v1/threads/a"), "Tiny values", r#"{"title":[@]}"#, OBJECTS),
    good(Reads("GET /v1/threads/a"), "Four reads of text", MORE_HISTORY, EXCHANGES).of(Size::ThreadPart),
    good(Reads("GET /v1/threads/a?format=ai-sdk"), "Four reads of text", MORE_HISTORY, EXCHANGES).of(Size::ThreadPart),
    good(Reads("GET /v1/threads/a?format=ai-sdk"), "Four reads of small calls", MORE_HISTORY, CALLS).of(Size::ThreadPart),
    good(Reads("GET /v1/threads/a?format=ag-ui"), "Four reads of text", MORE_HISTORY, EXCHANGES).of(Size::ThreadPart),
    good(Reads("GET /v1/threads/a?format=ag-ui"), "Four reads of small calls", MORE_HISTORY, CALLS).of(Size::ThreadPart),
    any(Http("POST /v1/auth/exchange"), "Tiny values", r#"{"code":[@]}"#, ZEROS),
];
