//! What the gateway adds to the protocol: `gateway/*` methods, error kinds and close codes.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::jsonrpc::{GATEWAY_ERROR, RpcError};
use crate::rpc::SessionRef;

pub mod method {
    pub const PREFIX: &str = "gateway/";
    pub const AUTH: &str = "gateway/auth";
    pub const PING: &str = "gateway/ping";
    pub const NOTICE: &str = "gateway/notice";
    pub const RESUMABLE: &str = "gateway/resumable";
    pub const RESUME: &str = "gateway/resume";
    pub const ACK: &str = "gateway/ack";
    pub const TOOLS_REGISTER: &str = "gateway/tools/register";
    pub const TOOLS_DRAIN: &str = "gateway/tools/drain";
    /// From the gateway to a child that has just started, before any handshake. The result is the
    /// child's [`Capabilities`](crate::rpc::Capabilities), and an error means that it has none.
    pub const CAPABILITIES: &str = "gateway/capabilities";
    /// From the gateway to a child whose client has gone. The child ends its turn and its sessions as
    /// it would at the end of stdin, answers, and waits for the same user's next handshake.
    pub const RELEASE: &str = "gateway/release";
}

/// Request ids that start with this belong to the gateway.
pub const RESERVED_ID_PREFIX: &str = "jangate:";

pub mod close {
    pub const NORMAL: u16 = 1000;
    pub const PROTOCOL_ERROR: u16 = 1002;
    pub const INVALID_TEXT: u16 = 1007;
    pub const TOO_LARGE: u16 = 1009;
    pub const RUNTIME_EXITED: u16 = 1011;
    pub const DRAINING: u16 = 1012;
    pub const NO_CAPACITY: u16 = 1013;
    pub const UNAUTHENTICATED: u16 = 4401;
    pub const FORBIDDEN: u16 = 4403;
    pub const TIMED_OUT: u16 = 4408;
    pub const TAKEN_OVER: u16 = 4409;
    pub const OVER_QUOTA: u16 = 4429;
}

/// Why a connection or a lease ended, as a WebSocket close frame puts it.
#[derive(Debug, Clone, PartialEq)]
pub struct Close {
    pub code: u16,
    pub reason: Cow<'static, str>,
}

impl Close {
    /// The code that stands for a connection lost without a close frame. It is never sent.
    pub const LOST: u16 = 1006;

    pub fn new(code: u16, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub fn timed_out(reason: &'static str) -> Self {
        Self::new(close::TIMED_OUT, reason)
    }
}

impl From<Refusal> for Close {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.kind.close_code(), refusal.message)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Unauthenticated,
    Forbidden,
    RateLimited,
    QuotaExceeded,
    NoCapacity,
    Draining,
    RuntimeExited,
    UnknownLease,
    ReplayGap,
    TakenOver,
}

impl ErrorKind {
    /// Name, whether a retry can succeed, WebSocket close code and HTTP status.
    const fn row(self) -> (&'static str, bool, u16, u16) {
        match self {
            Self::Unauthenticated => ("unauthenticated", false, close::UNAUTHENTICATED, 401),
            Self::Forbidden => ("forbidden", false, close::FORBIDDEN, 403),
            Self::RateLimited => ("rate_limited", true, close::OVER_QUOTA, 429),
            Self::UnknownLease => ("unknown_lease", false, close::FORBIDDEN, 404),
            Self::ReplayGap => ("replay_gap", false, close::FORBIDDEN, 410),
            Self::TakenOver => ("taken_over", false, close::TAKEN_OVER, 409),
            Self::QuotaExceeded => ("quota_exceeded", true, close::OVER_QUOTA, 429),
            Self::NoCapacity => ("no_capacity", true, close::NO_CAPACITY, 503),
            Self::Draining => ("draining", true, close::DRAINING, 503),
            Self::RuntimeExited => ("runtime_exited", true, close::RUNTIME_EXITED, 503),
        }
    }

    pub const fn as_str(self) -> &'static str {
        self.row().0
    }

    pub const fn retryable(self) -> bool {
        self.row().1
    }

    pub const fn close_code(self) -> u16 {
        self.row().2
    }

    pub const fn http_status(self) -> u16 {
        self.row().3
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into(), cause: None, user: None, actor: None }
    }
}

/// A refusal by the gateway, in words that a client may read. Each transport has a form for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub kind: ErrorKind,
    pub message: String,
    /// For the operator's log alone.
    pub cause: Option<String>,
    /// Who was refused, if they had signed in.
    pub user: Option<Box<Owner>>,
    /// The back end that was acting as `user`.
    pub actor: Option<Box<Owner>>,
}

