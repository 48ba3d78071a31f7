//! Jan's `~/.jan/config.toml`, as an import and an export. Only this module knows its layout.
//!
//! The gateway exports one into each child's home, and the embedded runtime imports it.

mod edit;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::edit::ProviderEdit;
use crate::lines::Lines;
use crate::models::ModelTables;
use crate::provider_sources::WELL_KNOWN;
use crate::text::{read_toml_with_text, typed, typed_by_key};
use crate::values::DurationText;
use crate::{
    AgentSettings, ApiType, ConfigError, DEMO_MODEL, HttpUrl, Network, Origins, Provider,
    Providers, RuntimeConfig, Secret,
};

/// The keys that concern models and tools. Jan's other keys are ignored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, expecting = "a table")]
struct File {
    default_model: Option<String>,
    sandbox: Option<bool>,
    providers: BTreeMap<String, ProviderTable>,
    /// Only the embedded runtime reads these two.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    models: ModelTables,
    jangate: Option<AgentSettings>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, expecting = "a table")]
struct ProviderTable {
    base_url: Option<HttpUrl>,
    api_key: Option<Secret>,
    models: Vec<String>,
    api_type: Option<ApiType>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, Secret>,
    // Only the embedded runtime reads the rest.
    connect_timeout: Option<DurationText>,
    stall_timeout: Option<DurationText>,
    max_retries: Option<u8>,
    max_tokens: Option<u32>,
    context_window: Option<u32>,
}

pub fn path(home: &Path) -> PathBuf {
    home.join(".jan/config.toml")
}

/// In a child's home, a link to the folder of the user that it works for.
pub fn user_link(home: &Path) -> PathBuf {
    home.join(".jan/user")
}

/// In a child's home, a link to a folder of links: one to each home that works for the same user.
pub fn homes_link(home: &Path) -> PathBuf {
    home.join(".jan/homes")
}

/// Reads the file in `home`. A missing file gives the defaults.
///
/// Jan accepts providers that jangate cannot use. Those are skipped, unless the default model needs one.
pub fn import(home: &Path) -> Result<RuntimeConfig, ConfigError> {
    let path = path(home);
    if !path.exists() {
        return Ok(RuntimeConfig::default());
    }
    let error = |why: &str| ConfigError::at(path.display(), why);
    let (mut table, text) = read_toml_with_text(&path)?;
    let origins =
        Origins { file: Some(path.clone()), lines: Lines::of(&text), ..Origins::default() };
    add_known_addresses(&mut table);
    let skipped = remove_unusable_providers(&mut table);
    let file: File = typed_by_key(table).map_err(|(key, why)| origins.error(&key, why))?;

    let by_name: BTreeMap<String, Provider> =
        file.providers.into_iter().map(|(name, table)| (name, table.into())).collect();
    let first_listed = || by_name.values().find_map(|provider| provider.models.first().cloned());
    let default_model = file.default_model.filter(|model| !model.trim().is_empty());
    let default_model = default_model.or_else(first_listed).map(|model| model.trim().to_owned());
    let mut providers = Providers { by_name, default_model, skipped, ..Providers::default() };
    let is_served = |model: &str| model == DEMO_MODEL || providers.choose(model).is_some();
    if !providers.default_model().map_or(!providers.by_name.is_empty(), is_served) {
        ConfigError::all(providers.skipped.iter().map(|why| error(why)))?;
    }
    providers.add_model_tables(&file.models, &origins)?;

    let agent = AgentSettings { sandbox: file.sandbox, ..file.jangate.unwrap_or_default() };
    agent.check().map_err(|(key, why)| origins.error(&format!("jangate.{key}"), why))?;
    if matches!(agent.network, Network::Hosts(_)) && agent.proxy.is_none() {
        let why =
            "only the gateway has a proxy; write \"host\" for all that this machine can reach";
        return Err(origins.error("jangate.network", why));
    }
    Ok(RuntimeConfig { providers, agent })
}

/// The text of the file, with these providers' keys in it. `agent` is for the embedded runtime.
pub fn export(providers: &Providers, agent: Option<&AgentSettings>) -> String {
    let file = File {
        default_model: providers.default_model.clone(),
        sandbox: agent.and_then(|agent| agent.sandbox),
        providers: providers.by_name.iter().map(|(name, it)| (name.clone(), it.into())).collect(),
        models: agent.map(|_| providers.models.clone()).unwrap_or_default(),
        jangate: agent.cloned(),
    };
    toml::to_string(&file).expect("strings, lists and tables are always valid TOML")
}

impl From<ProviderTable> for Provider {
    fn from(table: ProviderTable) -> Self {
        let default = Self::default();
        Self {
            base_url: table.base_url,
            api_key: table.api_key,
            models: table.models,
            api_type: table.api_type,
            headers: table.headers,
            connect_timeout: table.connect_timeout.map_or(default.connect_timeout, |it| it.0),
            stall_timeout: table.stall_timeout.map_or(default.stall_timeout, |it| it.0),
            max_retries: table.max_retries.unwrap_or(default.max_retries),
            max_tokens: table.max_tokens,
            context_window: table.context_window,
            ..default
        }
    }
}

impl From<&Provider> for ProviderTable {
    /// Leaves out default values, so that another runtime sees only the keys that the operator set.
    fn from(provider: &Provider) -> Self {
        fn changed<T: PartialEq>(value: T, default: T) -> Option<T> {
            (value != default).then_some(value)
        }
        let (provider, default) = (provider.clone(), Provider::default());
        Self {
            base_url: provider.base_url,
            api_key: provider.api_key,
            models: provider.models,
            api_type: provider.api_type,
            headers: provider.headers,
            connect_timeout: changed(provider.connect_timeout, default.connect_timeout)
                .map(DurationText),
            stall_timeout: changed(provider.stall_timeout, default.stall_timeout).map(DurationText),
            max_retries: changed(provider.max_retries, default.max_retries),
            max_tokens: provider.max_tokens,
            context_window: provider.context_window,
        }
    }
}

/// Returns the key and the problem of each provider that it removes. Its models' tables go with it.
fn remove_unusable_providers(table: &mut toml::Table) -> Vec<String> {
    let (mut problems, mut prefixes) = (Vec::new(), Vec::new());
    if let Some(toml::Value::Table(providers)) = table.get_mut("providers") {
        providers.retain(|name, provider| {
            let alone = toml::Table::from_iter([(name.to_owned(), provider.clone())]);
            let checked = typed::<BTreeMap<String, ProviderTable>>(alone);
            let Err(why) = checked else { return true };
            problems.push(format!("providers.{why}"));
            prefixes.push(format!("{name}/"));
            false
        });
    }
    if let Some(toml::Value::Table(models)) = table.get_mut("models") {
        models.retain(|pattern, _| !prefixes.iter().any(|prefix| pattern.starts_with(prefix)));
    }
    problems
}

/// A provider whose address is well known needs only a key.
fn add_known_addresses(table: &mut toml::Table) {
    for known in WELL_KNOWN {
        let provider =
            table.get_mut("providers").and_then(|all| all.get_mut(known.name)?.as_table_mut());
        if let Some(provider) = provider.filter(|provider| !provider.contains_key("base_url")) {
            provider.insert("base_url".into(), known.base_url.into());
            if let Some(api_type) = known.api_type {
                provider.entry("api_type").or_insert(api_type.as_str().into());
            }
        }
    }
}
