//! What a profile lets a client ask for: pass, rewrite or refuse. No I/O.

mod options;
mod sessions;

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_config::{Profile, matches};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{SessionRef, method};
use jangate_protocol::threads::ThreadRef;
use jangate_protocol::tools::{Capability, ToolDeclaration};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) use self::options::check_options;
pub(crate) use self::sessions::SavedThread;
use crate::frame::{ClientFrame, Members, Spliced};
use crate::lease::{SessionChange, Sessions};
use crate::pool::{Project, Workspace};
use crate::quota::Account;
use crate::tools::{Hub, SessionTools};

pub(crate) struct Policy {
    pub(crate) profile: Arc<Profile>,
    pub(crate) workspace: Workspace,
    pub(crate) hub: Arc<Hub>,
    pub(crate) account: Arc<Account>,
    /// The lease's client is one of the gateway's own routes, which judges its caller's methods.
    pub(crate) serves_route: bool,
}

/// A frame that may go to the child.
pub(crate) struct Approved {
    pub(crate) text: Spliced,
    /// A folder that has to exist first.
    pub(crate) project: Option<Project>,
    /// What the child's consent will mean for the lease's sessions.
    pub(crate) change: Option<SessionChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NamesSession {
    pub(crate) session_id: String,
}

const MAX_QUOTED_BYTES: usize = 100;

pub(crate) fn frontend_tools(profile: &Profile) -> impl Iterator<Item = ToolDeclaration> {
    profile.frontend_tools.iter().cloned().map(|tool| ToolDeclaration {
        name: tool.name,
        description: tool.description,
        parameters: tool.parameters,
        capability: Some(if tool.needs_approval { Capability::Actuator } else { Capability::Read }),
    })
}

/// What a method does that the gateway does not know cannot be judged, so a pattern never allows one.
pub(crate) fn check_method(profile: &Profile, name: &str) -> Result<(), Refusal> {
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

impl Policy {
    /// Judges each method whose work the frame asks for.
    pub(crate) fn check_methods(&self, frame: &ClientFrame) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        struct NamesHistory {
            history: Option<IgnoredAny>,
        }
        if self.serves_route {
            return Ok(());
        }
        check_method(&self.profile, &frame.method)?;
        if frame.method == method::TURN_START && frame.named::<NamesHistory>()?.history.is_some() {
            check_method(&self.profile, method::SESSION_HISTORY_SET)?;
        }
        Ok(())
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
        let mut change = None;
        match frame.method.as_str() {
            method::SESSION_START => {
                return self.start_session(&frame, &Members::of(frame.params_text())?, sessions);
            }
            // A saved thread comes through `open_saved`, so this is for a live session alone.
            method::SESSION_RESUME => {
                let SessionRef { session_id } = frame.params()?;
                if !sessions.has(&session_id) {
                    return Err(RpcError::unknown_session(&session_id));
                }
            }
            method::THREAD_DELETE => {
                change = Some(SessionChange::Archive(frame.params::<ThreadRef>()?.thread_id));
            }
            method::SESSION_MODEL_SET => self.check_model(&frame.params::<NamesModel>()?.model)?,
            method::SESSION_FORK => {
                let SessionRef { session_id } = frame.params()?;
                change = Some(SessionChange::Fork(session_id, self.account.take_session()?));
            }
            method::SESSION_ARCHIVE => {
                change = Some(SessionChange::Archive(frame.params::<NamesSession>()?.session_id));
            }
            method::SESSION_TOOLS_SET => {
                if let Some(rewritten) = self.set_tools(&frame, sessions)? {
                    return Ok(rewritten);
                }
            }
            method::TURN_START if self.steps_asked(&frame)?.is_some() => {
                let mut params = Members::of(frame.params_text())?;
                params.0.remove("maxSteps");
                let params = Spliced::object(params.draft());
                let text = Spliced::request(&frame.id, method::TURN_START, params);
                return Ok(Approved { text, project: None, change });
            }
            _ => {}
        }
        Ok(Approved { text: frame.into_text().into(), project: None, change })
    }

    /// Only the embedded runtime counts a turn's steps, and saves what a client asked for, to be
    /// judged again when the thread goes on.
    pub(crate) fn is_embedded(&self) -> bool {
        self.profile.command.is_none()
    }

    /// The `maxSteps` of a route's `turn/start`, if it falls to the lease to hold the turn to it.
    pub(crate) fn steps_asked(&self, frame: &ClientFrame) -> Result<Option<NonZeroU32>, RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct NamesSteps {
            max_steps: Option<NonZeroU32>,
        }
        match self.serves_route && !self.is_embedded() {
            true => frame.named().map(|NamesSteps { max_steps }| max_steps),
            false => Ok(None),
        }
    }

    /// Whether the gateway itself approves the prompt for the tool that is advertised as `name`.
    pub(crate) fn approves(&self, session: &SessionTools, name: &str) -> bool {
        let trusted = &self.profile.trusted_toolsets;
        session.client_is_gate && session.is_own(name)
            || session.remote().any(|(of, tool)| {
                tool.declaration.advertised == name && trusted.contains(&of.toolset)
            })
    }

    fn check_model(&self, model: &str) -> Result<(), RpcError> {
        if model.trim().is_empty() {
            return Err(RpcError::invalid_params("model must not be blank"));
        }
        Ok(check_model(&self.profile, model)?)
    }

    fn forbid(&self, rule: &str) -> RpcError {
        forbid(&self.profile, rule).into()
    }
}
