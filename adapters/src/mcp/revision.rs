//! The revisions of MCP that the gateway speaks, and how they differ.

use jangate_protocol::excerpt;
use jangate_protocol::jsonrpc::RpcError;
use serde_json::json;

const UNSUPPORTED_VERSION: i64 = -32022;
const MAX_QUOTED_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Revision {
    March2025,
    June2025,
    November2025,
    July2026,
}

impl Revision {
    const ALL: [Self; 4] = [Self::July2026, Self::November2025, Self::June2025, Self::March2025];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::March2025 => "2025-03-26",
            Self::June2025 => "2025-06-18",
            Self::November2025 => "2025-11-25",
            Self::July2026 => "2026-07-28",
        }
    }

    /// Newest first.
    pub(super) fn names() -> [&'static str; 4] {
        Self::ALL.map(Self::name)
    }

    pub(super) fn named(name: &str) -> Result<Self, RpcError> {
        Self::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| {
            let (requested, supported) = (excerpt(name, MAX_QUOTED_BYTES), Self::names());
            let why = format!("MCP `{requested}` is not supported; use {}", supported.join(", "));
            RpcError::new(UNSUPPORTED_VERSION, why)
                .with_data(json!({"supported": supported, "requested": requested}))
        })
    }

    /// With sessions, a client begins with `initialize`, is asked questions within a call's response, and
    /// cancels by a notification. Without them, each request describes its client, a question ends the
    /// response, and hanging up cancels.
    pub(super) fn has_sessions(self) -> bool {
        self < Self::July2026
    }

    pub(super) fn has_elicitation(self) -> bool {
        self >= Self::June2025
    }

    /// Structured content and links to resources.
    pub(super) fn has_rich_results(self) -> bool {
        self >= Self::June2025
    }
}
