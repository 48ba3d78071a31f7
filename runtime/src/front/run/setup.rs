//! From `agent run`'s flags to a session and its first message.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jangate_config::{Environment, HttpUrl, Secret, read_text};
use jangate_protocol::content::Content;
use jangate_protocol::rpc::Permissions;
use serde_json::{Map, Value, json};

use super::Format;
use crate::conversation::Conversation;
use crate::front::active_turn::Opening;
use crate::history::Entry;
use crate::provider::Model;
use crate::session::{Session, load_config, with_saved_options};
use crate::store::Store;

pub struct RunSettings {
    pub task: String,
    pub format: Format,
    /// Read stream-json records from stdin.
    pub reads_records: bool,
    pub host_tools: Option<PathBuf>,
    pub host_gate: bool,
    pub safe: bool,
    pub project: Option<PathBuf>,
    pub model: Option<String>,
    pub provider: Option<String>,
    pub api_key: Option<String>,
    pub base_url: Option<String>,
    pub max_turns: u32,
    pub max_session_tokens: Option<u64>,
    /// The saved thread to go on with: its id or the start of that, or else the project's latest.
    pub resume: Option<Option<String>>,
    /// Go on in a copy of that thread.
    pub fork: bool,
    /// Overrides the config's `sandbox`.
    pub sandbox: Option<bool>,
    /// As `jan` has them: tools are not confined, and a thread that cannot be resumed gives way to a new one.
    pub has_jans_defaults: bool,
}

pub(super) struct Prepared {
    pub(super) session: Session,
    pub(super) cwd: String,
    pub(super) opening: Opening,
    /// Why a new thread was started in place of a saved one.
    pub(super) notice: Option<String>,
}

impl RunSettings {
    pub(super) fn prepare(&self) -> Result<Prepared, String> {
        let project = self.project.as_deref().unwrap_or(".".as_ref());
        let project = project
            .canonicalize()
            .map_err(|it| format!("--project {}: {it}", project.display()))?;
        let cwd = project.to_string_lossy();
        let (saved, notice) =
            match self.resume.as_ref().map(|id| saved_conversation(id.as_deref(), &cwd)) {
                None => (None, None),
                Some(Ok(Some(saved))) => (Some(saved), None),
                Some(Ok(None)) => (None, Some("this project has no saved thread".to_owned())),
                Some(Err(why)) if self.has_jans_defaults => (None, Some(why)),
                Some(Err(why)) => return Err(why),
            };
        let thread_id = saved.as_ref().map(|it| &*it.id).filter(|_| !self.has_jans_defaults);
        let mut session = self.start_session(thread_id, &cwd)?;
        let options = &mut session.options;
        (options.is_cautious, options.max_own_steps) = (self.safe, self.max_turns);
        options.saves_late_steers = false;
        self.override_provider(&mut session, &Environment::of_this_process())?;
        Content::from(self.task.as_str())
            .check_as_input()
            .map_err(|_| "the task must not be blank")?;
        let cwd = session.options.tools.project.name();
        let question =
            Entry::input(Content::Text(with_mentioned_files(&self.task, cwd.as_ref())?), None);
        if let Some(saved) = saved {
            session.conversation = if self.fork { saved.fork() } else { saved };
        }
        let claim = session.conversation.claim().map_err(|error| error.message)?;
        let opening = Opening { question, claim, edit: None, max_steps: None };
        Ok(Prepared {
            session,
            cwd,
            opening,
            notice: notice.map(|why| format!("{why}; starting a new thread")),
        })
    }

