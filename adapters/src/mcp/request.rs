//! What one POST asks for, from its headers and its message.

use jangate_protocol::jsonrpc::{self, PARSE_ERROR, RpcError};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Responder;
use super::approval::{read_question_id, read_reply};
use super::call::{Call, CallParams, Client};
use super::revision::Revision;
use super::session::Session;
use crate::envelope::{Message, read_id};
use crate::json;
use crate::run::Reply;

const HEADER_MISMATCH: i64 = -32020;
const OK: u16 = 200;
const BAD_REQUEST: u16 = 400;
const NOT_FOUND: u16 = 404;

#[derive(Default)]
pub struct Headers {
    /// `MCP-Protocol-Version`.
    pub version: Option<String>,
    /// `Mcp-Session-Id`.
    pub session: Option<String>,
    /// `Mcp-Method`.
    pub method: Option<String>,
    /// `Mcp-Name`, decoded.
    pub name: Option<String>,
    /// Whether `Accept` allows server-sent events.
    pub takes_events: bool,
}

pub enum Request {
    /// One whose response is the same for every caller. `session` is the id of a new one.
    Answered {
        response: String,
        session: Option<String>,
    },
    ListTools(Responder),
    Call(Box<Call>),
    /// Of the call whose run has this idempotency key.
    Cancel {
        key: String,
    },
    /// The client's response to a question.
    Decision {
        run_id: String,
        reply: Reply,
    },
    /// A notification that asks for nothing.
    Ignored,
}

/// A JSON-RPC error, and the HTTP status that its revision gives it.
pub struct Rejection {
    pub status: u16,
    pub response: String,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(rename = "_meta", borrow)]
    meta: Option<Meta<'a>>,
}

#[derive(Default, Deserialize)]
struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<Capabilities>,
    #[serde(rename = "progressToken", borrow)]
    progress_token: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Capabilities {
    elicitation: Option<Elicitation>,
}

#[derive(Deserialize)]
struct Elicitation {
    form: Option<IgnoredAny>,
    url: Option<IgnoredAny>,
}

impl Capabilities {
    /// Elicitation that names no mode means forms.
    fn shows_forms(&self) -> bool {
        self.elicitation.as_ref().is_some_and(|it| it.form.is_some() || it.url.is_none())
    }
}

/// An error whose request's id is added later.
type Refused = (u16, RpcError);

fn bad(error: RpcError) -> Refused {
    (BAD_REQUEST, error)
}

fn parse<'a, T: Deserialize<'a>>(params: &'a str) -> Result<T, RpcError> {
    json::parse(params.as_bytes()).map_err(|why| RpcError::invalid_params(format!("params: {why}")))
}

/// Proxies may have acted on a header, so the body must not say something else.
fn check_header(name: &str, header: Option<&str>, in_body: &str) -> Result<(), Refused> {
    let why = match header {
        Some(header) if header == in_body => return Ok(()),
        Some(_) => format!("the header {name} differs from the body, which has `{in_body}`"),
        None => format!("the header {name} is missing; send `{name}: {in_body}`"),
    };
    Err(bad(RpcError::new(HEADER_MISMATCH, why)))
}

pub fn read(headers: &Headers, body: &[u8]) -> Result<Request, Rejection> {
    let reject = |id: &Value, (status, error): Refused| Rejection {
        status,
        response: jsonrpc::failure(id, &error),
    };
    let not_text =
        |_| reject(&Value::Null, bad(RpcError::new(PARSE_ERROR, "the body is not UTF-8")));
    let message = Message::parse(str::from_utf8(body).map_err(not_text)?);
    match message.map_err(|it| Rejection { status: BAD_REQUEST, response: it.reply() })? {
        Message::Request { id, method, params } => {
            headers.request(id.clone(), &method, params).map_err(|why| reject(&id, why))
        }
        Message::Notification { method, params } => {
            headers.notification(&method, params).map_err(|why| reject(&Value::Null, why))
        }
        Message::Response { id, result } => {
            headers.response(&id, result).map_err(|why| reject(&Value::Null, why))
        }
    }
}

impl Headers {
    fn revision_and_session(&self) -> Result<(Revision, Option<Session>), Refused> {
        let stated = self.version.as_deref().map(Revision::named).transpose().map_err(bad)?;
        let unknown = || {
            let why = "this gateway gave out no such Mcp-Session-Id; send `initialize` again";
            (NOT_FOUND, RpcError::invalid_request(why))
        };
        let id = self.session.as_deref().filter(|_| stated.is_none_or(Revision::has_sessions));
        let session = id.map(|id| Session::read(id).ok_or_else(unknown)).transpose()?;
        // The first revision had no header.
        Ok((stated.or(session.map(|it| it.revision)).unwrap_or(Revision::March2025), session))
    }

