//! From `agent run`'s flags to a session and its first message.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jangate_config::{Environment, HttpUrl, Secret, read_text};
use jangate_protocol::content::Content;
use jangate_protocol::rpc::{Permissions, SessionStartParams};
use jangate_protocol::settings::SessionSettings;
use serde_json::{Map, Value, json};

use crate::agent::{Agent, AgentError, AgentSession};
use crate::embedded::{Embedded, EmbeddedSession, OptionsError};
use crate::front::run::{Format, Prepared};
use crate::history::Entry;
use crate::provider::{Model, ProviderError};
use crate::session::{Backend, Session, SessionError, take_params_to_save};
use crate::store::{Conversation, ThreadError};

pub struct RunSettings {
    pub task: String,
    pub format: Format,
    /// Read stream-json records from stdin.
    pub reads_records: bool,
    pub host_tools: Option<PathBuf>,
    pub output_schema: Option<PathBuf>,
    pub host_gate: bool,
    pub safe: bool,
    pub project: Option<PathBuf>,
    pub model: Option<String>,
    pub provider: Option<String>,
    pub api_key: Option<String>,
    pub base_url: Option<String>,
    pub model_settings: Option<SessionSettings>,
    pub max_turns: u32,
    pub max_session_tokens: Option<u64>,
    /// The saved thread to go on with: its id or the start of that, or else the project's latest.
    pub resume: Option<Option<String>>,
    /// Go on in a copy of that thread.
    pub fork: bool,
    /// Overrides the config's `sandbox`.
    pub sandbox: Option<bool>,
    /// Behave as `jan` does: do not confine tools, and start a new thread if one cannot be resumed.
    pub has_jans_defaults: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    /// `input` names the flag or the mentioned file.
    #[error("{input}: {why}")]
    Unusable { input: String, why: Box<dyn Error + Send + Sync> },
    #[error("the task must not be blank")]
    BlankTask,
    #[error("no saved thread's id starts with `{0}`")]
    NoSuchThread(String),
    #[error("invalid params: {0}")]
    SavedParams(serde_path_to_error::Error<serde_json::Error>),
    #[error("the provider `{0}` lists no model; pass --model")]
    NoModel(String),
    #[error("the provider `{0}` has no address; pass --base-url")]
    NoAddress(String),
    #[error(transparent)]
    UnknownModel(#[from] ProviderError),
    #[error(transparent)]
    Options(#[from] OptionsError),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error(transparent)]
    Thread(#[from] ThreadError),
}

fn unusable(input: String, why: impl Into<Box<dyn Error + Send + Sync>>) -> SetupError {
    SetupError::Unusable { input, why: why.into() }
}

impl RunSettings {
    pub(crate) async fn prepare(
        &self,
        agent: &Embedded,
        backend: &Backend,
    ) -> Result<Prepared, SetupError> {
        let project = self.project.as_deref().unwrap_or(".".as_ref());
        let project = project
            .canonicalize()
            .map_err(|why| unusable(format!("--project {}", project.display()), why))?;
        let cwd = project.to_string_lossy();
        let (saved, why_new) = match &self.resume {
            None => (None, None),
            Some(id) => match saved_conversation(backend, id.as_deref(), &cwd).await {
                Ok(Some(saved)) => (Some(saved), None),
                Ok(None) => (None, Some("this project has no saved thread".to_owned())),
                Err(why) if self.has_jans_defaults => (None, Some(why.to_string())),
                Err(why) => return Err(why),
            },
        };
        let thread_id = saved.as_ref().map(|it| &*it.id).filter(|_| !self.has_jans_defaults);
        let mut params = self.params(backend, thread_id, &cwd).await?;
        let saved_params = take_params_to_save(&mut params);
        let mut session = self.start_session(agent, params)?;
        (session.approvals.is_cautious, session.max_own_steps) = (self.safe, self.max_turns);
        session.saves_late_steers = false;
        self.override_provider(&mut session, &Environment::of_this_process())?;

        Content::from(self.task.as_str()).check_as_input().map_err(|_| SetupError::BlankTask)?;
        let task = with_mentioned_files(&self.task, session.project().as_ref())?;
        let mut question = Entry::input(Content::Text(task), None);
        if let Some(file) = &self.output_schema {
            question = question.with_output_schema(read_output_schema(agent, file).await?);
        }
        let mut conversation = match saved {
            Some(saved) if self.fork => saved.fork(),
            Some(saved) => saved,
            None => Conversation::new(backend.home.threads().ok()),
        };
        let opening = conversation.begin_turn(question, None).await?;
        Ok(Prepared {
            session: Session { agent: Box::new(session), conversation, saved_params },
            opening,
            notice: why_new.map(|why| format!("{why}; starting a new thread")),
        })
    }

    /// The session's params. Those that no flag gives come from the thread `thread_id`.
    async fn params(
        &self,
        backend: &Backend,
        thread_id: Option<&str>,
        cwd: &str,
    ) -> Result<SessionStartParams, SetupError> {
        let tools = self.host_tools.as_deref().map(read_tools).transpose()?.unwrap_or_default();
        let permissions = if self.host_gate { Permissions::Host } else { Permissions::Jan };
        let given = [
            ("threadId", json!(thread_id)),
            ("cwd", json!((self.project.is_some() || thread_id.is_none()).then_some(cwd))),
            ("model", json!(self.model)),
            ("settings", json!(self.model_settings)),
            ("tools", json!(tools)),
            ("permissions", json!(permissions)),
        ];
        let given = given.into_iter().filter(|(_, value)| !value.is_null());
        let given = Map::from_iter(given.map(|(key, value)| (key.to_owned(), value)));
        let params = Value::Object(backend.with_saved_params(given).await?);
        serde_path_to_error::deserialize(params).map_err(SetupError::SavedParams)
    }

    /// Confines the session unless a flag or the config says otherwise. Where that cannot be done,
    /// the built-in tools that act ask first.
    fn start_session(
        &self,
        agent: &Embedded,
        params: SessionStartParams,
    ) -> Result<EmbeddedSession, SetupError> {
        let start = |sandbox| EmbeddedSession::start(agent, params.clone(), sandbox);
        let chosen = self.sandbox.or(agent.load_config()?.agent.sandbox);
        if chosen.is_some() || self.has_jans_defaults {
            return Ok(start(chosen)?);
        }
        start(Some(true)).or_else(|why| {
            let mut session = start(Some(false))?;
            session.approvals.builtins_always_ask = true;
            let _ = writeln!(io::stderr(), "This run cannot be confined ({why}), so writes and the shell need approval. --no-sandbox allows them.");
            Ok(session)
        })
    }

    /// Flags override variables, which override the config file.
    fn override_provider(
        &self,
        session: &mut EmbeddedSession,
        env: &Environment,
    ) -> Result<(), SetupError> {
        let providers = Arc::make_mut(&mut session.providers);
        if let Some(name) = &self.provider {
            let listed = providers.by_name.entry(name.clone()).or_default().models.first();
            let model = self.model.as_ref().or(listed);
            let model = model.ok_or_else(|| SetupError::NoModel(name.clone()))?;
            session.model =
                format!("{name}/{}", model.strip_prefix(&format!("{name}/")).unwrap_or(model));
        }
        let name = Model::find(providers, &session.model)?.provider;
        let Some(provider) = providers.by_name.get_mut(&name) else { return Ok(()) };
        let own_variable = format!("{}_API_KEY", name.to_uppercase().replace('-', "_"));
        let key = self.api_key.as_deref().or(env.get("JAN_API_KEY")).or(env.get(&own_variable));
        provider.api_key = key.and_then(Secret::new).or(provider.api_key.take());
        if let Some(url) = self.base_url.as_deref().or(env.get("JAN_BASE_URL")) {
            let url = HttpUrl::parse(url).map_err(|why| unusable("the base URL".into(), why))?;
            provider.base_url = Some(url);
        }
        provider.base_url.as_ref().map(drop).ok_or(SetupError::NoAddress(name))
    }
}

fn read_tools(file: &Path) -> Result<Vec<Value>, SetupError> {
    let flag = || format!("--host-tools {}", file.display());
    let text = read_text(file).map_err(|why| unusable(flag(), why))?;
    serde_json::from_str(&text).map_err(|why| unusable(flag(), why))
}

async fn read_output_schema(agent: &Embedded, file: &Path) -> Result<String, SetupError> {
    let flag = || format!("--output-schema {}", file.display());
    let text = read_text(file).map_err(|why| unusable(flag(), why))?;
    let schema = serde_json::from_str(&text).map_err(|why| unusable(flag(), why))?;
    agent.check_output_schema(schema).await.map_err(|why| unusable(flag(), why))
}

/// The thread with this id, or whose id starts so. Without an id, the project's latest if it has one.
async fn saved_conversation(
    backend: &Backend,
    id: Option<&str>,
    project: &str,
) -> Result<Option<Conversation>, SetupError> {
    let threads = backend.home.threads()?;
    let latest = match id {
        // Every id starts with the empty one.
        Some("") => return Err(SetupError::NoSuchThread(String::new())),
        None => threads.clone().latest(String::new(), Some(project.into())).await?,
        Some(id) => {
            let exact = Conversation::open(threads.clone(), id.into()).await?;
            if exact.is_saved() {
                return Ok(Some(exact));
            }
            let latest = threads.clone().latest(id.into(), None).await?;
            Some(latest.ok_or_else(|| SetupError::NoSuchThread(id.into()))?)
        }
    };
    let Some(id) = latest else { return Ok(None) };
    Ok(Some(Conversation::open(threads, id).await?))
}

/// Appends each file that the task names as `@path`. Any other `@word` is left as text.
fn with_mentioned_files(task: &str, project: &Path) -> Result<String, SetupError> {
    let mut message = task.to_owned();
    for word in task.split_whitespace().filter_map(|word| word.strip_prefix('@')) {
        let spellings = [word, word.trim_end_matches(['.', ',', ';', ':', '?', '!', ')'])];
        if let Some(name) = spellings.into_iter().find(|name| project.join(name).is_file()) {
            let text =
                read_text(&project.join(name)).map_err(|why| unusable(format!("@{name}"), why))?;
            message += &format!("\n\nThe file {name}:\n{text}");
        }
    }
    Ok(message)
}