    /// What no flag gives is as the thread `thread_id` has saved it.
    fn start_session(&self, thread_id: Option<&str>, cwd: &str) -> Result<Session, String> {
        let tools = self.host_tools.as_deref().map(|file| {
            let text = read_text(file).map_err(|it| it.to_string());
            let tools =
                text.and_then(|text| serde_json::from_str(&text).map_err(|it| it.to_string()));
            tools.map_err(|why| format!("--host-tools {}: {why}", file.display()))
        });
        let tools: Vec<Value> = tools.transpose()?.unwrap_or_default();
        let given = [
            ("threadId", json!(thread_id)),
            ("cwd", json!((self.project.is_some() || thread_id.is_none()).then_some(cwd))),
            ("model", json!(self.model)),
            ("ephemeral", json!(crate::home().is_none())),
            ("tools", json!(tools)),
            (
                "permissions",
                json!(if self.host_gate { Permissions::Host } else { Permissions::Jan }),
            ),
        ];
        let given = given.into_iter().filter(|(_, value)| !value.is_null());
        let given = Map::from_iter(given.map(|(key, value)| (key.to_owned(), value)));
        let mut params = with_saved_options(given).map_err(|error| error.message)?;
        params.thread_id = None;
        let start =
            |sandbox| Session::start(params.clone(), sandbox).map_err(|error| error.message);
        let chosen = self.sandbox.or(load_config().map_err(|error| error.message)?.agent.sandbox);
        if chosen.is_some() || self.has_jans_defaults {
            return start(chosen);
        }
        start(Some(true)).or_else(|why| {
            let mut session = start(Some(false))?;
            session.options.builtins_always_ask = true;
            let _ = writeln!(io::stderr(), "This run cannot be confined ({why}), so writes and the shell need approval. --no-sandbox allows them.");
            Ok(session)
        })
    }

    /// Flags beat variables, which beat the config file.
    fn override_provider(&self, session: &mut Session, env: &Environment) -> Result<(), String> {
        let options = &mut session.options;
        let config = Arc::make_mut(&mut options.providers);
        if let Some(name) = &self.provider {
            let listed = config.by_name.entry(name.clone()).or_default().models.first();
            let model = self
                .model
                .as_ref()
                .or(listed)
                .ok_or_else(|| format!("the provider `{name}` lists no model; pass --model"))?;
            options.model =
                format!("{name}/{}", model.strip_prefix(&format!("{name}/")).unwrap_or(model));
        }
        let name = Model::find(config, &options.model).map_err(|error| error.message)?.provider;
        let Some(provider) = config.by_name.get_mut(&name) else { return Ok(()) };
        let own_variable = format!("{}_API_KEY", name.to_uppercase().replace('-', "_"));
        let key = self.api_key.as_deref().or(env.get("JAN_API_KEY")).or(env.get(&own_variable));
        provider.api_key = key.and_then(Secret::new).or(provider.api_key.take());
        if let Some(url) = self.base_url.as_deref().or(env.get("JAN_BASE_URL")) {
            provider.base_url =
                Some(HttpUrl::parse(url).map_err(|why| format!("the base URL: {why}"))?);
        }
        provider
            .base_url
            .as_ref()
            .map(drop)
            .ok_or_else(|| format!("the provider `{name}` has no address; pass --base-url"))
    }
}

/// `None` if no id is given, and the project has no thread.
fn saved_conversation(id: Option<&str>, project: &str) -> Result<Option<Conversation>, String> {
    let store = Store::of_this_user().map_err(|error| error.message)?;
    let open = |id: String| Conversation::open(store.clone(), id).map_err(|error| error.message);
    let Some(id) = id else { return store.latest("", Some(project))?.map(open).transpose() };
    match open(id.into())? {
        exact if exact.is_saved() => Ok(Some(exact)),
        _ => {
            let latest = store.latest(id, None)?.filter(|_| !id.is_empty());
            open(latest.ok_or_else(|| format!("no saved thread's id starts with `{id}`"))?)
                .map(Some)
        }
    }
}

/// Appends each file that the task names as `@path`. Any other `@word` is left as text.
fn with_mentioned_files(task: &str, project: &Path) -> Result<String, String> {
    let mut message = task.to_owned();
    for word in task.split_whitespace().filter_map(|word| word.strip_prefix('@')) {
        let spellings = [word, word.trim_end_matches(['.', ',', ';', ':', '?', '!', ')'])];
        if let Some(name) = spellings.into_iter().find(|name| project.join(name).is_file()) {
            let text = read_text(&project.join(name)).map_err(|why| format!("@{name}: {why}"))?;
            message += &format!("\n\nThe file {name}:\n{text}");
        }
    }
    Ok(message)
}
