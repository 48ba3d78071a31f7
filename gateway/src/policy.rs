//! What a profile lets a client ask for: pass, rewrite or refuse. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::method;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::frame::ClientFrame;
use crate::users::{Project, Workspace};

pub(crate) struct Policy {
    pub(crate) profile: Arc<Profile>,
    pub(crate) workspace: Workspace,
}

/// A frame that may go to the child.
pub(crate) struct Approved {
    pub(crate) text: String,
    /// A folder that has to exist first.
    pub(crate) project: Option<Project>,
}

/// Params whose values stay as the client wrote them, unless they are set.
#[derive(Deserialize, Serialize)]
struct RawParams(BTreeMap<String, Box<RawValue>>);

impl RawParams {
    fn set(&mut self, key: &str, value: impl Serialize) -> Result<(), RpcError> {
        let value = to_raw_value(&value).map_err(|it| RpcError::invalid_params(it.to_string()))?;
        self.0.insert(key.to_owned(), value);
        Ok(())
    }
}

impl Policy {
    pub(crate) fn judge(&self, frame: ClientFrame) -> Result<Approved, RpcError> {
        #[derive(Deserialize)]
        struct NamesModel {
            model: String,
        }
        match frame.method.as_str() {
            method::SESSION_START => return self.session_start(&frame),
            method::SESSION_MODEL_SET => self.check_model(&frame.params::<NamesModel>()?.model)?,
            _ => {}
        }
        Ok(Approved { text: frame.into_text(), project: None })
    }

    fn session_start(&self, frame: &ClientFrame) -> Result<Approved, RpcError> {
        #[derive(Deserialize)]
        struct Governed {
            cwd: Option<String>,
            model: Option<String>,
            builtins: Option<bool>,
        }
        let Governed { cwd, model, builtins } = frame.params()?;
        let project = self.workspace.project(cwd.as_deref()).map_err(RpcError::invalid_params)?;
        if builtins == Some(true) && !self.profile.builtins {
            return Err(self.forbid("does not allow built-in tools"));
        }
        let mut params: RawParams = frame.params()?;
        params.set("cwd", project.path())?;
        params.set("builtins", builtins.unwrap_or(self.profile.builtins))?;
        match (model, &self.profile.model) {
            (Some(model), _) => self.check_model(&model)?,
            (None, Some(default)) => params.set("model", default)?,
            (None, None) if self.profile.allowed_models().next().is_some() => {
                return Err(self.forbid("has no default model, so session/start must name one"));
            }
            (None, None) => {}
        }
        let text = jsonrpc::request(&frame.id, method::SESSION_START, params);
        Ok(Approved { text, project: Some(project) })
    }

    fn check_model(&self, model: &str) -> Result<(), RpcError> {
        if model.trim().is_empty() {
            return Err(RpcError::invalid_params("model must not be blank"));
        }
        if self.profile.allows_model(model) {
            return Ok(());
        }
        let allowed = self.profile.allowed_models().collect::<Vec<_>>().join(", ");
        Err(self.forbid(&format!("allows only {allowed}, not `{model}`")))
    }

    fn forbid(&self, rule: &str) -> RpcError {
        ErrorKind::Forbidden.because(format!("the profile `{}` {rule}", self.profile.name)).into()
    }
}
