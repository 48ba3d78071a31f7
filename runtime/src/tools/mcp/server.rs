//! The connection to one MCP server, which all of a process's sessions share.

use std::collections::HashMap;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jangate_config::McpServer;
use jangate_protocol::{MAX_LINE_BYTES, excerpt};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError, ServiceExt};
use tokio::process::{Child, Command};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::io::{ReaderStream, StreamReader};

use super::McpTool;
use super::http::HttpClient;
use super::repair::repaired_lines;
use crate::tools::AnyTool;
use crate::tools::resources::Environment;

/// The least time between a failed attempt to connect and the next.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure of an MCP server, with its address and secrets masked.
#[derive(Debug, thiserror::Error)]
#[error("the MCP server `{server}` {problem}")]
pub(crate) struct McpError {
    server: String,
    problem: String,
}

/// Its text can hold secrets, so it is only shown as part of an [`McpError`].
#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error("it cannot be started: {0}")]
    Spawn(io::Error),
    #[error("it has no pipes")]
    NoPipes,
    #[error("a header has a character that HTTP does not allow")]
    BadHeader,
    #[error(transparent)]
    HttpClient(#[from] reqwest::Error),
    #[error(transparent)]
    Handshake(Box<ClientInitializeError>),
    #[error(transparent)]
    ListTools(Box<ServiceError>),
    #[error("it did not answer in time")]
    TimedOut,
}

enum State {
    /// Never tried, or lost since it last worked.
    Idle,
    Connecting {
        since: Instant,
    },
    Up(Vec<AnyTool>),
    Down {
        since: Instant,
        why: ConnectError,
    },
}

pub(in crate::tools) struct Server {
    pub(super) name: String,
    settings: McpServer,
    environment: Environment,
    state: watch::Sender<State>,
}

/// Notifies when the server says that its list of tools has changed.
struct Listener(Arc<Notify>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

type Service = RunningService<RoleClient, Listener>;

/// Every server that a session of this process has named.
#[derive(Default)]
pub(in crate::tools) struct Servers(Mutex<Vec<Arc<Server>>>);

impl Servers {
    /// The same name and settings give the same server, and so one connection.
    pub(in crate::tools) fn get(
        &self,
        name: &str,
        settings: &McpServer,
        environment: &Environment,
    ) -> Arc<Server> {
        let mut servers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = servers.iter().find(|it| it.name == name && it.settings == *settings) {
            return known.clone();
        }
        let server = Arc::new(Server {
            name: name.into(),
            settings: settings.clone(),
            environment: environment.clone(),
            state: watch::Sender::new(State::Idle),
        });
        servers.push(server.clone());
        server
    }
}

impl Server {
    pub(in crate::tools) fn tools(&self) -> Vec<AnyTool> {
        if let State::Up(tools) = &*self.state.borrow() { tools.clone() } else { Vec::new() }
    }

    pub(in crate::tools) fn is_connected(&self) -> bool {
        matches!(*self.state.borrow(), State::Up(_))
    }

    /// Starts to connect if an attempt is due. Waits only until the attempt is `wait` old, so that
    /// a slow server does not hold up every turn.
    pub(in crate::tools) async fn ready(self: &Arc<Self>) -> Result<(), McpError> {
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
                Err(self.error(&format!("is unavailable, so its tools are left out: {why}")))
            }
            _ => Err(self.error("has not connected yet, so its tools are left out")),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    /// `problem` completes the sentence "the MCP server `name` …".
    pub(super) fn error(&self, problem: &str) -> McpError {
        let McpServer { url, headers, env, .. } = &self.settings;
        let secrets = headers.values().chain(env.values()).map(|secret| secret.expose());
        // Masking a short value, such as "1", would garble the message.
        let hidden =
            url.as_deref().map(str::trim).into_iter().chain(secrets).filter(|text| text.len() >= 8);
        let masked = hidden.fold(problem.to_owned(), |text, it| text.replace(it, "[hidden]"));
        McpError { server: self.name.clone(), problem: excerpt(&masked, 1000) }
    }

    async fn run(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        let connecting = async {
            let (service, process) = self.connect(Listener(changed.clone())).await?;
            self.list(service.peer()).await?;
            Ok((service, process))
        };
        let connected =
            timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(ConnectError::TimedOut));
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

    async fn list(self: &Arc<Self>, peer: &Peer<RoleClient>) -> Result<(), ConnectError> {
        let all = peer.list_all_tools().await.map_err(|it| ConnectError::ListTools(it.into()))?;
        let tools = all.into_iter().map(|it| AnyTool::new(McpTool::new(self, peer, it))).collect();
        self.state.send_replace(State::Up(tools));
        Ok(())
    }

    async fn connect(&self, listener: Listener) -> Result<(Service, Option<Child>), ConnectError> {
        let McpServer { command, env, url, headers, .. } = &self.settings;
        let (service, process) = match (command.split_first(), url) {
            (Some((program, args)), _) => {
                let mut process = Command::new(program)
                    .args(args)
                    .env_clear()
                    .envs(self.environment.iter().cloned())
                    .envs(env.iter().map(|(name, value)| (name, value.expose())))
                    // In the project, an interpreter could load code that the model wrote there.
                    .current_dir("/")
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()
                    .map_err(ConnectError::Spawn)?;
                let (stdout, stdin) =
                    process.stdout.take().zip(process.stdin.take()).ok_or(ConnectError::NoPipes)?;
                let stdout = StreamReader::new(Box::pin(repaired_lines(ReaderStream::new(stdout))));
                let transport = AsyncRwTransport::new_client(stdout, stdin)
                    .with_max_line_length(MAX_LINE_BYTES);
                (listener.serve(transport).await, Some(process))
            }
            (None, url) => {
                let url = url.as_deref().unwrap_or_default().trim();
                let headers = headers
                    .iter()
                    .map(|(name, value)| Some((name.parse().ok()?, value.expose().parse().ok()?)));
                let headers: HashMap<_, _> =
                    headers.collect::<Option<_>>().ok_or(ConnectError::BadHeader)?;
                let config = StreamableHttpClientTransportConfig::with_uri(url)
                    .custom_headers(headers)
                    .reinit_on_expired_session(true);
                let client = HttpClient::new(url)?;
                (
                    listener
                        .serve(StreamableHttpClientTransport::with_client(client, config))
                        .await,
                    None,
                )
            }
        };
        Ok((service.map_err(|it| ConnectError::Handshake(it.into()))?, process))
    }
}
