//! Jan's `~/.jan/config.toml`: read by the runtime, and written for each child by the gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::{read_toml, typed};
use crate::{AgentSettings, ConfigError, HttpUrl, Secret, Span};

/// The part of the file that concerns models and tools. Jan's other keys are ignored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JanConfig {
    pub default_model: Option<String>,
    /// Whether built-in tools are confined to the project.
    pub sandbox: Option<bool>,
    pub providers: BTreeMap<String, Provider>,
    pub jangate: Option<AgentSettings>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    pub base_url: Option<HttpUrl>,
    pub api_key: Option<Secret>,
    pub models: Vec<String>,
    pub api_type: Option<ApiType>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Secret>,
    // The embedded runtime's own keys, described in `ProviderSettings`.
    pub connect_timeout: Option<Span>,
    pub stall_timeout: Option<Span>,
    pub max_retries: Option<u8>,
    pub max_tokens: Option<u32>,
    pub context_window: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ApiType {
    /// Chat completions, which is also what an absent `api_type` means.
    Openai,
    Anthropic,
    Google,
    OpenaiResponses,
}

impl Provider {
    /// Takes this provider's key and header values out of text that someone will read.
    pub fn mask(&self, text: String) -> String {
        // Shorter ones are placeholders, and masking them would garble ordinary words.
        const MIN_MASKED_BYTES: usize = 8;
        let secrets = self.api_key.iter().chain(self.headers.values()).map(Secret::expose);
        secrets
            .filter(|secret| secret.len() >= MIN_MASKED_BYTES)
            .fold(text, |text, secret| text.replace(secret, "[secret]"))
    }
}

impl ApiType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Openai => "openai",
            Self::Anthropic => "anthropic",
            Self::Google => "google",
            Self::OpenaiResponses => "openai-responses",
        }
    }
}

impl JanConfig {
    pub fn path(home: &Path) -> PathBuf {
        home.join(".jan/config.toml")
    }

    /// Reads the file in `home`. A missing file is an empty config. Jan accepts providers that
    /// this cannot use, so those are skipped as long as `default_model` does without them.
    pub fn load(home: &Path) -> Result<Self, ConfigError> {
        let path = Self::path(home);
        if !path.exists() {
            return Ok(Self::default());
        }
        let mut table = read_toml(&path)?;
        add_known_addresses(&mut table);
        let config: Self = typed(table.clone()).or_else(|why| {
            if let Some(toml::Value::Table(providers)) = table.get_mut("providers") {
                providers.retain(|_, provider| provider.clone().try_into::<Provider>().is_ok());
            }
            let serves_default = |rest: &Self| {
                rest.default_model.as_ref().is_some_and(|it| rest.choose(it).is_some())
            };
            typed(table)
                .ok()
                .filter(serves_default)
                .ok_or_else(|| ConfigError::at(path.display(), why))
        })?;
        match config.jangate.as_ref().map(AgentSettings::check) {
            Some(Err((key, why))) => {
                Err(ConfigError::at(path.display(), format!("jangate.{key}: {why}")))
            }
            _ => Ok(config),
        }
    }

    /// The file's text, keys included.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("strings, lists and tables are always valid TOML")
    }
}

/// A key is enough for the providers whose address is known.
fn add_known_addresses(table: &mut toml::Table) {
    for (name, _, url, api_type) in crate::providers::WELL_KNOWN {
        let provider = table.get_mut("providers").and_then(|all| all.get_mut(name)?.as_table_mut());
        if let Some(provider) = provider.filter(|provider| !provider.contains_key("base_url")) {
            provider.insert("base_url".into(), url.into());
            provider
                .entry("api_type")
                .or_insert(api_type.unwrap_or(ApiType::Openai).as_str().into());
        }
    }
}
