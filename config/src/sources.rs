//! Layers the file, the environment and flags, in rising order of precedence.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::lines::Lines;
use crate::text::{read_toml_with_text, typed, typed_by_key};
use crate::{ConfigError, Origins, Settings};

const ENV_PREFIX: &str = "JANGATE_";
/// The default names of `server.users_dir` and `audit.file`, inside `server.data_dir`.
pub(crate) const USERS_FOLDER: &str = "users";
pub(crate) const AUDIT_FILE: &str = "audit.jsonl";

/// A snapshot of environment variables, so that tests need not change the real ones.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_this_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// A variable's trimmed value. A blank one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.0.get(name)?.trim()).filter(|value| !value.is_empty())
    }

    pub fn home(&self) -> Option<&Path> {
        self.get("HOME").map(Path::new)
    }

    /// `(variable, key, value)` for each `JANGATE_SECTION__KEY`.
    fn settings(&self) -> impl Iterator<Item = (&str, String, &str)> {
        self.0.keys().filter_map(|name| {
            let path = name.strip_prefix(ENV_PREFIX).filter(|path| path.contains("__"))?;
            Some((name.as_str(), path.to_lowercase().replace("__", "."), self.get(name)?))
        })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

pub struct Sources {
    file: Option<PathBuf>,
    pub env: Environment,
    flags: Vec<(&'static str, &'static str, Value)>,
    defaults: Table,
}

impl Sources {
    pub fn new(file: Option<PathBuf>, env: Environment) -> Self {
        Self { file, env, flags: Vec::new(), defaults: Table::new() }
    }

    /// Sets `key` from the command-line `flag`, if that was given.
    pub fn flag(
        mut self,
        flag: &'static str,
        key: &'static str,
        value: Option<impl Into<Value>>,
    ) -> Self {
        self.flags.extend(value.map(|value| (flag, key, value.into())));
        self
    }

    /// Sets `key`, unless the file, a variable or a flag does.
    pub fn or_default(mut self, key: &str, value: impl Into<Value>) -> Self {
        merge(&mut self.defaults, nest(key, value.into()));
        self
    }

    pub fn load(&self) -> Result<Settings, ConfigError> {
        let mut origins = Origins { file: self.file.clone(), ..Origins::default() };
        let mut merged = self.defaults.clone();
        // Each layer is checked alone, so that an error names the layer that has it.
        let mut errors = Vec::new();
        if let Some(file) = &self.file {
            let (layer, text) = read_toml_with_text(file)?;
            origins.lines = Lines::of(&text);
            for (section, value) in &layer {
                let alone = Table::from_iter([(section.clone(), value.clone())]);
                let problem = typed_by_key::<Settings>(alone).err();
                errors.extend(problem.map(|(key, why)| origins.error(&key, why)));
            }
            merge(&mut merged, layer);
        }
        let from_env = self.env.settings().map(|(name, key, text)| {
            let value = read_variable(&key, text);
            (name, key, value)
        });
        let from_flags =
            self.flags.iter().map(|(flag, key, value)| (*flag, (*key).to_owned(), value.clone()));
        for (source, key, value) in from_env.chain(from_flags) {
            let layer = nest(&key, value);
            errors.extend(check(layer.clone()).err().map(|why| ConfigError::at(source, why)));
            merge(&mut merged, layer);
            origins.overrides.insert(key, source.to_owned());
        }
        ConfigError::all(errors)?;

        let mut settings: Settings = typed(merged).map_err(|why| ConfigError::at("config", why))?;
        anchor_paths(&mut settings, &origins, &self.env)?;
        Ok(Settings { origins, ..settings })
    }
}

fn check(layer: Table) -> Result<(), String> {
    typed::<Settings>(layer).map(drop)
}

/// A variable has no type, so use the first interpretation that its key accepts:
/// plain text, a TOML value, or a comma-separated list.
fn read_variable(key: &str, text: &str) -> Value {
    let as_toml = text.parse::<Value>().ok();
    let as_list = Value::from(text.split(',').map(str::trim).collect::<Vec<_>>());
    let readings = [Some(text.into()), as_toml.clone(), as_toml.is_none().then_some(as_list)];
    let mut readings = readings.into_iter().flatten();
    let accepted = readings.find(|value| check(nest(key, value.clone())).is_ok());
    accepted.or(as_toml).unwrap_or_else(|| text.into())
}

fn nest(key: &str, value: Value) -> Table {
    match key.split_once('.') {
        Some((first, rest)) => Table::from_iter([(first.into(), nest(rest, value).into())]),
        None => Table::from_iter([(key.into(), value)]),
    }
}

fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => merge(below, above),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn anchor_paths(
    settings: &mut Settings,
    origins: &Origins,
    env: &Environment,
) -> Result<(), ConfigError> {
    let anchor = |key: &str, path: &mut PathBuf| *path = origins.anchor(key, path, env.home());
    let server = &mut settings.server;
    if server.data_dir.as_os_str().is_empty() {
        let shared = env.get("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let shared =
            shared.or_else(|| Some(env.home()?.join(".local/share"))).ok_or_else(|| {
                origins
                    .error("server.data_dir", "HOME is not set; set this key, or pass --data-dir")
            })?;
        server.data_dir = shared.join("jangate");
    }
    anchor("server.data_dir", &mut server.data_dir);
    if server.users_dir.as_os_str().is_empty() {
        server.users_dir = server.data_dir.join(USERS_FOLDER);
    }
    anchor("server.users_dir", &mut server.users_dir);
    let audit = &mut settings.audit.file;
    match audit.to_str() {
        Some("") => *audit = server.data_dir.join(AUDIT_FILE),
        Some("-") => {}
        _ => anchor("audit.file", audit),
    }
    settings.server.prices_file.iter_mut().for_each(|path| anchor("server.prices_file", path));
    settings.store.url_file.iter_mut().for_each(|path| anchor("store.url_file", path));
    settings.cluster.secret_file.iter_mut().for_each(|path| anchor("cluster.secret_file", path));
    for issuer in &mut settings.auth.issuers {
        for path in issuer.public_key_file.iter_mut().chain(&mut issuer.secret_file) {
            anchor("auth.issuers", path);
        }
    }
    settings.webhooks.iter_mut().for_each(|it| anchor("webhooks", &mut it.secret_file));
    for (name, provider) in &mut settings.providers {
        if let Some(path) = &mut provider.api_key_file {
            anchor(&format!("providers.{name}.api_key_file"), path);
        }
    }
    Ok(())
}
