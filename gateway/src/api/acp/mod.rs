//! `/acp`: an editor's socket. It holds no lease. Each prompt is a run, which ends if the socket does.
//!
//! `connection` reads and writes the socket, and starts a task for each request that has to wait.
//! Those tasks share an [`Editor`].

mod connection;
mod outgoing;
mod sessions;
mod turn;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_lease::policy::Workspace;
use jangate_protocol::gateway::{Refusal, method};
use jangate_protocol::jsonrpc::RpcError;

pub(super) use self::connection::serve;
use self::sessions::OpenSession;
use self::turn::Questions;
use super::problem::Problem;
use super::run_routes::RunRoutes;
use crate::pool::Pool;
use crate::runs::Caller;
use crate::telemetry::{TraceParent, note_sign_in};

/// What a socket asks for, before its user is known.
pub(super) struct EditorRequest {
    pub(super) routes: Arc<RunRoutes>,
    pub(super) pool: Arc<Pool>,
    pub(super) profile: Option<String>,
    /// In place of the one that each session's `cwd` names.
    pub(super) project: Option<String>,
    pub(super) base_url: String,
    pub(super) trace: Option<TraceParent>,
}

/// One signed-in socket's user and sessions.
pub(super) struct Editor {
    routes: Arc<RunRoutes>,
    pool: Arc<Pool>,
    /// As it was when it let the socket in.
    admitted_by: Arc<Profile>,
    project: Option<String>,
    state: Mutex<State>,
}

struct State {
    /// With the newest token.
    caller: Caller,
    takes_notices: bool,
    sessions: HashMap<String, OpenSession>,
    questions: Questions,
}

/// ACP's libraries put `_` before the name of an extension.
pub(super) fn is_auth(name: &str) -> bool {
    name.strip_prefix('_').unwrap_or(name) == method::AUTH
}

/// The project that a lease would make of a `cwd`, in one spelling.
pub(super) fn project_name(cwd: Option<&str>) -> Result<String, String> {
    Ok(Workspace(PathBuf::new()).project(cwd)?.names().join("/"))
}

/// The error that an HTTP route would give, which also logs a refusal.
fn failed(error: impl Into<Problem>) -> RpcError {
    error.into().into()
}

impl EditorRequest {
    pub(super) fn admit(&self, identity: Identity) -> Result<Editor, Refusal> {
        let admitted_by = self.routes.access.profile_for(&identity, self.profile.as_deref())?;
        note_sign_in(&identity, "acp", None);
        let (base_url, trace) = (self.base_url.clone(), self.trace.clone());
        let caller = Caller { identity, trace, base_url, is_forwarded: false };
        let (takes_notices, sessions, questions) = Default::default();
        Ok(Editor {
            routes: self.routes.clone(),
            pool: self.pool.clone(),
            admitted_by,
            project: self.project.clone(),
            state: Mutex::new(State { caller, takes_notices, sessions, questions }),
        })
    }
}

impl Editor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn caller(&self) -> Caller {
        self.state().caller.clone()
    }

    /// The caller and the profile as they are now, by which each request is judged.
    fn judge(&self) -> Result<(Caller, Arc<Profile>), RpcError> {
        let (caller, access) = (self.caller(), &self.routes.access);
        access.check_may_continue(&caller.identity, &self.admitted_by).map_err(failed)?;
        let profile = access.profile_for(&caller.identity, Some(&self.admitted_by.name));
        Ok((caller, profile.map_err(failed)?))
    }

    fn has_threads(&self) -> bool {
        self.pool.profile(&self.admitted_by.name).is_some_and(|it| it.capabilities().threads)
    }
}
