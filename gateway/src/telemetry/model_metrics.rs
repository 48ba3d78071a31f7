//! The metrics of requests to models: what they cost, and how they end.

use std::sync::atomic::AtomicU64;

use jangate_config::{ModelChoice, Profile};
use jangate_store::usage::Used;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::metrics::{Counters, Labels, labels};

/// Stands for a name that the config does not have, since a client or a child may have made it up.
const OTHER: &str = "other";

pub(crate) struct ModelLabels(Labels);

impl ModelLabels {
    pub(crate) fn new(profile: &Profile, ModelChoice { provider, model }: ModelChoice) -> Self {
        let configured = profile.providers.by_name.get(provider);
        let is_named =
            profile.allowed_models().any(|it| it.split_once('/') == Some((provider, model)))
                || configured.is_some_and(|it| it.models.iter().any(|it| it == model));
        let provider = if is_named || configured.is_some() { provider } else { OTHER };
        let model = if is_named { model } else { OTHER };
        Self(labels([("profile", &profile.name), ("provider", provider), ("model", model)]))
    }
}

#[derive(Default)]
pub(crate) struct ModelMetrics {
    cost: Family<Labels, Counter<f64, AtomicU64>>,
    tokens: Counters,
    requests: Counters,
}

impl ModelMetrics {
    pub(super) fn add_profile(&self, profile: &Profile) {
        for (provider, model) in profile.named_models().iter().filter_map(|it| it.split_once('/')) {
            self.charged(
                &ModelLabels::new(profile, ModelChoice { provider, model }),
                Used::default(),
            );
        }
    }

    pub(crate) fn charged(&self, ModelLabels(of_model): &ModelLabels, used: Used) {
        self.cost.get_or_create(of_model).inc_by(used.cost as f64 / 1e9);
        let mut of_kind = [&of_model[..], &labels([("kind", "")])].concat();
        for (kind, count) in
            [("input", used.input), ("cached", used.cached), ("output", used.output)]
        {
            kind.clone_into(&mut of_kind[of_model.len()].1);
            self.tokens.get_or_create(&of_kind).inc_by(count as u64);
        }
    }

    pub(crate) fn request_ended(&self, provider: &str, outcome: &'static str) {
        self.requests.get_or_create(&labels([("provider", provider), ("outcome", outcome)])).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("cost_dollars", "What requests to models have cost", self.cost.clone());
        registry.register("model_tokens", "Model tokens that were charged", self.tokens.clone());
        registry.register(
            "model_requests",
            "Requests to the broker that have ended",
            self.requests.clone(),
        );
    }
}