/// The user to whom leases, limits and files belong. It outlives any one token.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Owner {
    pub issuer: String,
    pub tenant: Option<String>,
    pub subject: String,
}

impl Owner {
    /// A name that is safe in a path whatever the subject is.
    /// Users' folders are found by it, so it must never change.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for part in [&self.issuer, self.tenant.as_deref().unwrap_or_default(), &self.subject] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hex::encode(&hash.finalize()[..16])
    }
}

impl Refusal {
    pub fn of(self, user: &Owner) -> Self {
        Self { user: Some(Box::new(user.clone())), ..self }
    }

    pub fn acted_by(self, actor: Option<&Owner>) -> Self {
        Self { actor: actor.cloned().map(Box::new), ..self }
    }

    pub fn draining() -> Self {
        ErrorKind::Draining.because("the gateway is shutting down")
    }

    pub fn taken_over() -> Self {
        ErrorKind::TakenOver.because("another connection resumed this lease")
    }

    /// The same whether the lease never was, has ended, or is another user's.
    pub fn unknown_lease() -> Self {
        ErrorKind::UnknownLease.because("you have no lease with this id")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind.as_str(), self.message)
    }
}

impl From<Refusal> for RpcError {
    fn from(Refusal { kind, message, .. }: Refusal) -> Self {
        Self::new(GATEWAY_ERROR, message)
            .with_data(json!({"kind": kind, "retryable": kind.retryable()}))
    }
}

/// Has no `Debug`, so that the token cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct AuthParams {
    pub token: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct AuthResult {
    #[serde(flatten)]
    pub user: Owner,
    pub scopes: Vec<String>,
    /// Seconds since the Unix epoch.
    pub expires_at: u64,
}

/// The params of `gateway/notice`: why the gateway is about to do something.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    TurnTimeout,
    ToolTimeout,
    AnswerTimeout,
    MaxSteps,
    /// Send a new token in `gateway/auth`, or the connection will close with 4401.
    TokenExpiring,
    QuotaExceeded,
    /// The lease ends, and the connection closes with 4408. A request with no answer by then never ran.
    IdleTimeout,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ResumableResult {
    pub lease_id: String,
    pub grace_seconds: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct AckParams {
    pub received: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResumeParams {
    pub lease_id: String,
    /// How many frames the client has had. Absent for a client that remembers nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ResumeResult {
    #[serde(flatten)]
    pub lease: ResumableResult,
    pub sessions: Vec<SessionRef>,
    pub active_turn: Option<TurnRecord>,
    /// Set only while no turn is active.
    pub last_turn: Option<TurnRecord>,
    /// The ids of the tool calls and prompts that wait for this client's answer.
    pub pending: Vec<String>,
    /// The highest integer request id that has reached the gateway.
    pub highest_request_id: Option<u64>,
    /// The count to go on from. The next frame is number `received + 1`.
    pub received: u64,
    /// The count at which the replay ends. The other fields describe the lease after that many
    /// frames, and every later frame is new.
    pub replay_end: u64,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TurnRecord {
    pub session_id: String,
    /// Null until the runtime has accepted the turn.
    pub turn_id: Option<String>,
    /// Null if the turn began before the lease was resumable, or if there was no room to keep it.
    pub input: Option<Arc<Box<RawValue>>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RegisterParams<'a> {
    pub toolset: String,
    /// Declarations, as in `session/start`.
    #[cfg_attr(test, schemars(with = "Vec<crate::tools::ToolDeclaration>"))]
    #[serde(borrow)]
    pub tools: &'a RawValue,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrent: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct RegisterResult {
    pub toolset: String,
    /// As models see them.
    pub tools: Vec<String>,
    pub max_concurrent: usize,
    pub timeout_seconds: f64,
}

/// Who a tool host is being called for.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Caller<'a> {
    pub issuer: &'a str,
    pub tenant: Option<&'a str>,
    pub subject: &'a str,
    pub scopes: &'a [String],
    pub claims: &'a Map<String, Value>,
    /// The back end that acts as this user. Absent if they signed in themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<&'a Owner>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(issuer: &str, tenant: Option<&str>, subject: &str) -> String {
        Owner { issuer: issuer.into(), tenant: tenant.map(Into::into), subject: subject.into() }
            .digest()
    }

    #[test]
    fn the_digest_is_stable_and_keeps_its_parts_apart() {
        assert_eq!(digest("jangate", None, "local"), "359d7c4abe6c554b05376d7e46a409c4");
        assert_ne!(digest("i", Some("ab"), "c"), digest("i", Some("a"), "bc"));
        assert_ne!(digest("i", None, "a"), digest("j", None, "a"));
    }
}
