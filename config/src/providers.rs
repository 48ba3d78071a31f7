//! The providers that a profile or a runtime can use, and which of them serves a model.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::models::ModelTables;
use crate::{HttpUrl, Secret};

/// The embedded runtime's offline model.
pub const DEMO_MODEL: &str = "demo/echo";

#[derive(Debug, Clone, Default)]
pub struct Providers {
    pub by_name: BTreeMap<String, Provider>,
    pub(crate) default_model: Option<String>,
    pub(crate) models: ModelTables,
    /// What is wrong with each provider that was left out of Jan's file.
    pub(crate) skipped: Vec<String>,
}

/// A provider with its key read and its defaults filled in.
#[derive(Debug, Clone)]
pub struct Provider {
    /// Jan's file may leave it out, for `--base-url` to give.
    pub base_url: Option<HttpUrl>,
    pub api_key: Option<Secret>,
    pub models: Vec<String>,
    /// As it was configured. [`Self::api`] is the one to speak.
    pub api_type: Option<ApiType>,
    pub headers: BTreeMap<String, Secret>,
    pub connect_timeout: Duration,
    pub stall_timeout: Duration,
    pub max_retries: u8,
    /// This and `context_window` are defaults for [`Providers::settings_of`].
    pub max_tokens: Option<u32>,
    pub context_window: Option<u32>,
}

impl Default for Provider {
    fn default() -> Self {
        Self {
            base_url: None,
            api_key: None,
            models: Vec::new(),
            api_type: None,
            headers: BTreeMap::new(),
            connect_timeout: Duration::from_secs(15),
            // A local model can read a long prompt for minutes before it sends its first byte.
            stall_timeout: Duration::from_secs(10 * 60),
            max_retries: 3,
            max_tokens: None,
            context_window: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ApiType {
    /// Chat completions.
    Openai,
    Anthropic,
    Google,
    OpenaiResponses,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ModelChoice<'a> {
    pub provider: &'a str,
    /// The provider's own id for the model.
    pub model: &'a str,
}

impl fmt::Display for ModelChoice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

impl Providers {
    /// `provider/model` picks that provider outright. Any other name, with a slash in it or not,
    /// goes to the first provider that lists it.
    pub fn choose<'a>(&'a self, name: &'a str) -> Option<ModelChoice<'a>> {
        if let Some((provider, model)) = name.split_once('/')
            && self.by_name.contains_key(provider)
        {
            return (!model.is_empty()).then_some(ModelChoice { provider, model });
        }
        self.by_name
            .iter()
            .find(|(_, provider)| provider.models.iter().any(|listed| listed == name))
            .map(|(provider, _)| ModelChoice { provider, model: name })
    }

    /// The model for a session that names none.
    pub fn default_model(&self) -> Option<&str> {
        self.default_model.as_deref()
    }

    /// Sentences to append to an error about a model that no provider serves.
    pub fn note_on_skipped(&self) -> String {
        self.skipped.iter().map(|why| format!(". Left out of ~/.jan/config.toml: {why}")).collect()
    }

    /// The error for a name that no provider serves.
    pub(crate) fn why_unserved(&self, model: &str) -> String {
        let providers: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
        let fix = if providers.is_empty() {
            "set OPENAI_API_KEY or OPENAI_BASE_URL, or add a [providers.NAME] table".into()
        } else {
            format!("write it as provider/model, where provider is {}", providers.join(" or "))
        };
        format!("no provider serves `{model}`; {fix}{}", self.note_on_skipped())
    }

    /// Takes every provider's key and header values out of text that someone will read.
    pub fn mask(&self, text: String) -> String {
        self.by_name.values().fold(text, |text, provider| provider.mask(text))
    }
}

impl Provider {
    /// The API that the embedded runtime speaks to this provider. OpenAI's newest models take tools
    /// only on Responses, which few other servers have.
    pub fn api(&self) -> ApiType {
        // Its regions have addresses such as eu.api.openai.com.
        let is_openai = |host: &str| host == "api.openai.com" || host.ends_with(".api.openai.com");
        match (self.api_type, &self.base_url) {
            (Some(configured), _) => configured,
            (None, Some(url)) if is_openai(url.host()) => ApiType::OpenaiResponses,
            (None, _) => ApiType::Openai,
        }
    }

    /// Takes this provider's key and header values out of text that someone will read.
    pub fn mask(&self, text: String) -> String {
        // Shorter values are placeholders, and masking them would garble ordinary words.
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
