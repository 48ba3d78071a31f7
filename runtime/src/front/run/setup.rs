//! From `agent run`'s flags to a session and its first message.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jangate_config::{Environment, HttpUrl, Secret, read_text};
use jangate_protocol::content::Content;
use jangate_protocol::rpc::{Permissions, SessionStartParams};

use super::Format;
use crate::provider::Model;
use crate::session::Session;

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
}

pub(super) struct Prepared {
    pub(super) session: Session,
    pub(super) cwd: String,
    pub(super) input: Content,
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
            tools: tools.transpose()?.unwrap_or_default(),
            permissions: if self.host_gate { Permissions::Host } else { Permissions::Jan },
            ..SessionStartParams::default()
        };
        let mut session = Session::start(params).map_err(|error| error.message)?;
        (session.options.prompts_for_opaque, session.options.max_steps) =
            (self.safe, self.max_turns);
        self.override_provider(&mut session, &Environment::of_this_process())?;
        Content::from(self.task.as_str())
            .check_as_input()
            .map_err(|_| "the task must not be blank")?;
        Ok(Prepared {
            session,
            cwd,
            input: Content::Text(with_mentioned_files(&self.task, &project)?),
        })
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
