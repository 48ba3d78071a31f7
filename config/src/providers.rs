//! The providers that a profile or a runtime can use, and which of them serves a model.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::models::ModelTables;
use crate::prices::PriceList;
use crate::{HttpUrl, Secret};

/// The embedded runtime's offline model.
pub const DEMO_MODEL: &str = "demo/echo";

#[derive(Debug, Clone, Default)]
pub struct Providers {
    pub by_name: BTreeMap<String, Provider>,
    pub(crate) default_model: Option<String>,
    pub(crate) models: ModelTables,
    pub(crate) price_list: Option<Arc<PriceList>>,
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
    pub traffic: Traffic,
    /// This and `context_window` are defaults for [`Providers::settings_of`].
    pub max_tokens: Option<u32>,
    pub context_window: Option<u32>,
}

/// How the broker spares a provider.
#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    /// 0 is no limit.
    pub max_concurrent: usize,
    pub queue_timeout: Duration,
    /// 0 is no limit.
    pub max_failures: u32,
    pub cooldown: Duration,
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
            traffic: Traffic {
                max_concurrent: 0,
                queue_timeout: Duration::from_secs(60),
                // Two turns' attempts, or one turn's with its remedies.
                max_failures: 8,
                cooldown: Duration::from_secs(10),
            },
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

    /// The address that the API's paths, such as `messages` or `models/…`, begin under. Jan's
    /// addresses have the API's version, and those meant for the vendors' own SDKs do not.
    pub fn api_root(&self) -> Option<HttpUrl> {
        let base = self.base_url.as_ref()?;
        let path = base.as_url().path().trim_end_matches('/');
        let has_version = match self.api() {
            ApiType::Openai | ApiType::OpenaiResponses => true,
            ApiType::Anthropic => path.ends_with("/v1"),
            ApiType::Google => {
                path.rsplit('/').next().is_some_and(is_version)
                    || path.ends_with("/publishers/google")
            }
        };
        Some(if has_version { base.clone() } else { base.child(self.api().version()) })
    }

    /// Its key, its headers' values, and the secrets in its address, the longest first.
    pub fn secrets(&self) -> Vec<String> {
        // Shorter values are placeholders, and masking them would garble ordinary words.
        const MIN_MASKED_BYTES: usize = 8;
        let given = self.api_key.iter().chain(self.headers.values()).map(Secret::expose);
        let given = given.map(|it| it.strip_prefix("Bearer ").unwrap_or(it).to_owned());
        let in_address = self.base_url.iter().flat_map(|url| secrets_in(url.as_url()));
        let mut all: Vec<_> =
            given.chain(in_address).filter(|it| it.len() >= MIN_MASKED_BYTES).collect();
        all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        all
    }

    /// Takes [`Self::secrets`] out of text that someone will read.
    pub fn mask(&self, text: String) -> String {
        self.secrets().iter().fold(text, |text, secret| text.replace(secret, "[secret]"))
    }
}

/// Whether a segment of a path is like `v1` or `v1beta`.
pub fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
}

fn secrets_in(url: &Url) -> Vec<String> {
    let in_query = url.query_pairs().filter(|(name, _)| !name.contains("version"));
    in_query.map(|(_, value)| value.into_owned()).chain(url.password().map(Into::into)).collect()
}

impl ApiType {
    /// The segment that its vendor's paths begin with.
    pub fn version(self) -> &'static str {
        if self == Self::Google { "v1beta" } else { "v1" }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Openai => "openai",
            Self::Anthropic => "anthropic",
            Self::Google => "google",
            Self::OpenaiResponses => "openai-responses",
        }
    }
}
