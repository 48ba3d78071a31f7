//! How a model is asked: sampling, reasoning, and the sizes that it takes.

use std::collections::BTreeMap;

use serde::de::{Deserializer, Error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{ConfigError, DEMO_MODEL, Origins, Price, Providers, matches};

/// `[models."…"]` tables, by the pattern that names each.
pub(crate) type ModelTables = BTreeMap<String, ModelSettings>;

/// The most that compaction leaves for a reply whose length nobody has limited.
const MAX_DEFAULT_REPLY_TOKENS: u32 = 64_000;

/// The settings of one model. One that is `None` is left to the provider.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ModelSettings {
    /// How random the replies are, from 0 to 2.
    #[serde(deserialize_with = "number_up_to::<_, 2>")]
    pub temperature: Option<f64>,
    /// The share of probability that is sampled from, from 0 to 1.
    #[serde(deserialize_with = "number_up_to::<_, 1>")]
    pub top_p: Option<f64>,
    /// The most model tokens in one reply, its reasoning included. Clients can only lower it.
    #[serde(deserialize_with = "token_count")]
    pub max_tokens: Option<u32>,
    /// `"none"`, `"minimal"`, `"low"`, `"medium"`, `"high"`, `"xhigh"` or `"max"`.
    pub reasoning_effort: Option<ReasoningEffort>,
    /// The model tokens that a prompt and its reply may have together. A thread is compacted to fit.
    #[serde(deserialize_with = "token_count")]
    pub context_window: Option<u32>,
    /// `false` for a model that cannot see images. It is then sent none.
    pub images: Option<bool>,
    /// The most tools in one request. The default is what the API's vendor takes, such as OpenAI's 128.
    pub max_tools: Option<u32>,
    /// How long Anthropic's API caches a prompt: `"5m"`, which is the default, `"1h"` or `"off"`.
    pub cache: Option<PromptCache>,
    /// Dollars a million tokens: `{ input = 0.75, output = 4.5 }`. `cached_input`, `cache_write` and
    /// `cache_write_1h` are optional, and cost as much as `input` without.
    #[serde(skip_serializing)]
    pub price: Option<Price>,
    /// The models to try, in order, when this one's provider fails. They count as allowed.
    pub fallback: Option<Vec<String>>,
    /// Merged into each request as it is, in the API's own spelling.
    #[serde(deserialize_with = "json_table", skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ReasoningEffort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum PromptCache {
    #[serde(rename = "off")]
    Off,
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
}

impl ModelSettings {
    /// Takes each key that `above` sets.
    pub fn overlay(&mut self, above: Self) {
        let Self {
            temperature,
            top_p,
            max_tokens,
            reasoning_effort,
            context_window,
            images,
            max_tools,
            cache,
            price,
            fallback,
            extra,
        } = above;
        self.temperature = temperature.or(self.temperature);
        self.top_p = top_p.or(self.top_p);
        self.max_tokens = max_tokens.or(self.max_tokens);
        self.reasoning_effort = reasoning_effort.or(self.reasoning_effort);
        self.context_window = context_window.or(self.context_window);
        self.images = images.or(self.images);
        self.max_tools = max_tools.or(self.max_tools);
        self.cache = cache.or(self.cache);
        self.price = price.or(self.price);
        self.fallback = fallback.or(self.fallback.take());
        merge_json(&mut self.extra, extra);
    }

    pub fn takes_images(&self) -> bool {
        self.images != Some(false)
    }

    /// The model tokens of `context_window` that a prompt has to leave free, if that is known.
    /// It is at most three quarters, since `max_tokens` may come from a client or a wider table.
    pub fn room_for_reply(&self) -> Option<u32> {
        let window = self.context_window?;
        let wanted = self.max_tokens.unwrap_or((window / 4).clamp(1, MAX_DEFAULT_REPLY_TOKENS));
        Some(wanted.min(window - window / 4))
    }
}

