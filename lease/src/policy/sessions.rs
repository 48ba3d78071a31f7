//! What a profile makes of a session's options, those that a saved thread supplies included.

use std::sync::Arc;

use jangate_protocol::json;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Permissions, method};
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::tools::MAX_HOST_TOOLS;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::options::{
    PROMPT_IS_POSTED, SESSION_KEYS, check_client_tools, check_options, merge_with_saved,
};
use super::{Approved, Policy, Project};
use crate::frame::{ClientFrame, Members, Response, Spliced, Text};
use crate::sessions::{SessionChange, Sessions};
use crate::toolsets::{SessionTools, without_idempotent};

/// The client's own params, which the child saves with the thread in place of the rewritten ones.
const AS_REQUESTED: &str = "asRequested";

/// The part of `thread/read`'s result that policy judges.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedThread {
    thread_id: String,
    model: String,
    /// As the client asked for them, so `cwd` does not depend on where the data folder lies.
    options: Box<RawValue>,
}

impl Policy {
    /// Judges a request that names a thread. `saved` is the child's answer to `thread/read`.
    pub(crate) fn judge_thread(
        &self,
        frame: ClientFrame,
        thread_id: &str,
        saved: &Response<'_>,
        sessions: &Sessions,
    ) -> Result<Approved, RpcError> {
        match (saved.result(), saved.error()) {
            (Some(thread), _) => self.open_saved(&frame, thread, sessions),
            (None, Some(error)) if error.kind() != Some("unknown_thread") => Err(error),
            _ if frame.method == method::SESSION_START => self.judge(frame, sessions),
            _ => Err(RpcError::unknown_session(thread_id)),
        }
    }

    /// Judges a `session/resume` as if the client had just asked for the thread's saved options. A
    /// `session/start` gets those that it does not give itself, as far as the profile allows them.
    fn open_saved(
        &self,
        frame: &ClientFrame,
        thread: SavedThread,
        sessions: &Sessions,
    ) -> Result<Approved, RpcError> {
        let SavedThread { thread_id, model, options } = thread;
        let mut options = Members::of(&String::from(Box::<str>::from(options)).into())?;
        // If the profile no longer allows the thread's model, the thread gets the default one.
        if self.profile.allows_model(&model) {
            options.0.insert("model".into(), serde_json::json!(model).to_string().into());
        }
        if frame.method == method::SESSION_START {
            if !self.capabilities.settings {
                options.0.remove("settings");
            }
            let options =
                merge_with_saved(&self.profile, options, Members::of(frame.params_text())?);
            return self.start_session(frame, &options, sessions);
        }
        let (options, project, change) = self.judge_options(&options, &Sessions::default())?;
        let params = Spliced::object([("sessionId", Spliced::of(thread_id)), ("options", options)]);
        let text = Spliced::request(&frame.id, method::SESSION_RESUME, params);
        Ok(Approved { text, project: Some(project), change: Some(change) })
    }

    pub(super) fn start_session(
        &self,
        frame: &ClientFrame,
        options: &Members,
        sessions: &Sessions,
    ) -> Result<Approved, RpcError> {
        let (params, project, change) = self.judge_options(options, sessions)?;
        let text = Spliced::request(&frame.id, method::SESSION_START, params);
        Ok(Approved { text, project: Some(project), change: Some(change) })
    }

