//! Which calls need the user's approval, and what the user is shown. No I/O.

use jangate_protocol::event::PermissionRequest;
use jangate_protocol::rpc::Permissions;
use serde::{Deserialize, Serialize};

use super::{Change, Effects, Reach};

/// A session's choices about when to ask.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ApprovalPolicy {
    /// Whether this runtime asks about client tools, or the client does that itself.
    pub(crate) permissions: Permissions,
    /// Without it, only a client's actuators and paths outside the project need approval.
    pub(crate) is_cautious: bool,
    /// For a run that should be confined and cannot be: writes and the shell need approval.
    pub(crate) builtins_always_ask: bool,
}

/// The question that the user must answer before a call runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Approval {
    /// The turn fills in its request id and call id.
    pub(crate) prompt: PermissionRequest,
    /// An answer of `allow_always` covers the turn's later calls that have the same grant.
    pub(crate) grant: String,
}

/// What a planned call would act on.
pub(crate) enum Target {
    /// Nothing is known of the call but its tool.
    Unknown,
    File {
        path: String,
        is_outside: bool,
        diff: Option<String>,
    },
    Command(String),
}

impl ApprovalPolicy {
    pub(super) fn asks(self, effects: Effects, target: &Target) -> bool {
        if matches!(target, Target::File { is_outside: true, .. }) {
            return true;
        }
        match (effects.reach, effects.change) {
            (Reach::Turn, _) | (Reach::Project | Reach::Client, Change::Nothing) => false,
            (Reach::Project, _) => self.is_cautious || self.builtins_always_ask,
            (Reach::Client, _) if self.permissions == Permissions::Host => false,
            (Reach::Client, Change::Something) => true,
            // An MCP server's claim that a tool only reads is a hint, so it skips no approval.
            (Reach::Client, Change::Unknown) | (Reach::McpServer, _) => self.is_cautious,
        }
    }
}

impl Approval {
    pub(crate) fn new(tool: &str, effects: Effects, target: &Target) -> Self {
        let mut prompt = PermissionRequest::default();
        let (capability, kind, grant, grant_in_words) = match target {
            // Jan's name for this kind of prompt is `mcp`, for client tools too.
            Target::Unknown => {
                ("run", "mcp", tool.into(), format!("any call of `{tool}`, with any arguments"))
            }
            // A program's name does not say what it will do, so a grant covers one exact command.
            Target::Command(command) => {
                prompt.command = Some(command.clone());
                ("exec", "exec", format!("exec {command}"), "exactly this command".into())
            }
            Target::File { path, is_outside, diff } => {
                (prompt.path, prompt.diff) = (Some(path.clone()), diff.clone());
                let (capability, verbs) = match effects.is_read_only() {
                    true => ("read", "reading, listing and searching anything"),
                    false => ("write", "writing and editing any file"),
                };
                let (kind, place) = match (is_outside, effects.is_read_only()) {
                    (false, _) => (capability, "in"),
                    (true, true) => ("read_escape", "outside"),
                    (true, false) => ("write_escape", "outside"),
                };
                (capability, kind, kind.into(), format!("{verbs} {place} the project"))
            }
        };
        let prompt = PermissionRequest {
            tool_name: tool.into(),
            capability: capability.into(),
            prompt_kind: kind.into(),
            offers_always: true,
            always_covers: Some(format!("{grant_in_words}, for the rest of this turn")),
            ..prompt
        };
        Self { prompt, grant }
    }
}
