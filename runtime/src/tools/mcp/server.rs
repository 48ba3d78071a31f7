//! The connection to one MCP server, which all of a process's sessions share.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jangate_config::McpServer;
use jangate_protocol::{MAX_LINE_BYTES, excerpt};
use rmcp::service::{NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceExt};
use tokio::process::{Child, Command};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::io::{ReaderStream, StreamReader};

use super::McpTool;
use super::http::HttpClient;
use super::mend::mended_lines;
use crate::tools::basic_environment;

/// How long after a failed attempt a turn may make the next.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TOOLS: usize = 128;

enum State {
    /// Never tried, or lost since it last worked.
    Idle,
    Connecting {
        since: Instant,
    },
    Up(Vec<Arc<McpTool>>),
    Down {
        since: Instant,
        why: String,
    },
}

pub(in crate::tools) struct Server {
    pub(super) name: String,
    settings: McpServer,
    state: watch::Sender<State>,
}

struct Listener(Arc<Notify>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

type Service = RunningService<RoleClient, Listener>;

impl Server {
    pub(in crate::tools) fn shared(name: &str, settings: &McpServer) -> Arc<Self> {
        static SERVERS: Mutex<Vec<Arc<Server>>> = Mutex::new(Vec::new());
        let mut servers = SERVERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = servers.iter().find(|it| it.name == name && it.settings == *settings) {
            return known.clone();
        }
        let server = Arc::new(Self {
            name: name.into(),
            settings: settings.clone(),
            state: watch::Sender::new(State::Idle),
        });
        servers.push(server.clone());
        server
    }

    pub(in crate::tools) fn tools(&self) -> Vec<Arc<McpTool>> {
        if let State::Up(tools) = &*self.state.borrow() { tools.clone() } else { Vec::new() }
    }

    /// Connects in the background if that is due, and waits for the first moments of an attempt.
    pub(in crate::tools) async fn ready(self: &Arc<Self>) -> Result<(), String> {
        let (is_due, since) = match &*self.state.borrow() {
            State::Up(_) => return Ok(()),
            State::Idle => (true, Instant::now()),
            State::Down { since, .. } => (since.elapsed() >= RETRY_AFTER, Instant::now()),
            State::Connecting { since } => (false, *since),
        };
        if is_due {
            self.state.send_replace(State::Connecting { since });
            tokio::spawn(self.clone().run());
        }
        let deadline = since + self.settings.wait;
        let mut state = self.state.subscribe();
        let _ = timeout_at(deadline, state.wait_for(|it| !matches!(it, State::Connecting { .. })))
            .await
            .map(drop);
        match &*state.borrow() {
            State::Up(_) => Ok(()),
            State::Down { why, .. } => {
                Err(self.blame(&format!("is unavailable, so its tools are left out: {why}")))
            }
            _ => Err(self.blame("has not connected yet, so its tools are left out")),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    /// Says what went wrong, without the server's address or secrets.
    pub(super) fn blame(&self, what: &str) -> String {
        let McpServer { url, headers, env, .. } = &self.settings;
        let secrets = headers.values().chain(env.values()).map(|secret| secret.expose());
        let hidden =
            url.as_deref().map(str::trim).into_iter().chain(secrets).filter(|text| text.len() >= 8);
        let what = hidden.fold(what.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        format!("the MCP server `{}` {}", self.name, excerpt(&what, 1000))
    }

    async fn run(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        let connecting = async {
            let (service, process) = self.connect(Listener(changed.clone())).await?;
            self.list(service.peer()).await?;
            Ok((service, process))
        };
        let connected = timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|_| Err("it did not answer in time".to_owned()));
        let (service, _process) = match connected {
            Ok(connected) => connected,
            Err(why) => {
                return drop(self.state.send_replace(State::Down { since: Instant::now(), why }));
            }
        };
        let peer = service.peer().clone();
        let follow_changes = async {
            loop {
                changed.notified().await;
                let _ = timeout(self.timeout(), self.list(&peer)).await;
            }
        };
        tokio::select! {
            _ = service.waiting() => {}
            () = follow_changes => {}
        }
        self.state.send_replace(State::Idle);
    }

    async fn list(self: &Arc<Self>, peer: &Peer<RoleClient>) -> Result<(), String> {
        let listed = peer.list_all_tools().await.map_err(|error| error.to_string())?;
        let mut tools: Vec<Arc<McpTool>> = Vec::new();
        for tool in listed.into_iter().take(MAX_TOOLS).map(|tool| McpTool::new(self, peer, tool)) {
            // Providers refuse a request in which two tools have one name.
            if tools.iter().all(|other| other.function.name != tool.function.name) {
                tools.push(Arc::new(tool));
            }
        }
        self.state.send_replace(State::Up(tools));
        Ok(())
    }

    async fn connect(&self, listener: Listener) -> Result<(Service, Option<Child>), String> {
        let McpServer { command, env, url, headers, .. } = &self.settings;
        let (service, process) = match (command.split_first(), url) {
            (Some((program, args)), _) => {
                let mut process = Command::new(program)
                    .args(args)
                    .env_clear()
                    .envs(basic_environment())
                    .envs(env.iter().map(|(name, value)| (name, value.expose())))
                    // Not the project, from which an interpreter would load what a tool has written.
                    .current_dir("/")
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()
                    .map_err(|error| format!("it cannot be started: {error}"))?;
                let (stdout, stdin) =
                    process.stdout.take().zip(process.stdin.take()).ok_or("it has no pipes")?;
                let stdout = StreamReader::new(Box::pin(mended_lines(ReaderStream::new(stdout))));
                let transport = AsyncRwTransport::new_client(stdout, stdin)
                    .with_max_line_length(MAX_LINE_BYTES);
                (listener.serve(transport).await, Some(process))
            }
            (None, url) => {
                let url = url.as_deref().unwrap_or_default().trim();
                let headers = headers
                    .iter()
                    .map(|(name, value)| Some((name.parse().ok()?, value.expose().parse().ok()?)));
                let headers: HashMap<_, _> = headers
                    .collect::<Option<_>>()
                    .ok_or("a header has a character that HTTP does not allow")?;
                let config = StreamableHttpClientTransportConfig::with_uri(url)
                    .custom_headers(headers)
                    .reinit_on_expired_session(true);
                let client = HttpClient::new(url).map_err(|error| error.to_string())?;
                (
                    listener
                        .serve(StreamableHttpClientTransport::with_client(client, config))
                        .await,
                    None,
                )
            }
        };
        Ok((service.map_err(|error| error.to_string())?, process))
    }
}
