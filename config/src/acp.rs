//! A profile's ACP agent, and the presets that fill its keys in.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Component, Path};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::ProfileSettings;
use crate::values::{duration, write_duration};
use crate::{ApiType, Providers, Sandbox};

const PRESETS: [(&str, &str); 3] = [
    ("codex", include_str!("../presets/codex.toml")),
    ("opencode", include_str!("../presets/opencode.toml")),
    ("qwen", include_str!("../presets/qwen.toml")),
];
const DEFAULT_CONTEXT_WINDOW: u32 = 128_000;
const DEFAULT_MAX_TOKENS: u32 = 16_384;

type Texts = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Jan,
    Acp,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Preset {
    install: Option<String>,
    command: Vec<String>,
    apis: BTreeMap<String, Texts>,
    env: Texts,
    config_files: Texts,
}

/// How the bridge starts its agent. `${NAME}` in a variable, a file or an argument is a [placeholder](Self::placeholders).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AcpSettings {
    /// Names the agent's home in each user's folder, and its sessions in their threads.
    pub name: String,
    /// The command that installs it.
    pub install: Option<String>,
    /// The APIs that it speaks, each with more placeholders. With none, it is given any.
    apis: BTreeMap<String, Texts>,
    pub env: Texts,
    pub config_files: Texts,
    #[serde(deserialize_with = "duration", serialize_with = "write_duration")]
    pub timeout: Duration,
    /// Where the bridge itself finds the broker.
    pub broker: Option<SocketAddr>,
}

impl Default for AcpSettings {
    fn default() -> Self {
        let (install, apis, env, config_files, broker) = Default::default();
        let timeout = Duration::from_secs(5 * 60);
        Self { name: "agent".into(), install, apis, env, config_files, timeout, broker }
    }
}

impl AcpSettings {
    /// What the agent is to be told of `model`. An error says why it cannot use that.
    pub fn placeholders(&self, providers: &Providers, model: &str) -> Result<Texts, String> {
        let Some((choice, provider)) =
            providers.choose(model).and_then(|it| Some((it, providers.by_name.get(it.provider)?)))
        else {
            // An agent that is no preset may have a model of its own.
            return self.apis.is_empty().then(Texts::new).ok_or_else(|| {
                format!("`{}` needs a provider's model, as in --model openai/NAME", self.name)
            });
        };
        // The name goes into JSON and TOML as it is.
        if choice.model.contains(|it: char| it.is_control() || "\"\\${}".contains(it)) {
            return Err(
                "an agent's model cannot have quotes, backslashes, braces or `$` in its name"
                    .into(),
            );
        }
        let mut values = self.for_api(provider.api()).ok_or_else(|| {
            let (name, api) = (&self.name, provider.api().as_str());
            let spoken = Vec::from_iter(self.apis.keys().map(String::as_str)).join(", ");
            format!("`{choice}` is on the API {api}, and `{name}` speaks only these: {spoken}")
        })?;
        let url = provider.api_root().map(|it| it.join("").to_string()).unwrap_or_default();
        let base_url = url.trim_end_matches('/');
        let root_url = base_url.trim_end_matches(provider.api().version()).trim_end_matches('/');
        let settings = providers.settings_of(choice.provider, choice.model);
        let of_model = [
            ("model", choice.model),
            ("base_url", base_url),
            ("root_url", root_url),
            ("api_key", provider.api_key.as_ref().map_or("", |it| it.expose())),
            (
                "context_window",
                &settings.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW).to_string(),
            ),
            ("max_tokens", &settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).to_string()),
        ]
        .map(|(name, value)| (name.into(), value.into()));
        values.extend(of_model);
        Ok(values)
    }

    fn for_api(&self, api: ApiType) -> Option<Texts> {
        self.apis.get(api.as_str()).cloned().or_else(|| self.apis.is_empty().then(Texts::new))
    }
}

impl ProfileSettings {
    pub(crate) fn is_acp(&self) -> bool {
        self.agent.is_some() || self.protocol == Some(Protocol::Acp)
    }

    /// Fills in what an agent implies. `None` if the profile has no ACP agent. An error is the key and the problem.
    pub(crate) fn take_acp(&mut self) -> Result<Option<AcpSettings>, (&'static str, String)> {
        self.check_acp().map_err(|(key, why)| (key, why.into()))?;
        if !self.is_acp() {
            return Ok(None);
        }
        let preset = self.agent.as_deref().map(preset).transpose().map_err(|why| ("agent", why))?;
        let Preset { install, command, apis, mut env, mut config_files } =
            preset.unwrap_or_default();
        env.append(&mut self.env);
        config_files.append(&mut self.config_files);
        for path in config_files.keys().map(Path::new) {
            if path.file_name().is_none() || path.components().any(|it| it == Component::ParentDir)
            {
                return Err((
                    "config_files",
                    format!("`{}` has to name a file, without `..`", path.display()),
                ));
            }
            if path.is_absolute() && self.sandbox == Some(Sandbox::None) {
                return Err((
                    "sandbox",
                    format!(
                        "the agent needs {}, which only a sandbox can give it; remove this key",
                        path.display()
                    ),
                ));
            }
        }
        let program = self.command.get_or_insert(command).first().map(Path::new);
        let program = program.and_then(Path::file_name).map(|it| it.to_string_lossy().into());
        let default = AcpSettings::default();
        let name = self.agent.clone().or(program).unwrap_or(default.name);
        self.builtins = true;
        self.models.get_or_insert_default();
        let timeout = self.agent_timeout.unwrap_or(default.timeout);
        Ok(Some(AcpSettings { name, install, apis, env, config_files, timeout, broker: None }))
    }

    /// Refuses a key that nothing would obey.
    fn check_acp(&self) -> Result<(), (&'static str, &'static str)> {
        const ONLY_ACP: &str =
            "only an ACP agent takes this; remove it, or set `agent` or protocol = \"acp\"";
        const NOT_ACP: &str = "an ACP agent does not take this; remove it";
        let problems = match self.is_acp() {
            false => vec![
                ("env", !self.env.is_empty(), ONLY_ACP),
                ("config_files", !self.config_files.is_empty(), ONLY_ACP),
                ("agent_timeout", self.agent_timeout.is_some(), ONLY_ACP),
            ],
            true => vec![
                (
                    "protocol",
                    self.protocol == Some(Protocol::Jan),
                    "every `agent` speaks ACP; remove this key",
                ),
                (
                    "command",
                    self.agent.is_none() && self.command.is_none(),
                    "missing; name the agent's program",
                ),
                (
                    "agent_timeout",
                    self.agent_timeout == Some(Duration::ZERO),
                    "give a time above zero",
                ),
                ("system_prompt", self.system_prompt.is_some(), NOT_ACP),
                ("posted_system_messages", self.posted_system_messages, NOT_ACP),
                ("client_settings", self.client_settings, NOT_ACP),
                ("subagents", !self.subagents, NOT_ACP),
                ("session_keys", !self.session_keys.is_empty(), NOT_ACP),
            ],
        };
        problems
            .into_iter()
            .find(|(_, is_so, _)| *is_so)
            .map_or(Ok(()), |(key, _, why)| Err((key, why)))
    }
}

fn preset(name: &str) -> Result<Preset, String> {
    let (_, text) = PRESETS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let known = PRESETS.map(|(name, _)| name).join(", ");
        format!("there is no preset `{name}`, only {known}. For another agent, set protocol = \"acp\" and `command`")
    })?;
    toml::from_str(text).map_err(|error| error.to_string())
}
