//! Users' files: those in their projects, and the snapshots that agents have shared with them.
//!
//! Every request comes in through [`Files::admit`]. Agents write to the same folders at any moment,
//! so a path is only ever resolved beneath an open folder.

mod activity;
mod attachments;
mod download;
mod error;
mod listing;
mod path;
mod project;
mod shared;
mod upload;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jangate_auth::Identity;
use jangate_config::Limits;
use jangate_lease::policy::Workspace;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::activity::{Activities, Slot};
pub(crate) use self::download::Download;
pub(crate) use self::error::FileError;
pub(crate) use self::upload::Upload;
use crate::access::{Access, TokenWatch};
use crate::current_config::CurrentConfig;
use crate::leases::Leases;
use crate::pool::Pool;
use crate::shutdown::Shutdown;
use crate::telemetry::files::{FileAction, FileName, note};

pub(crate) struct Files {
    config: CurrentConfig,
    access: Arc<Access>,
    pool: Arc<Pool>,
    leases: Arc<Leases>,
    shutdown: Shutdown,
    activities: Activities,
}

impl Files {
    pub(crate) fn new(
        config: CurrentConfig,
        access: Arc<Access>,
        pool: Arc<Pool>,
        leases: Arc<Leases>,
        shutdown: Shutdown,
    ) -> Self {
        Self { config, access, pool, leases, shutdown, activities: Activities::default() }
    }

    /// Checks the token, the profile and the number of the user's requests that are under way.
    pub(crate) async fn admit(
        &self,
        caller: &Identity,
        profile: Option<&str>,
    ) -> Result<Arc<UserFiles>, Refusal> {
        let find = |name: &str| self.pool.profile(name);
        let pooled = self.access.find_profile(caller, profile, find, |it| it.profile())?;
        let (profile, users, owner) = (pooled.profile(), &pooled.users, &caller.owner);
        if !profile.files {
            let why = format!("the profile `{}` has no files; it needs files = true", profile.name);
            return Err(caller.attribute(ErrorKind::Forbidden.because(why)));
        }
        let folder = users.folder(owner);
        let slot = self.activities.take_slot(&folder).await.map_err(|it| caller.attribute(it))?;
        let has_lease = |alias: &Owner| self.leases.all().iter().any(|it| it.owner == *alias);
        Ok(Arc::new(UserFiles {
            state: users.state(owner, has_lease).await,
            workspace: users.workspace(owner),
            folder,
            limits: self.config.get().limits_for(&caller.scopes),
            caller: caller.clone(),
            profile: profile.name.clone(),
            access: self.access.clone(),
            slot,
            _holds_drain: self.shutdown.leases.token(),
        }))
    }
}

/// One admitted request's way to its user's files. It counts against the user until it is dropped.
pub(crate) struct UserFiles {
    caller: Identity,
    profile: String,
    limits: Limits,
    /// What `limits.disk` caps. The next two lie in it.
    folder: PathBuf,
    state: PathBuf,
    workspace: Workspace,
    access: Arc<Access>,
    slot: Slot,
    /// A drain waits for a transfer as it does for a turn.
    _holds_drain: TaskTrackerToken,
}

impl UserFiles {
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn watch_token(&self) -> TokenWatch {
        self.access.watch_token(&self.caller)
    }

    /// Starts work that blocks. It keeps the request's slot even if the client leaves, so no user
    /// can pile up threads.
    fn run<T, Work>(
        self: &Arc<Self>,
        work: Work,
    ) -> impl Future<Output = Result<T, FileError>> + use<T, Work>
    where
        T: Send + 'static,
        Work: FnOnce(&Arc<Self>) -> Result<T, FileError> + Send + 'static,
    {
        let user = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&user).map_err(|it| user.blame(it)));
        async { task.await.unwrap_or_else(|stopped| Err(io::Error::from(stopped).into())) }
    }

    /// Adds who was refused, for the audit log.
    fn blame(&self, error: FileError) -> FileError {
        match error {
            FileError::Refused(refusal) => self.caller.attribute(refusal).into(),
            other => other,
        }
    }

    fn audit(&self, file: &FileName, action: FileAction) {
        note(&self.caller, &self.profile, file, action);
    }
}
