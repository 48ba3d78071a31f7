//! The agent's process, and which of its sessions belongs to which thread.

use std::collections::VecDeque;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientSessionCapabilities, CloseSessionRequest,
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, NewSessionRequest,
    NoticeCapabilities, ResumeSessionRequest, SessionId,
};
use futures_util::FutureExt;
use jangate_protocol::tools::ToolSpec;

use super::connection::Connection;
use super::session::BridgedSession;
use super::tool_server::ToolServer;
use super::{Fault, launch};

/// For an agent to start, and to open a session. `agent_timeout` applies if it is shorter.
const SETUP_TIMEOUT: Duration = Duration::from_secs(90);
/// Each holds memory in the agent. Beyond this, the oldest is closed.
const MAX_OPEN_SESSIONS: usize = 8;
/// For an agent that cannot close one, and is started again.
const MAX_UNCLOSABLE_SESSIONS: usize = 32;
const MAX_SESSION_ID_BYTES: usize = 512;

pub(super) struct AgentProcess {
    pub(super) connection: Connection,
    pub(super) capabilities: AgentCapabilities,
    /// It reads this only when it starts.
    model: String,
    /// Those that its sessions were opened with. Some agents keep one list for all sessions.
    tools: Vec<ToolSpec>,
    has_had_tools: bool,
    /// Oldest first.
    sessions: VecDeque<OpenSession>,
    timeout: Duration,
}

struct OpenSession {
    id: SessionId,
    project: String,
    /// The entry that ended its last turn here. If the thread has a later one, another process has gone on with it.
    last_entry: String,
}

/// What a thread records of its session.
pub(super) struct KnownSession {
    pub(super) id: SessionId,
    pub(super) last_entry: String,
}

impl AgentProcess {
    pub(super) async fn start(session: &BridgedSession) -> Result<Self, Fault> {
        let opening = async {
            let server =
                session.shared.tool_server.get_or_try_init(async || ToolServer::start()).await?;
            Connection::open(launch::job(session, server)?).await
        };
        let mut connection = opening.await.map_err(|it| Fault::CannotStart(it.to_string()))?;
        let timeout = SETUP_TIMEOUT.min(session.acp.timeout);
        let bridge = Implementation::new("jangate", env!("CARGO_PKG_VERSION"));
        // An agent would otherwise put its warnings into the answer.
        let notices = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_info(bridge)
            .client_capabilities(ClientCapabilities::new().session(notices));
        let fault = match connection.request(hello, timeout).await {
            Ok(hello) if hello.protocol_version == ProtocolVersion::V1 => {
                let (capabilities, model) = (hello.agent_capabilities, session.model.clone());
                let (tools, has_had_tools, sessions) = Default::default();
                return Ok(Self {
                    connection,
                    capabilities,
                    model,
                    tools,
                    has_had_tools,
                    sessions,
                    timeout,
                });
            }
            Ok(_) => Fault::CannotStart("it does not speak version 1 of ACP".into()),
            Err(fault) => fault,
        };
        connection.close().await;
        Err(fault)
    }

    fn can_close(&self) -> bool {
        self.capabilities.session_capabilities.close.is_some()
    }

    /// Whether an open session has to be closed before this turn.
    fn is_outdated(
        &self,
        open: &OpenSession,
        session: &BridgedSession,
        tools: &[ToolSpec],
        known: Option<&KnownSession>,
    ) -> bool {
        let has_changed = |known: &KnownSession| {
            open.last_entry != known.last_entry || open.project != session.tools.project.name()
        };
        self.tools != tools || known.is_some_and(|it| it.id == open.id && has_changed(it))
    }

    /// Whether this process can have the turn. It drops what the agent has said since the last one.
    pub(super) fn is_fit_for(
        &mut self,
        session: &BridgedSession,
        tools: &[ToolSpec],
        known: Option<&KnownSession>,
    ) -> bool {
        self.connection.begin_turn();
        while let Some(message) = self.connection.next().now_or_never() {
            if message.and_then(|it| self.connection.dismiss(it)).is_err() {
                return false;
            }
        }
        let must_close = self.sessions.len() >= MAX_UNCLOSABLE_SESSIONS
            || self.sessions.iter().any(|open| self.is_outdated(open, session, tools, known));
        !self.connection.has_ended
            && self.model == session.model
            && (self.can_close() || !must_close)
    }

    /// Returns the session for a turn, and whether that is the `known` one. Give it back with [`Self::keep_open`].
    pub(super) async fn open_session(
        &mut self,
        session: &BridgedSession,
        server: &ToolServer,
        tools: Vec<ToolSpec>,
        known: Option<KnownSession>,
    ) -> Result<(SessionId, bool), Fault> {
        let outdated = |it: &Self| {
            it.sessions
                .iter()
                .position(|open| it.is_outdated(open, session, &tools, known.as_ref()))
        };
        while let Some(index) = outdated(self) {
            self.close_session(index).await?;
        }
        let known = known.map(|it| it.id);
        if let Some(open) = self
            .sessions
            .iter()
            .position(|it| Some(&it.id) == known.as_ref())
            .and_then(|it| self.sessions.remove(it))
        {
            return Ok((open.id, true));
        }
        if self.sessions.len() >= MAX_OPEN_SESSIONS && self.can_close() {
            self.close_session(0).await?;
        }
        self.has_had_tools |= !tools.is_empty();
        self.tools = tools;
        let (project, servers) = (
            session.tools.project.name(),
            Vec::from_iter(self.has_had_tools.then(|| server.for_agent(&self.tools))),
        );
        if let Some(id) = known {
            match self.reopen(id.clone(), &project, servers.clone()).await {
                Ok(true) => return Ok((id, true)),
                Err(fault) if fault.ends_process() => return Err(fault),
                Ok(false) => {}
                Err(refusal) => eprintln!("{refusal}"),
            }
        }
        let new = NewSessionRequest::new(project).mcp_servers(servers);
        match self.connection.request(new, self.timeout).await?.session_id {
            id if id.0.len() > MAX_SESSION_ID_BYTES => {
                Err(Fault::Flooded("a session's id of over 512 bytes"))
            }
            id => Ok((id, false)),
        }
    }

    pub(super) fn keep_open(&mut self, id: SessionId, project: String, last_entry: String) {
        self.sessions.retain(|it| it.id != id);
        self.sessions.push_back(OpenSession { id, project, last_entry });
    }

    /// False if the agent cannot do that.
    async fn reopen(
        &mut self,
        id: SessionId,
        project: &str,
        servers: Vec<McpServer>,
    ) -> Result<bool, Fault> {
        let Self { connection, capabilities, timeout, .. } = self;
        if capabilities.session_capabilities.resume.is_some() {
            connection
                .request(ResumeSessionRequest::new(id, project).mcp_servers(servers), *timeout)
                .await?;
        } else if capabilities.load_session {
            connection
                .request(LoadSessionRequest::new(id, project).mcp_servers(servers), *timeout)
                .await?;
            // Some agents go on replaying the thread after they have answered.
            connection.skip_until_quiet(*timeout).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    async fn close_session(&mut self, index: usize) -> Result<(), Fault> {
        let Some(open) = self.sessions.remove(index) else { return Ok(()) };
        match self.connection.request(CloseSessionRequest::new(open.id), self.timeout).await {
            Err(fault) if fault.ends_process() => Err(fault),
            _ => Ok(()),
        }
    }
}
