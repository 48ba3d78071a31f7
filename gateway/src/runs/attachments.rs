//! Saving a new turn's attachments in its project, and taking them back if the turn is refused.

use std::sync::Arc;

use jangate_adapters::attachments::{AttachmentLimits, Paths, Unsaved};
use jangate_auth::Grant;
use jangate_client::{Client, Error};
use jangate_config::Profile;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::RpcError;

use super::Runs;
use super::error::has_kind;
use super::saved_threads::options_of;

impl Runs {
    pub(super) fn attachment_limits(&self, profile: Option<&Profile>) -> AttachmentLimits {
        let limits = &self.config.get().limits;
        let max_file = profile.is_some_and(|it| it.files).then_some(limits.max_file);
        AttachmentLimits { max_file, max_question_bytes: limits.max_frame }
    }
}

pub(super) struct Saver {
    runs: Arc<Runs>,
    grant: Grant,
    profile: String,
    cwd: Option<String>,
    /// The files that were not there before.
    new_paths: Vec<String>,
}

impl Saver {
    pub(super) fn new(runs: Arc<Runs>, grant: Grant, profile: String) -> Self {
        Self { runs, grant, profile, cwd: None, new_paths: Vec::new() }
    }

    /// Works out the project as the lease has: from the `cwd` that was `asked` for, or else the thread's.
    pub(super) async fn find_project(
        &mut self,
        client: &mut Client,
        asked: Option<Option<String>>,
        thread_id: Option<&str>,
    ) -> Result<(), Error> {
        self.cwd = match (asked, thread_id) {
            (None, Some(thread_id)) => match options_of(client, thread_id).await {
                Ok(options) => options.cwd,
                Err(error) if has_kind(&error, "unknown_thread") => None,
                Err(error) => return Err(error),
            },
            (asked, _) => asked.flatten(),
        };
        Ok(())
    }

    pub(super) async fn save_all(
        &mut self,
        files: Vec<Unsaved>,
        paths: &mut Paths,
    ) -> Result<(), RpcError> {
        for file in files {
            self.save(file, paths).await?;
        }
        Ok(())
    }

    pub(super) async fn save(&mut self, file: Unsaved, paths: &mut Paths) -> Result<(), Refusal> {
        let Self { runs, grant, profile, cwd, new_paths } = self;
        let (caller, cwd) = (runs.access.honour(grant)?, cwd.as_deref());
        let saved = runs
            .files
            .save_attachment(&caller, profile, cwd, &file.name, file.bytes.clone())
            .await?;
        new_paths.extend(saved.is_new.then(|| saved.path.clone()));
        paths.add(file, saved.path);
        Ok(())
    }

    /// Call this once the thread names the files.
    pub(super) fn keep(&mut self) {
        self.new_paths.clear();
    }

    pub(super) async fn take_back(self) {
        let Self { runs, grant, profile, cwd, new_paths } = self;
        if !new_paths.is_empty()
            && let Ok(caller) = runs.access.honour(&grant)
            && let Ok(user) = runs.files.admit(&caller, Some(&profile)).await
        {
            for path in new_paths {
                // The turn's own refusal is what the caller needs to hear.
                let _ = user.delete(cwd.as_deref(), &path, false).await;
            }
        }
    }
}
