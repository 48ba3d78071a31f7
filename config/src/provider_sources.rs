//! Finds the gateway's own providers: in its config, and in the usual environment variables.

use std::collections::BTreeMap;

use crate::settings::ProviderSettings;
use crate::{
    ApiType, ConfigError, DEMO_MODEL, Environment, HttpUrl, Origins, Provider, Providers, Secret,
    Traffic, read_secret,
};

pub(crate) struct WellKnown {
    pub(crate) name: &'static str,
    /// The start of its `_API_KEY` and `_BASE_URL` variables.
    variable_prefix: &'static str,
    pub(crate) base_url: &'static str,
    pub(crate) api_type: Option<ApiType>,
}

pub(crate) const WELL_KNOWN: [WellKnown; 2] = [
    WellKnown {
        name: "openai",
        variable_prefix: "OPENAI",
        base_url: "https://api.openai.com/v1",
        api_type: None,
    },
    WellKnown {
        name: "anthropic",
        variable_prefix: "ANTHROPIC",
        base_url: "https://api.anthropic.com/v1",
        api_type: Some(ApiType::Anthropic),
    },
];

const GOOGLE: &str = "google";
const GOOGLE_URL: &str = "https://generativelanguage.googleapis.com/v1beta";

pub(crate) fn find(
    configured: &BTreeMap<String, ProviderSettings>,
    env: &Environment,
    origins: &Origins,
) -> Result<Providers, ConfigError> {
    let mut by_name = BTreeMap::new();
    let mut errors = Vec::new();
    for (name, settings) in configured {
        match from_settings(name, settings, env) {
            Ok(provider) => drop(by_name.insert(name.clone(), provider)),
            Err((key, why)) => errors.push(origins.error(&format!("providers.{name}{key}"), why)),
        }
    }
    ConfigError::all(errors)?;
    for known in WELL_KNOWN {
        if !by_name.contains_key(known.name)
            && let Some(provider) = from_variables(&known, env)?
        {
            by_name.insert(known.name.to_owned(), provider);
        }
    }
    Ok(Providers { by_name, ..Providers::default() })
}

/// Adds the provider `google` from its variables. They are often set for other programs, so it comes
/// last, and takes the place of neither Jan's providers nor a router's `google/…` models.
pub(crate) fn with_google(
    mut found: Providers,
    env: &Environment,
) -> Result<Providers, ConfigError> {
    let mut listed = found.by_name.values().flat_map(|it| &it.models);
    if found.by_name.contains_key(GOOGLE) || listed.any(|model| model.starts_with("google/")) {
        return Ok(found);
    }
    let keys = ["GEMINI_API_KEY", "GOOGLE_API_KEY"];
    let api_key = keys.into_iter().find_map(|name| env.get(name).and_then(Secret::new));
    let provider =
        at_address(api_key, "GOOGLE_GEMINI_BASE_URL", GOOGLE_URL, Some(ApiType::Google), env)?;
    found.by_name.extend(provider.map(|it| (GOOGLE.to_owned(), it)));
    Ok(found)
}

/// An error is the key within the provider's table, and the problem.
fn from_settings(
    name: &str,
    settings: &ProviderSettings,
    env: &Environment,
) -> Result<Provider, (&'static str, String)> {
    if name.is_empty() || name.contains(['/', '*']) || DEMO_MODEL.starts_with(&format!("{name}/")) {
        return Err(("", "a provider's name cannot be `demo`, or hold / or *; rename it".into()));
    }
    if settings.base_url.is_none() {
        let why = "missing; give the API's address, like \"http://127.0.0.1:8080/v1\"";
        return Err((".base_url", why.into()));
    }
    let api_key = match (&settings.api_key, &settings.api_key_env, &settings.api_key_file) {
        (key, None, None) => key.clone(),
        (None, Some(variable), None) => {
            let key = env.get(variable).and_then(Secret::new);
            Some(key.ok_or_else(|| (".api_key_env", unset_variable(variable)))?)
        }
        (None, None, Some(file)) => Some(read_secret(file).map_err(|why| (".api_key_file", why))?),
        _ => return Err(("", "keep only one of api_key, api_key_env and api_key_file".into())),
    };
    let is_name =
        |name: &String| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if !settings.headers.keys().all(is_name) {
        return Err((".headers", "write each name with only letters, digits and dashes".into()));
    }
    if api_key
        .iter()
        .chain(settings.headers.values())
        .any(|it| it.expose().contains(char::is_control))
    {
        return Err(("", "a key or header has a control character; put each on one line".into()));
    }
    Ok(Provider {
        base_url: settings.base_url.clone(),
        api_key,
        models: settings.models.clone(),
        api_type: settings.api_type,
        headers: settings.headers.clone(),
        connect_timeout: settings.connect_timeout,
        stall_timeout: settings.stall_timeout,
        max_retries: settings.max_retries,
        traffic: Traffic {
            max_concurrent: settings.max_concurrent,
            queue_timeout: settings.queue_timeout,
            max_failures: settings.max_failures,
            cooldown: settings.cooldown,
        },
        max_tokens: settings.max_tokens,
        context_window: settings.context_window,
    })
}

fn unset_variable(variable: &str) -> String {
    // People put the key itself here by mistake, so only repeat what looks like a name.
    if variable.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') {
        format!("{variable} is not set; export it, or use api_key_file")
    } else {
        "no such variable is set; this key takes a variable's name, and api_key takes a key".into()
    }
}

fn from_variables(known: &WellKnown, env: &Environment) -> Result<Option<Provider>, ConfigError> {
    let &WellKnown { variable_prefix: prefix, base_url: default_url, api_type, .. } = known;
    let api_key = env.get(&format!("{prefix}_API_KEY")).and_then(Secret::new);
    at_address(api_key, &format!("{prefix}_BASE_URL"), default_url, api_type, env)
}

/// `None` if there is neither a key nor an address in `url_variable`.
fn at_address(
    api_key: Option<Secret>,
    url_variable: &str,
    default_url: &str,
    api_type: Option<ApiType>,
    env: &Environment,
) -> Result<Option<Provider>, ConfigError> {
    let url = env.get(url_variable);
    if api_key.is_none() && url.is_none() {
        return Ok(None);
    }
    let base_url = HttpUrl::parse(url.unwrap_or(default_url))
        .map_err(|why| ConfigError::at(url_variable, why))?;
    Ok(Some(Provider { base_url: Some(base_url), api_key, api_type, ..Provider::default() }))
}
