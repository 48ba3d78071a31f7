//! Sending a body by each route, and following it until all that it causes is over.

use std::io::{BufRead, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::cases::Limits;
use super::filling::Body;
use crate::child::SESSION;
use crate::cluster::{Backing, SLOW_HEARTBEAT};
use crate::peer::Peer;
use crate::process::wait_until;
use crate::provider::Provider;
use crate::target::{Gateway, synthetic_child};
use crate::{Plan, at_once, http};

/// No pauses for large frames, so that they come as fast as they can. No pings, which a client that
/// waits for its part would not answer.
const CONFIG: &str = "
    limits.leases_per_user = 0
    limits.sessions_per_user = 0
    limits.frames_per_minute = 0
    limits.turns_per_minute = 0
    server.ping_interval = '1h'
    profiles.default.models = ['*']
";
pub(super) const THREAD_PARTS: usize = 10;
const READERS: usize = 4;
/// The gateway gives freed memory back each second, or a little less often.
const SETTLING_TIME: Duration = Duration::from_millis(2500);
const LINE_FILE: &str = "line";
const THREAD: &str = "a";
/// What the last record of a run or a chat holds if its turn failed.
const FAILURES: [&str; 3] = [r#""is_error":true"#, r#""type":"error""#, "RUN_ERROR"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Socket,
    SocketAnswer,
    Reload,
    SignIn,
    Lease,
    LeaseElsewhere,
    Register,
    Host,
    HostElsewhere,
    Child,
    ChildToStreams,
    ChildToHost,
    Http(&'static str),
    /// The body is saved as a thread first.
    Reads(&'static str),
}

impl Route {
    pub(super) fn name(self) -> String {
        match self {
            Self::Socket | Self::SocketAnswer => "`/v1/rpc`",
            Self::Reload => "`/v1/rpc`, and a reload",
            Self::SignIn => "`/v1/rpc`, signing in",
            Self::Lease => "`POST /v1/leases/{id}/rpc`",
            Self::LeaseElsewhere => "`POST /v1/leases/{id}/rpc`, at another node",
            Self::Register | Self::Host => "`/v1/tools`",
            Self::HostElsewhere => "`/v1/tools`, at another node",
            Self::Child => "A child, to a socket",
            Self::ChildToStreams => "A child, to four event streams",
            Self::ChildToHost => "A child, to a tool host",
            Self::Http(line) | Self::Reads(line) => return format!("`{line}`"),
        }
        .into()
    }

    pub(super) fn has_real_child(self) -> bool {
        !matches!(self, Self::Child | Self::ChildToStreams | Self::ChildToHost)
    }

    /// The size of what goes by this route.
    pub(super) fn bytes(self, body: &Body) -> usize {
        body.len() * if matches!(self, Self::Reads(_)) { THREAD_PARTS } else { 1 }
    }

    /// How many of that size are under way at once.
    pub(super) fn at_once(self) -> usize {
        if matches!(self, Self::Reads(_)) { READERS } else { 1 }
    }
}

/// Fresh gateways for one route. Leases are on the first, and bodies arrive at the last.
pub(super) struct Site {
    pub(super) nodes: Vec<Gateway>,
    route: Route,
    host: Mutex<Peer>,
    chats: AtomicU64,
    _backing: Option<Backing>,
}

impl Site {
    pub(super) fn start(plan: &Plan, limits: Limits, route: Route) -> Result<Self> {
        let config = Provider::start(1)?.config() + CONFIG + &limits.config();
        let child = if route.has_real_child() { Vec::new() } else { synthetic_child(0)? };
        let is_cluster = matches!(route, Route::LeaseElsewhere | Route::HostElsewhere);
        let backing = is_cluster.then(Backing::start).transpose()?;
        let setup = || Gateway::setup(plan, &config, &child);
        let nodes = match &backing {
            Some(backing) => backing.start_nodes(SLOW_HEARTBEAT, [setup(), setup()])?,
            None => vec![Gateway::start_with(setup())?],
        };
        let mut host = nodes[nodes.len() - 1].open("/v1/tools")?;
        let tools = json!([{"name": "remote", "capability": "read"}]);
        host.call("gateway/tools/register", json!({"toolset": "bench", "tools": tools}))?;
        let site =
            Self { nodes, route, host: Mutex::new(host), chats: 0.into(), _backing: backing };
        if is_cluster {
            wait_until("the host to reach the other node", || {
                let (mut peer, id) = site.session(json!({}))?;
                Ok(peer.call("session/tools/get", json!({"sessionId": id}))?["tools"]
                    .to_string()
                    .contains("host__remote"))
            })?;
        }
        Ok(site)
    }

    fn entrance(&self) -> &Gateway {
        &self.nodes[self.nodes.len() - 1]
    }

    /// Puts the body where the route takes it from, if that is not the network.
    pub(super) fn prepare(&self, body: &Body) -> Result<()> {
        if !self.route.has_real_child() {
            let file = self.nodes[0].home().join(LINE_FILE);
            body.with_id(SESSION, |pieces| std::fs::write(file, pieces.concat() + "\n"))?;
        } else if matches!(self.route, Route::Reads(_)) {
            let (mut peer, _) = self.session(json!({"threadId": THREAD}))?;
            let mut kept = json!(0);
            for _ in 0..THREAD_PARTS {
                body.with_id(&kept.to_string(), |pieces| peer.send_pieces(pieces))?;
                let mut answer = peer.receive_json()?;
                ensure!(answer.get("error").is_none(), "the thread was refused: {answer}");
                kept = answer["result"]["messages"].take();
            }
            drop(peer);
            std::thread::sleep(if body.len() > 64 * 1024 { SETTLING_TIME } else { Duration::ZERO });
        }
        Ok(())
    }

    /// Says whether the body was taken.
    pub(super) fn send(&self, body: &Body) -> Result<bool> {
        let mut host = self.host.lock().map_err(|_| anyhow!("a sender panicked"))?;
        match self.route {
            Route::Socket | Route::Reload => self.over_socket(body),
            Route::SignIn => {
                let mut peer = Peer::socket(self.entrance().address, "/v1/rpc", "")?;
                Ok(request(&mut peer, body, "").unwrap_or(false))
            }
            Route::Lease | Route::LeaseElsewhere => self.over_lease(body),
            Route::Register => request(&mut host, body, ""),
            Route::SocketAnswer => self.answer(body, None),
            Route::Host | Route::HostElsewhere => self.answer(body, Some(&mut host)),
            Route::Child => self.child_to_socket(None),
            Route::ChildToHost => self.child_to_socket(Some(&mut host)),
            Route::ChildToStreams => self.child_to_streams(),
            Route::Http(line) => {
                let chat = format!("chat-{}", self.chats.fetch_add(1, Ordering::Relaxed));
                body.with_id(&chat, |pieces| self.over_http(line, pieces))
            }
            Route::Reads(line) => {
                let reads = at_once(0..READERS, |_| self.over_http(line, &[]))?;
                Ok(reads.into_iter().all(|is_taken| is_taken))
            }
        }
    }

    fn session(&self, options: Value) -> Result<(Peer, String)> {
        let mut peer = self.nodes[0].connect()?;
        peer.initialize()?;
        let id = text(&peer.call("session/start", options)?["sessionId"])?;
        Ok((peer, id))
    }

    fn over_socket(&self, body: &Body) -> Result<bool> {
        let (mut peer, session) = self.session(json!({}))?;
        let lease = match self.route {
            Route::Reload => Some(peer.call("gateway/resumable", json!({}))?["leaseId"].take()),
            _ => None,
        };
        let is_taken = request(&mut peer, body, &session)?;
        if is_taken && starts_turn(body) {
            peer.until("turn/completed")?;
        }
        if let Some(lease) = lease {
            let mut reloaded = self.entrance().open("/v1/rpc?resume=1")?;
            reloaded.send(&crate::peer::request("gateway/resume", json!({"leaseId": lease})))?;
            reloaded.receive()?;
            self.over_http(&format!("DELETE /v1/leases/{}", text(&lease)?), &[])?;
        }
        Ok(is_taken)
    }

    /// As the result of a call, from the client or else from `host`.
    fn answer(&self, body: &Body, host: Option<&mut Peer>) -> Result<bool> {
        let tools = json!([{"name": "own", "capability": "read"}]);
        let (mut client, session) = self.session(json!({"model": "demo/echo", "tools": tools}))?;
        let tool = if host.is_some() { "remote" } else { "own" };
        client.start_turn(&json!(session), &format!("/call host__{tool}"))?;
        let answerer = host.unwrap_or(&mut client);
        let id = text(&answerer.until("item/tool_request")?["event"]["request_id"])?;
        let is_taken = request(answerer, body, &id)?;
        if is_taken {
            // The demo model goes on to repeat the result word by word.
            client.skip_to("item/tool_result")?;
            let interrupt = crate::peer::request("turn/interrupt", json!({"sessionId": session}));
            client.send(&interrupt)?;
            client.until("turn/completed")?;
        }
        Ok(is_taken)
    }

    fn child_to_socket(&self, host: Option<&mut Peer>) -> Result<bool> {
        let (mut client, session) = self.session(json!({}))?;
        let order = if host.is_some() { "ask" } else { "line" };
        client.start_turn(&json!(session), &self.order_for_child(order))?;
        let Some(host) = host else {
            let is_passed_on = !client.receive()?.contains("turn/completed");
            return if is_passed_on { client.finish_turn().map(|()| true) } else { Ok(false) };
        };
        let call = host.skip_to("item/tool_request")?;
        let id = call.find("\"call-").and_then(|at| call[at + 1..].split('"').next());
        let answer = json!({"requestId": id.context("the call has no id")?, "content": "done"});
        host.call("tool/respond", answer)?;
        client.finish_turn().map(|()| true)
    }

    fn order_for_child(&self, order: &str) -> String {
        format!("{order} {}", self.nodes[0].home().join(LINE_FILE).display())
    }

    fn child_to_streams(&self) -> Result<bool> {
        let lease = self.http_lease()?;
        let events = format!("GET {lease}/events");
        let streams = (0..READERS).map(|_| http::open(self.entrance(), &events, &[]));
        let streams: Vec<_> = streams.collect::<Result<_>>()?;
        let params = json!({"sessionId": SESSION, "input": self.order_for_child("line")});
        self.call(&lease, "turn/start", params)?;
        let whole = at_once(streams, |(_, stream)| reads_to_turns_end(stream))?;
        self.over_http(&format!("DELETE {lease}"), &[])?;
        Ok(whole.contains(&true))
    }

    /// Its route.
    fn http_lease(&self) -> Result<String> {
        let created = http::json(&self.nodes[0], "POST /v1/leases", &[])?;
        Ok(format!("/v1/leases/{}", text(&created["leaseId"])?))
    }

    fn call(&self, lease: &str, method: &str, params: Value) -> Result<Value> {
        let frame = crate::peer::request(method, params).to_string();
        Ok(http::json(self.entrance(), &format!("POST {lease}/rpc"), &[&frame])?["result"].take())
    }

    fn over_lease(&self, body: &Body) -> Result<bool> {
        let lease = self.http_lease()?;
        let post = format!("POST {lease}/rpc");
        let client = json!({"name": "bench", "version": "1"});
        self.call(&lease, "initialize", json!({"protocolVersion": 1, "clientInfo": client}))?;
        self.over_http(&post, &[r#"{"jsonrpc":"2.0","method":"initialized"}"#])?;
        let session = text(&self.call(&lease, "session/start", json!({}))?["sessionId"])?;
        let (_, events) = http::open(self.entrance(), &format!("GET {lease}/events"), &[])?;
        let answer = body.with_id(&session, |pieces| http::json(self.entrance(), &post, pieces))?;
        let is_taken = answer.get("result").is_some() && reads_to_turns_end(events)?;
        self.over_http(&format!("DELETE {lease}"), &[])?;
        Ok(is_taken)
    }

    fn over_http(&self, line: &str, body: &[&str]) -> Result<bool> {
        let (status, mut response) = http::open(self.entrance(), line, body)?;
        if status >= 300 {
            return Ok(false);
        }
        let mut all = Vec::new();
        response.read_to_end(&mut all)?;
        let end = String::from_utf8_lossy(&all[all.len().saturating_sub(8192)..]);
        Ok(!FAILURES.iter().any(|failure| end.contains(failure)))
    }
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(String::from).with_context(|| format!("{value} is not a string"))
}

fn starts_turn(body: &Body) -> bool {
    body.with_id("", |pieces| pieces[0].contains("turn/start"))
}

/// Says whether the answer is a result.
fn request(peer: &mut Peer, body: &Body, id: &str) -> Result<bool> {
    body.with_id(id, |pieces| peer.send_pieces(pieces))?;
    loop {
        let frame = peer.receive()?;
        if let Some(answer) = frame.strip_prefix(r#"{"jsonrpc":"2.0","id":1,"#) {
            return Ok(answer.starts_with(r#""result""#));
        }
        ensure!(!frame.starts_with(r#"{"jsonrpc":"2.0","id":null"#), "{frame:.300}");
    }
}

/// False if the stream closes first, as it does for a reader that the others leave behind.
fn reads_to_turns_end(mut stream: impl BufRead) -> Result<bool> {
    let mut line = Vec::new();
    while stream.read_until(b'\n', &mut line)? > 0 {
        if line.starts_with(br#"data: {"jsonrpc":"2.0","method":"turn/completed""#) {
            return Ok(true);
        }
        line.clear();
    }
    Ok(false)
}
