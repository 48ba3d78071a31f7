//! What a profile lets a client ask for: pass, rewrite or refuse.

mod client_kind;
mod options;
mod pdfs;
mod project;
mod sessions;
mod turns;

use std::sync::Arc;

use jangate_config::{Profile, matches};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Capabilities, SessionRef, method};
use jangate_protocol::threads::ThreadRef;
use jangate_protocol::tools::{Capability, ToolDeclaration, declared_name};
use serde::Deserialize;

pub use self::client_kind::ClientKind;
pub use self::options::{check_options, check_values};
pub use self::project::{Project, Workspace};
use crate::frame::{ClientFrame, Members, NamesSession, Spliced};
use crate::sessions::{SessionChange, Sessions};
use crate::toolsets::{SessionTools, Toolsets};
use crate::{Quota, SessionPermit};

const BLANK_MODEL: &str = "model must not be blank";

/// All that decides what a lease's client may do.
pub struct Policy {
    pub profile: Arc<Profile>,
    /// What the child has said that it can do.
    pub capabilities: Capabilities,
    pub workspace: Workspace,
    pub toolsets: Box<dyn Toolsets>,
    pub quota: Arc<dyn Quota>,
    pub client: ClientKind,
}

/// A frame that may go to the child.
pub(crate) struct Approved {
    pub(crate) text: Spliced,
    /// A folder that has to exist first.
    pub(crate) project: Option<Project>,
    /// What the request does to the lease's sessions, if the child agrees to it.
    pub(crate) change: Option<SessionChange>,
}

const MAX_QUOTED_BYTES: usize = 100;

/// The profile's frontend tools, under the names that a frontend knows.
pub fn frontend_tools(profile: &Profile) -> impl Iterator<Item = ToolDeclaration> {
    profile.frontend_tools.iter().cloned().map(|tool| ToolDeclaration {
        name: tool.name,
        description: tool.description,
        parameters: tool.parameters,
        capability: Some(if tool.needs_approval { Capability::Actuator } else { Capability::Read }),
        idempotent: None,
    })
}

/// The same, as they are declared to a runtime.
pub fn declared_frontend_tools(profile: &Profile) -> impl Iterator<Item = ToolDeclaration> {
    frontend_tools(profile).map(|tool| ToolDeclaration { name: declared_name(&tool.name), ..tool })
}

/// A pattern allows only methods that the gateway knows, since it cannot judge any other.
pub fn check_method(profile: &Profile, name: &str) -> Result<(), Refusal> {
    let is_listed = |listed: &String| {
        listed == name || matches(listed, name) && method::OPTIONAL.contains(&name)
    };
    if method::ESSENTIAL.contains(&name) || profile.methods.iter().any(is_listed) {
        return Ok(());
    }
    Err(forbid(profile, &format!("does not list the method `{}`", excerpt(name, MAX_QUOTED_BYTES))))
}

fn check_model(profile: &Profile, model: &str) -> Result<(), Refusal> {
    if profile.allows_model(model) {
        return Ok(());
    }
    let allowed = profile.allowed_models().collect::<Vec<_>>().join(", ");
    if allowed.is_empty() {
        return Err(forbid(profile, "lets clients name no model; it needs models = [\"*\"]"));
    }
    let model = excerpt(model, MAX_QUOTED_BYTES);
    Err(forbid(profile, &format!("allows only {allowed}, not `{model}`")))
}

fn forbid(profile: &Profile, rule: &str) -> Refusal {
    ErrorKind::Forbidden.because(format!("the profile `{}` {rule}", profile.name))
}

fn no_checkpoints(name: &str) -> RpcError {
    let why = format!("`{name}` is for checkpoints, which a gateway's clients cannot use");
    ErrorKind::Forbidden.because(why).into()
}

impl Policy {
    /// Checks the frame's method against the profile. A turn that edits history counts as an edit too.
    pub(crate) fn check_methods(&self, frame: &ClientFrame) -> Result<(), RpcError> {
        if self.client != ClientKind::Rpc {
            return Ok(());
        }
        // No profile can allow these, since a forged checkpoint could run any tool unasked.
        if method::OF_CHECKPOINTS.contains(&frame.method.as_str()) {
            return Err(no_checkpoints(&frame.method));
        }
        check_method(&self.profile, &frame.method)?;
        if frame.method == method::TURN_START { self.check_clients_turn(frame) } else { Ok(()) }
    }

    pub(crate) fn judge(
        &self,
        frame: ClientFrame,
        sessions: &Sessions,
    ) -> Result<Approved, RpcError> {
        #[derive(Deserialize)]
        struct NamesModel {
            model: String,
        }
        self.check_pdfs(&frame)?;
        let mut change = None;
        match frame.method.as_str() {
            method::SESSION_START => {
                return self.start_session(&frame, &Members::of(frame.params_text())?, sessions);
            }
            // A saved thread comes through `judge_thread`, so this is for a live session alone.
            method::SESSION_RESUME => {
                let SessionRef { session_id } = frame.params()?;
                if !sessions.has(&session_id) {
                    return Err(RpcError::unknown_session(&session_id));
                }
            }
            method::THREAD_DELETE => {
                change = Some(SessionChange::Delete(frame.params::<ThreadRef>()?.thread_id));
            }
            method::SESSION_MODEL_SET => self.check_model(&frame.params::<NamesModel>()?.model)?,
            method::SESSION_FORK => {
                let SessionRef { session_id } = frame.params()?;
                change = Some(SessionChange::Fork(session_id, self.admit_session()?));
            }
            method::SESSION_ARCHIVE => {
                change = Some(SessionChange::Archive(frame.params::<NamesSession>()?.session_id));
            }
            method::SESSION_TOOLS_SET => {
                if let Some(rewritten) = self.set_tools(&frame, sessions)? {
                    return Ok(rewritten);
                }
            }
            method::TURN_START => {
                if let Some(text) = self.fit_turn_to_child(&frame)? {
                    return Ok(Approved { text, project: None, change });
                }
            }
            _ => {}
        }
        Ok(Approved { text: frame.into_text().into(), project: None, change })
    }

    pub(crate) fn has_toolsets(&self) -> bool {
        !self.profile.toolsets.is_empty()
    }

    /// A run has one session, which was counted when its lease was admitted.
    fn admit_session(&self) -> Result<Option<SessionPermit>, Refusal> {
        (!self.client.is_run()).then(|| self.quota.admit_session()).transpose()
    }

    /// Whether the gateway itself approves the prompt for the tool that is advertised as `name`.
    pub(crate) fn approves(&self, session: &SessionTools, name: &str) -> bool {
        let trusted = &self.profile.trusted_toolsets;
        session.client_approves(name)
            || session.remote().any(|(of, tool)| {
                tool.declaration.advertised == name && trusted.contains(&of.toolset)
            })
    }

    fn check_model(&self, model: &str) -> Result<(), RpcError> {
        if model.trim().is_empty() {
            return Err(RpcError::invalid_params(BLANK_MODEL));
        }
        Ok(check_model(&self.profile, model)?)
    }

    fn forbid(&self, rule: &str) -> RpcError {
        forbid(&self.profile, rule).into()
    }
}
