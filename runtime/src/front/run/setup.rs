//! From `agent run`'s flags to a session and its first message.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jangate_config::{Environment, HttpUrl, Secret, read_text};
use jangate_protocol::content::Content;
use jangate_protocol::rpc::{Permissions, SessionStartParams};

use super::Format;
use crate::conversation::Conversation;
use crate::provider::Model;
use crate::session::Session;
use crate::store::{Locked, Store};

pub struct RunSettings {
    pub task: String,
    pub format: Format,
    /// Read stream-json records from stdin.
    pub reads_records: bool,
    pub host_tools: Option<PathBuf>,
    pub host_gate: bool,
    pub safe: bool,
    pub project: PathBuf,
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
}

pub(super) struct Prepared {
    pub(super) session: Session,
    pub(super) cwd: String,
    pub(super) input: Content,
    pub(super) claim: Option<Locked>,
    /// Why a new thread was started in place of a saved one.
    pub(super) notice: Option<String>,
}

impl RunSettings {
    pub(super) fn prepare(&self) -> Result<Prepared, String> {
        let project = self
            .project
            .canonicalize()
            .map_err(|it| format!("--project {}: {it}", self.project.display()))?;
        let cwd = project.to_string_lossy().into_owned();
        let tools = self.host_tools.as_deref().map(|file| {
            let text = read_text(file).map_err(|it| it.to_string());
            let tools =
                text.and_then(|text| serde_json::from_str(&text).map_err(|it| it.to_string()));
            tools.map_err(|why| format!("--host-tools {}: {why}", file.display()))
        });
        let params = SessionStartParams {
            cwd: Some(cwd.clone()),
            model: self.model.clone(),
            ephemeral: crate::home().is_none(),
            tools: tools.transpose()?.unwrap_or_default(),
            permissions: if self.host_gate { Permissions::Host } else { Permissions::Jan },
            ..SessionStartParams::default()
        };
        let mut session = Session::start(params, self.sandbox).map_err(|error| error.message)?;
        (session.options.is_cautious, session.options.max_steps) = (self.safe, self.max_turns);
        self.override_provider(&mut session, &Environment::of_this_process())?;
        Content::from(self.task.as_str())
            .check_as_input()
            .map_err(|_| "the task must not be blank")?;
        let input = Content::Text(with_mentioned_files(&self.task, &project)?);
        let mut notice = None;
        match self.resume.as_ref().map(|id| saved_conversation(id.as_deref(), &cwd)) {
            Some(Ok(saved)) => session.conversation = if self.fork { saved.fork() } else { saved },
            Some(Err(why)) => notice = Some(format!("{why}; starting a new thread")),
            None => {}
        }
        let claim = session.conversation.claim().map_err(|error| error.message)?;
        Ok(Prepared { session, cwd, input, claim, notice })
    }

    /// Flags beat variables, which beat the config file.
    fn override_provider(&self, session: &mut Session, env: &Environment) -> Result<(), String> {
        let options = &mut session.options;
        let config = Arc::make_mut(&mut options.providers);
        if let Some(name) = &self.provider {
            let listed = config.providers.entry(name.clone()).or_default().models.first();
            let model = self
                .model
                .as_ref()
                .or(listed)
                .ok_or_else(|| format!("the provider `{name}` lists no model; pass --model"))?;
            options.model =
                format!("{name}/{}", model.strip_prefix(&format!("{name}/")).unwrap_or(model));
        }
        let name = Model::find(config, &options.model).map_err(|error| error.message)?.provider;
        let Some(provider) = config.providers.get_mut(&name) else { return Ok(()) };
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

fn saved_conversation(id: Option<&str>, project: &str) -> Result<Conversation, String> {
    let store = Store::of_this_user().map_err(|error| error.message)?;
    let open = |id: String| Conversation::open(store.clone(), id).map_err(|error| error.message);
    let Some(id) = id else {
        return open(store.latest("", Some(project)).ok_or("this project has no saved thread")?);
    };
    match open(id.into())? {
        exact if exact.is_saved() => Ok(exact),
        _ => open(
            store
                .latest(id, None)
                .ok_or_else(|| format!("no saved thread's id starts with `{id}`"))?,
        ),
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
