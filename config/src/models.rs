//! Which provider serves a model name.

use std::fmt;

use crate::JanConfig;

/// The embedded runtime's offline model.
pub const DEMO_MODEL: &str = "demo/echo";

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

impl JanConfig {
    /// `provider/model` picks that provider outright. Any other name, with a slash in it or not,
    /// goes to the first provider that lists it.
    pub fn choose<'a>(&'a self, name: &'a str) -> Option<ModelChoice<'a>> {
        if let Some((provider, model)) = name.split_once('/')
            && self.providers.contains_key(provider)
        {
            return (!model.is_empty()).then_some(ModelChoice { provider, model });
        }
        self.providers
            .iter()
            .find(|(_, provider)| provider.models.iter().any(|listed| listed == name))
            .map(|(provider, _)| ModelChoice { provider, model: name })
    }

    /// `default_model`, else the first model of the first provider by name.
    pub fn default_model(&self) -> Option<&str> {
        let first_listed = || self.providers.values().find_map(|provider| provider.models.first());
        let chosen = self.default_model.as_ref().filter(|model| !model.trim().is_empty());
        chosen.or_else(first_listed).map(|model| model.trim())
    }
}