    fn judge_options(
        &self,
        asked: &Members,
        sessions: &Sessions,
    ) -> Result<(Spliced, Project, SessionChange), RpcError> {
        check_options(&self.profile, asked)?;
        let cwd: Option<String> = asked.get("cwd")?;
        let project = self.workspace.project(cwd.as_deref()).map_err(RpcError::invalid_params)?;
        let builtins = asked.get("builtins")?;
        // It may never reach the runtime, which would check its type.
        asked.get::<bool>("subagents")?;
        let tools = asked.text("tools").map_or("[]", |tools| tools);

        let mut params = asked.draft();
        // Not every runtime takes a null for an option that is left out.
        params.retain(|key, _| !SESSION_KEYS.contains(key) || asked.text(key).is_some());
        if asked.get::<SessionSettings>("settings")?.is_none_or(|it| it.is_empty()) {
            params.remove("settings");
        } else if !self.capabilities.settings {
            return Err(self.forbid("has a runtime that does not take `settings`"));
        }
        if self.capabilities.threads {
            params.insert(AS_REQUESTED, Spliced::object(params.clone()));
        }
        params.remove(PROMPT_IS_POSTED);
        params.insert("cwd", Spliced::of(project.path()));
        params.insert("builtins", Spliced::of(builtins.unwrap_or(self.profile.builtins)));
        if !self.profile.subagents {
            params.insert("subagents", Spliced::of(false));
        }
        if let Some(fixed) = &self.profile.system_prompt {
            params.insert("systemPrompt", Spliced::of(fixed));
        }
        match (asked.get::<String>("model")?, &self.profile.model) {
            (Some(model), _) => self.check_model(&model)?,
            (None, Some(default)) => drop(params.insert("model", Spliced::of(default))),
            (None, None) if !self.profile.lets_the_runtime_choose() => {
                return Err(self.forbid("has no default model, so session/start must name one"));
            }
            (None, None) => {}
        }

        params.remove("toolsets");
        let toolsets = self.choose_toolsets(asked.get("toolsets")?);
        let client_approves = asked.get("permissions")? == Some(Permissions::Host);
        let mut session_tools = None;
        if !toolsets.is_empty() {
            let tools =
                self.with_remote_tools(&SessionTools::new(toolsets, client_approves), tools)?;
            params.insert("tools", self.declarations(&tools));
            // A client must not be able to silence the prompts for remote tools.
            params.insert("permissions", Spliced::of(Permissions::Jan));
            session_tools = Some(tools);
        } else if let Some(own) = asked.text("tools")
            && self.client.is_run()
            && !self.capabilities.checkpoints
            && let Some(list) = json::try_read::<Vec<&RawValue>>(own, 2 * MAX_HOST_TOOLS)
        {
            let declarations = list.into_iter().map(|it| without_idempotent(&own.part(it)));
            params.insert("tools", Spliced::list(declarations));
        }
        let is_new = asked.get::<String>("threadId")?.is_none_or(|id| !sessions.has(&id));
        let permit = if is_new { self.admit_session()? } else { None };
        Ok((Spliced::object(params), project, SessionChange::Start(session_tools, permit)))
    }

    /// `None` if the frame can go on as it is.
    pub(super) fn set_tools(
        &self,
        frame: &ClientFrame,
        sessions: &Sessions,
    ) -> Result<Option<Approved>, RpcError> {
        let missing =
            |key| RpcError::invalid_params(format!("invalid params: missing field `{key}`"));
        let asked = Members::of(frame.params_text())?;
        let own: &Text = asked.text("tools").ok_or_else(|| missing("tools"))?;
        check_client_tools(&self.profile, own)?;
        let session_id: String = asked.get("sessionId")?.ok_or_else(|| missing("sessionId"))?;
        let Some(session) = sessions.tools(&session_id) else { return Ok(None) };

        let (tools, mut params) = (self.with_remote_tools(session, own)?, asked.draft());
        if self.capabilities.threads {
            params.insert(AS_REQUESTED, Spliced::object([("tools", own.clone().into())]));
        }
        params.insert("tools", self.declarations(&tools));
        let text = Spliced::request(&frame.id, method::SESSION_TOOLS_SET, Spliced::object(params));
        let change = Some(SessionChange::SetTools(session_id, tools));
        Ok(Some(Approved { text, project: None, change }))
    }

    /// The params of the `session/tools/set` that gives a session newer versions of its toolsets.
    pub(crate) fn toolsets_update(&self, session_id: &str, tools: &SessionTools) -> Spliced {
        let params = [("sessionId", Spliced::of(session_id)), ("tools", self.declarations(tools))];
        // Remote tools are not saved with a thread.
        let saved = self.capabilities.threads.then(|| (AS_REQUESTED, "{}".into()));
        Spliced::object(params.into_iter().chain(saved))
    }

    fn declarations(&self, tools: &SessionTools) -> Spliced {
        Spliced::list(tools.declarations().map(|text| match self.capabilities.checkpoints {
            true => text.clone().into(),
            false => without_idempotent(text),
        }))
    }

    fn with_remote_tools(
        &self,
        session: &SessionTools,
        own: &str,
    ) -> Result<Arc<SessionTools>, RpcError> {
        session.declare(own, self.toolsets.versions(session.toolsets())).map(Arc::new)
    }

    fn choose_toolsets(&self, wanted: Option<Vec<String>>) -> Vec<String> {
        let is_wanted = |name: &&String| wanted.as_ref().is_none_or(|it| it.contains(name));
        self.profile.toolsets.iter().filter(is_wanted).cloned().collect()
    }
}