/// Objects are merged at any depth. Any other value of `above` replaces that of `base`.
pub fn merge_json(base: &mut Map<String, Value>, above: Map<String, Value>) {
    for (key, value) in above {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(above)) => merge_json(below, above),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

impl Providers {
    /// The settings of `provider/model`: its provider's, under each table that matches it.
    pub fn settings_of(&self, provider: &str, model: &str) -> ModelSettings {
        let (name, provider) = (format!("{provider}/{model}"), self.by_name.get(provider));
        // A provider's keys take 0 for "not set".
        let mut settings = ModelSettings {
            max_tokens: provider.and_then(|it| it.max_tokens).filter(|it| *it > 0),
            context_window: provider.and_then(|it| it.context_window).filter(|it| *it > 0),
            ..ModelSettings::default()
        };
        let mut tables: Vec<_> = self.models.iter().filter(|it| matches(it.0, &name)).collect();
        tables.sort_by_key(|(pattern, _)| (!pattern.ends_with('*'), pattern.len()));
        tables.into_iter().for_each(|(_, table)| settings.overlay(table.clone()));
        settings
    }

    /// The models to try after this one, each as `provider/model`.
    pub fn fallbacks_of(&self, provider: &str, model: &str) -> Vec<String> {
        let mut names = self.settings_of(provider, model).fallback.unwrap_or_default();
        names.retain(|name| name.split_once('/') != Some((provider, model)));
        names
    }

    /// A copy in which each model answers, or fails, by itself.
    pub fn without_fallbacks(&self) -> Self {
        let mut copy = self.clone();
        copy.models.values_mut().for_each(|table| table.fallback = None);
        copy
    }

    /// The fallbacks of any model that `allowed` names or matches, and theirs in turn.
    pub(crate) fn fallbacks_within<'a>(
        &self,
        allowed: impl Iterator<Item = &'a String>,
    ) -> Vec<String> {
        let (mut found, mut unread) = (Vec::new(), allowed.cloned().collect::<Vec<_>>());
        while let Some(name) = unread.pop() {
            let more = match (name.strip_suffix('*'), name.split_once('/')) {
                (Some(start), _) => {
                    let overlaps = |it: &str| matches(it, start) || it.starts_with(start);
                    let tables = self.models.iter().filter(|(pattern, _)| overlaps(pattern));
                    tables.filter_map(|(_, table)| table.fallback.clone()).flatten().collect()
                }
                (None, Some((provider, model))) => self.fallbacks_of(provider, model),
                (None, None) => Vec::new(),
            };
            for name in more {
                if !found.contains(&name) {
                    found.push(name.clone());
                    unread.push(name);
                }
            }
        }
        found
    }

    /// `None` if no provider serves it.
    fn full_name(&self, name: &str) -> Option<String> {
        let name = name.trim();
        self.choose(name).map(|it| it.to_string()).or((name == DEMO_MODEL).then(|| name.into()))
    }

    /// Checks `tables`, and lays them over those that these providers have.
    pub(crate) fn add_model_tables(
        &mut self,
        tables: &ModelTables,
        origins: &Origins,
    ) -> Result<(), ConfigError> {
        ConfigError::all(tables.iter().filter_map(|(pattern, table)| {
            let (key, why) = self.check_table(pattern, table).err()?;
            Some(origins.error(&format!("models.{pattern}{key}"), why))
        }))?;
        for (pattern, table) in tables {
            let table = self.with_served_fallbacks(table);
            self.models.entry(pattern.clone()).or_default().overlay(table);
        }
        Ok(())
    }

    /// Drops the tables of providers that have been removed.
    pub(crate) fn drop_unused_model_tables(&mut self) {
        let used = self.models.iter().filter(|(pattern, _)| self.serves_pattern(pattern));
        self.models =
            used.map(|(pattern, it)| (pattern.clone(), self.with_served_fallbacks(it))).collect();
    }

    fn with_served_fallbacks(&self, table: &ModelSettings) -> ModelSettings {
        let in_full =
            |names: &Vec<String>| names.iter().filter_map(|it| self.full_name(it)).collect();
        ModelSettings { fallback: table.fallback.as_ref().map(in_full), ..table.clone() }
    }

    fn serves_pattern(&self, pattern: &str) -> bool {
        let is_configured = |(provider, model): (&str, &str)| {
            self.by_name.contains_key(provider) && !model.is_empty()
        };
        ["*", "demo/*", DEMO_MODEL].contains(&pattern)
            || pattern.split_once('/').is_some_and(is_configured)
    }

    /// An error is the key within the table, and the problem.
    fn check_table(
        &self,
        pattern: &str,
        table: &ModelSettings,
    ) -> Result<(), (&'static str, String)> {
        if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
            return Err(("", "* can only end a pattern, as in \"local/*\"".into()));
        }
        if pattern.trim() != pattern {
            return Err(("", "remove the spaces around the name".into()));
        }
        if !self.serves_pattern(pattern) {
            return Err(("", self.why_unserved(pattern)));
        }
        for name in table.fallback.iter().flatten() {
            if name.contains('*') {
                return Err((
                    ".fallback",
                    format!("`{name}` is a pattern; name each model in full"),
                ));
            }
            self.full_name(name).ok_or_else(|| (".fallback", self.why_unserved(name)))?;
        }
        if table.max_tokens.zip(table.context_window).is_some_and(|(reply, all)| reply >= all) {
            let why = "this leaves no room for a prompt; set it below context_window";
            return Err((".max_tokens", why.into()));
        }
        Ok(())
    }
}

fn number_up_to<'de, D: Deserializer<'de>, const MAX: u8>(
    deserializer: D,
) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer) {
        Ok(number) if (0.0..=MAX.into()).contains(&number) => Ok(Some(number)),
        _ => Err(D::Error::custom(format!("expected a number from 0 to {MAX}, without quotes"))),
    }
}

fn token_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer) {
        Ok(count @ 1..) => Ok(Some(count)),
        _ => Err(D::Error::custom(format!(
            "expected a whole number from 1 to {}, without quotes",
            u32::MAX
        ))),
    }
}

fn json_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<String, Value>, D::Error> {
    /// `None` for what JSON does not have.
    fn as_json(value: toml::Value) -> Option<Value> {
        match value {
            toml::Value::String(text) => Some(text.into()),
            toml::Value::Integer(number) => Some(number.into()),
            toml::Value::Float(number) => number.is_finite().then(|| number.into()),
            toml::Value::Boolean(flag) => Some(flag.into()),
            toml::Value::Datetime(time) => Some(time.to_string().into()),
            toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
            toml::Value::Table(table) => {
                table.into_iter().map(|(key, value)| Some((key, as_json(value)?))).collect()
            }
        }
    }
    match as_json(toml::Value::deserialize(deserializer)?) {
        Some(Value::Object(table)) => Ok(table),
        Some(_) => Err(D::Error::custom("expected a table, like { service_tier = \"flex\" }")),
        None => Err(D::Error::custom("a request cannot hold inf or nan; give a finite number")),
    }
}
