//! Opening, listing and ending an editor's sessions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_adapters::acp::{Models, NOT_FOUND, Opening, Replay, Session, session_list};
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use serde_json::{Value, json};

use super::outgoing::Sender;
use super::turn::TurnHandle;
use super::{Editor, State, failed, project_name};
use crate::leases::{Reservation, check_methods};
use crate::runs::RunError;

const MAX_SESSIONS: usize = 256;
/// How long a load waits for a run to end. The editor's last connection may just have cancelled it.
const LAST_TURN_WAIT: Duration = Duration::from_secs(3);
/// How many pages of threads a list looks through for one that is in its project.
const MAX_LISTED_PAGES: usize = 10;

pub(super) struct OpenSession {
    pub(super) session: Session,
    /// Its last one, which may have ended.
    pub(super) turn: Option<TurnHandle>,
    /// Counts what a session without a thread remembers.
    pub(super) recap_buffer: Option<Reservation>,
}

fn models(profile: &Profile) -> Models {
    Models { default: profile.model.clone(), named: profile.named_models() }
}

fn not_open(id: &str) -> RpcError {
    RpcError::new(NOT_FOUND, format!("the session `{id}` is not open on this connection"))
        .with_data(json!({"kind": "unknown_session"}))
}

impl State {
    pub(super) fn session(&mut self, id: &str) -> Result<&mut OpenSession, RpcError> {
        self.sessions.get_mut(id).ok_or_else(|| not_open(id))
    }

    fn open(&mut self, session: Session) -> Result<(), RpcError> {
        if let Some(open) = self.sessions.get_mut(&session.id) {
            open.session = session;
        } else if self.sessions.len() < MAX_SESSIONS {
            let open = OpenSession { session, turn: None, recap_buffer: None };
            self.sessions.insert(open.session.id.clone(), open);
        } else {
            let why = format!("this connection already has {MAX_SESSIONS} sessions; close one");
            return Err(failed(
                self.caller.identity.attribute(ErrorKind::QuotaExceeded.because(why)),
            ));
        }
        Ok(())
    }
}

impl Editor {
    fn project_for(&self, cwd: &str) -> Result<String, RpcError> {
        let named = || project_name(Some(cwd)).map_err(RpcError::invalid_params);
        self.project.clone().map_or_else(named, Ok)
    }

    /// Its thread is made by its first turn.
    pub(super) fn create(&self, opening: Opening) -> Result<Value, RpcError> {
        let ((_, profile), project) = (self.judge()?, self.project_for(&opening.cwd)?);
        let (id, is_saved) = (uuid::Uuid::new_v4().to_string(), self.has_threads());
        let mut state = self.state();
        let mut session = Session::new(id, project, opening, state.takes_notices);
        session.is_saved = is_saved;
        let result = session.created(models(&profile));
        state.open(session).map(|()| result)
    }

    pub(super) fn set_model(&self, id: &str, model: String) -> Result<Value, RpcError> {
        let (caller, profile) = self.judge()?;
        let model = Some(model).filter(|it| it != Models::RUNTIMES_CHOICE);
        if let Some(model) = model.as_ref().filter(|it| !profile.allows_model(it)) {
            let why = format!("the profile `{}` does not allow the model `{model}`", profile.name);
            return Err(failed(caller.identity.attribute(ErrorKind::Forbidden.because(why))));
        }
        let mut state = self.state();
        let session = &mut state.session(id)?.session;
        session.model = model;
        Ok(session.configured(models(&profile)))
    }

    /// A thread stays in its own project, wherever the editor now has its folder.
    pub(super) async fn reopen(
        self: Arc<Self>,
        id: String,
        opening: Opening,
        replays: bool,
        sender: Sender,
    ) -> Result<Value, RpcError> {
        let ((caller, profile), runs) = (self.judge()?, &self.routes.runs);
        let is_idle = runs.wait_for_thread(&caller, &profile, &id, LAST_TURN_WAIT).await;
        let (options, mut thread) = match runs.open_thread(&caller, &profile, &id).await {
            Ok(opened) => opened,
            // A thread is not there until its first turn has ended.
            Err(error) if !is_idle && error.is_unknown_thread() => {
                return Err(failed(RunError::ThreadIsBusy));
            }
            Err(error) => return Err(failed(error)),
        };
        let project = project_name(options.cwd.as_deref()).map_err(RpcError::invalid_params)?;
        let mut session = Session::new(id, project, opening, self.state().takes_notices);
        session.model = options.model.filter(|it| profile.allows_model(it));

        let mut replay = Replay::new(session.clone(), runs.links(&caller, &profile.name));
        while replays && !thread.is_read() {
            replay = thread.fold_page(replay, Replay::push).await.map_err(failed)?;
            sender.send(replay.take_frames()).await;
        }
        thread.close().await;
        if replays && !is_idle {
            let text = "This thread has a turn that has not ended, which is not shown.";
            sender.send(vec![session.notice(text)]).await;
        }
        let result = session.configured(models(&profile));
        self.state().open(session).map(|()| result)
    }

    pub(super) async fn list(
        self: Arc<Self>,
        cwd: Option<String>,
        mut cursor: Option<String>,
    ) -> Result<Value, RpcError> {
        let ((caller, profile), mut found) = (self.judge()?, Vec::new());
        let wanted = cwd.as_deref().map(|cwd| self.project_for(cwd)).transpose()?;
        for _ in 0..MAX_LISTED_PAGES {
            let page = self.routes.runs.list_threads(&caller, &profile, cursor).await;
            let (threads, next_cursor) = page.map_err(failed)?;
            for (summary, options) in threads {
                let project = project_name(options.cwd.as_deref()).ok();
                let project =
                    project.filter(|it| wanted.as_ref().is_none_or(|wanted| wanted == it));
                found.extend(project.map(|project| (summary, project)));
            }
            cursor = next_cursor;
            if cursor.is_none() || !found.is_empty() {
                break;
            }
        }
        Ok(session_list(found, cwd.as_deref(), cursor))
    }

    pub(super) fn cancel(&self, id: &str) {
        let state = self.state();
        state
            .sessions
            .get(id)
            .and_then(|it| it.turn.as_ref())
            .into_iter()
            .for_each(TurnHandle::cancel);
    }

    /// The answer comes once the session's turn has ended.
    pub(super) fn close(
        &self,
        id: &str,
    ) -> Result<BoxFuture<'static, Result<Value, RpcError>>, RpcError> {
        let turn = self.state().sessions.remove(id).ok_or_else(|| not_open(id))?.turn;
        turn.iter().for_each(TurnHandle::cancel);
        let ended = async move {
            if let Some(turn) = turn {
                turn.ended().await;
            }
            Ok(json!({}))
        };
        Ok(ended.boxed())
    }

    /// A session that is not there counts as deleted, as ACP asks.
    pub(super) async fn delete(self: Arc<Self>, id: String) -> Result<Value, RpcError> {
        let (caller, profile) = self.judge()?;
        check_methods(&profile, &caller.identity, &[method::THREAD_DELETE]).map_err(failed)?;
        // A prompt that is still being admitted would save the thread again.
        if let Ok(closed) = self.close(&id) {
            closed.await?;
        }
        match self.routes.runs.delete_thread(&caller, &profile, id).await {
            Err(error) if !error.is_unknown_thread() => Err(failed(error)),
            _ => Ok(json!({})),
        }
    }
}