    fn request(&self, id: Value, method: &str, params: &str) -> Result<Request, Refused> {
        let meta = parse::<Params>(params).map_err(bad)?.meta.unwrap_or_default();
        match &meta.version {
            Some(version) => {
                check_header("MCP-Protocol-Version", self.version.as_deref(), version)?
            }
            None if method == "initialize" => return initialize(id, params),
            None => {}
        }
        let (revision, session) = self.revision_and_session()?;
        let shows_forms = if revision.has_sessions() {
            session.is_some_and(|it| it.shows_forms)
        } else {
            let capabilities = meta.capabilities.filter(|_| meta.version.is_some());
            let why = "params._meta needs io.modelcontextprotocol/protocolVersion and \
                       io.modelcontextprotocol/clientCapabilities";
            let capabilities = capabilities.ok_or_else(|| bad(RpcError::invalid_params(why)))?;
            check_header("Mcp-Method", self.method.as_deref(), method)?;
            capabilities.shows_forms()
        };
        let responder = Responder { id, revision };
        let answered = |response| Ok(Request::Answered { response, session: None });
        match (method, revision.has_sessions()) {
            ("initialize", true) => initialize(responder.id, params),
            ("ping", true) => answered(responder.complete(json!({}), None)),
            ("server/discover", false) => answered(responder.discovered()),
            ("tools/list", _) => list_tools(responder, params),
            ("tools/call", has_sessions) => {
                let params: CallParams = parse(params).map_err(|why| (OK, why))?;
                if !has_sessions {
                    check_header("Mcp-Name", self.name.as_deref(), &params.name)?;
                }
                let why = "progressToken must be an integer or a short string";
                let read = |token| read_id(token).ok_or_else(|| bad(RpcError::invalid_params(why)));
                let token = meta.progress_token.map(read).transpose()?;
                let key = session.map(|it| it.key_of(&responder.id));
                let client = Client::new(responder, self.takes_events, token, shows_forms);
                Ok(Request::Call(Box::new(
                    Call::new(params, client, key).map_err(|why| (OK, why))?,
                )))
            }
            // With sessions, a 404 would tell the client that its session has ended.
            (_, true) => Err((OK, RpcError::method_not_found(method))),
            (_, false) => Err((NOT_FOUND, RpcError::method_not_found(method))),
        }
    }

    fn notification(&self, method: &str, params: &str) -> Result<Request, Refused> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancelled<'a> {
            #[serde(borrow)]
            request_id: &'a RawValue,
        }
        let (_, session) = self.revision_and_session()?;
        if !method.starts_with("notifications/") {
            let why = format!("`{method}` is no notification, so it needs an id");
            return Err(bad(RpcError::invalid_request(why)));
        }
        // MCP has a server ignore a cancel that it cannot use.
        let cancelled = (method == "notifications/cancelled").then(|| parse::<Cancelled>(params));
        let id = cancelled.and_then(|it| read_id(it.ok()?.request_id));
        let key = session.zip(id).map(|(session, id)| session.key_of(&id));
        Ok(key.map_or(Request::Ignored, |key| Request::Cancel { key }))
    }

    fn response(&self, id: &Value, result: Option<&str>) -> Result<Request, Refused> {
        let (revision, _) = self.revision_and_session()?;
        let question = id.as_str().and_then(read_question_id).filter(|_| revision.has_sessions());
        let unasked = || bad(RpcError::invalid_request("the gateway sent no request with this id"));
        let (run_id, request_id) = question.ok_or_else(unasked)?;
        Ok(Request::Decision {
            run_id: run_id.into(),
            reply: read_reply(request_id.into(), result),
        })
    }
}

fn initialize(id: Value, params: &str) -> Result<Request, Refused> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Initialize {
        protocol_version: String,
        #[serde(default)]
        capabilities: Capabilities,
    }
    let Initialize { protocol_version, capabilities } = parse(params).map_err(|why| (OK, why))?;
    let session = Session::new(&protocol_version, capabilities.shows_forms());
    let response = Responder { id, revision: session.revision }.initialized();
    Ok(Request::Answered { response, session: Some(session.to_string()) })
}

fn list_tools(responder: Responder, params: &str) -> Result<Request, Refused> {
    #[derive(Deserialize)]
    struct List {
        cursor: Option<String>,
    }
    match parse::<List>(params).map_err(|why| (OK, why))?.cursor.filter(|it| !it.is_empty()) {
        Some(_) => Err((OK, RpcError::invalid_params("cursor: the list has only one page"))),
        None => Ok(Request::ListTools(responder)),
    }
}
