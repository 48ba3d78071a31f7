//! Prometheus metrics. Each label's values are names from the config or fixed words, so series are bounded.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jangate_config::Profile;
use jangate_protocol::event::{CancelReason, Usage};
use jangate_protocol::jsonrpc::{BUSY, RpcError};
use jangate_protocol::rpc::StopReason;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::model_metrics::ModelMetrics;
use super::run_metrics::RunMetrics;
use crate::clock::since_epoch;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(super) type Labels = Vec<(&'static str, String)>;
pub(super) type Counters = Family<Labels, Counter>;
pub(super) type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    child_wait: Histograms,
    first_token: Histograms,
    turn_duration: Histograms,
    turns: Counters,
    tokens: Counters,
    tool_calls: Counters,
    cancellations: Counters,
    refusals: Counters,
    webhook_attempts: Counters,
    webhooks_given_up: Counter,
    schedule_events: Counters,
    reloads: Counters,
    last_reload_successful: Gauge,
    config_loaded_at: Gauge,
    keys_awaiting_restart: Gauge,
    pub(super) runs: RunMetrics,
    pub(crate) models: ModelMetrics,
}

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    // The encoder writes values as they are.
    let escape =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.into_iter().map(|(name, value)| (name, escape(value))).collect()
}

impl Metrics {
    fn new() -> Self {
        Self {
            child_wait: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 2.0, 15))
            }),
            first_token: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 2.0, 14))
            }),
            turn_duration: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.1, 2.0, 15))
            }),
            turns: Family::default(),
            tokens: Family::default(),
            tool_calls: Family::default(),
            cancellations: Family::default(),
            refusals: Family::default(),
            webhook_attempts: Family::default(),
            webhooks_given_up: Counter::default(),
            schedule_events: Family::default(),
            reloads: Family::default(),
            last_reload_successful: Gauge::default(),
            config_loaded_at: Gauge::default(),
            keys_awaiting_restart: Gauge::default(),
            runs: RunMetrics::new(),
            models: ModelMetrics::default(),
        }
    }

    /// Notes that a config with these profiles is now in force, at the start or after a reload.
    ///
    /// It also starts at 0 the series that alerts watch, since `rate` cannot see a series' first step.
    pub(crate) fn config_loaded<'a>(&self, profiles: impl Iterator<Item = &'a Arc<Profile>>) {
        self.last_reload_successful.set(1);
        self.config_loaded_at.set(since_epoch().as_secs() as i64);
        for outcome in ["ok", "failed"] {
            drop(self.reloads.get_or_create(&labels([("outcome", outcome)])));
        }
        drop(self.refusals.get_or_create(&labels([("kind", "no_capacity")])));
        for profile in profiles {
            self.models.add_profile(profile);
            let profile = &profile.name;
            self.runs.add_profile(profile);
            for outcome in [StopReason::Completed, StopReason::Interrupted, StopReason::Error] {
                drop(
                    self.turns.get_or_create(&labels([
                        ("profile", profile),
                        ("outcome", outcome.as_str()),
                    ])),
                );
            }
        }
    }

    pub(crate) fn reloaded(&self, keys_awaiting_restart: usize) {
        self.reloads.get_or_create(&labels([("outcome", "ok")])).inc();
        self.keys_awaiting_restart.set(keys_awaiting_restart as i64);
    }

    pub(crate) fn reload_failed(&self) {
        self.reloads.get_or_create(&labels([("outcome", "failed")])).inc();
        self.last_reload_successful.set(0);
    }

    pub(crate) fn webhook_attempted(&self, outcome: &'static str) {
        self.webhook_attempts.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub(crate) fn webhooks_given_up(&self, count: u64) {
        self.webhooks_given_up.inc_by(count);
    }

    pub(crate) fn schedule_event(&self, event: &'static str) {
        self.schedule_events.get_or_create(&labels([("event", event)])).inc();
    }

    pub(super) fn child_leased(&self, profile: &str, waited: Duration) {
        self.child_wait
            .get_or_create(&labels([("profile", profile)]))
            .observe(waited.as_secs_f64());
    }

    pub(super) fn first_token(&self, profile: &str, after: Duration) {
        self.first_token
            .get_or_create(&labels([("profile", profile)]))
            .observe(after.as_secs_f64());
    }

    pub(super) fn turn_ended(&self, profile: &str, outcome: StopReason, after: Duration) {
        self.turns
            .get_or_create(&labels([("profile", profile), ("outcome", outcome.as_str())]))
            .inc();
        self.turn_duration
            .get_or_create(&labels([("profile", profile)]))
            .observe(after.as_secs_f64());
    }

    pub(super) fn tokens_used(&self, profile: &str, usage: &Usage) {
        for (kind, count) in [("input", usage.prompt_tokens), ("output", usage.completion_tokens)] {
            self.tokens
                .get_or_create(&labels([("profile", profile), ("kind", kind)]))
                .inc_by(count.unwrap_or(0));
        }
    }

    pub(super) fn tool_call_ended(&self, answerer: &'static str, outcome: &'static str) {
        self.tool_calls
            .get_or_create(&labels([("answerer", answerer), ("outcome", outcome)]))
            .inc();
    }

    pub(super) fn tool_call_cancelled(&self, reason: CancelReason) {
        self.cancellations.get_or_create(&labels([("reason", reason.as_str())])).inc();
    }

    pub(super) fn refused(&self, kind: &str) {
        self.refusals.get_or_create(&labels([("kind", kind)])).inc();
    }

    /// Only for the gateway's own errors, whose kinds are fixed.
    pub(super) fn frame_refused(&self, error: &RpcError) {
        self.refused(if error.code == BUSY { "busy" } else { error.kind().unwrap_or("invalid") });
    }

    /// The counters, with gauges read from the gateway as it stands, in the OpenMetrics text format.
    pub(crate) fn render(&self, add_gauges: impl FnOnce(&mut Gauges)) -> String {
        let mut registry = Registry::with_prefix("jangate");
        registry.register("child_wait_seconds", "Time to get a child", self.child_wait.clone());
        registry.register(
            "time_to_first_token_seconds",
            "Time from a turn's start to its first output",
            self.first_token.clone(),
        );
        registry.register(
            "turn_duration_seconds",
            "Time from a turn's start to its end",
            self.turn_duration.clone(),
        );
        registry.register("turns", "Turns that have ended", self.turns.clone());
        registry.register("tokens", "Tokens that providers reported", self.tokens.clone());
        registry.register("tool_calls", "Tool calls that have ended", self.tool_calls.clone());
        registry.register(
            "tool_cancellations",
            "Tool requests withdrawn",
            self.cancellations.clone(),
        );
        registry.register(
            "refusals",
            "Connections, requests and frames refused",
            self.refusals.clone(),
        );
        registry.register("webhook_attempts", "Posts of webhooks", self.webhook_attempts.clone());
        registry.register(
            "webhooks_given_up",
            "Webhooks that were never delivered",
            self.webhooks_given_up.clone(),
        );
        registry.register(
            "schedule_events",
            "Firings, skipped firings and stopped schedules",
            self.schedule_events.clone(),
        );
        registry.register("config_reloads", "Reloads of the config", self.reloads.clone());
        for (name, help, gauge) in [
            (
                "config_last_reload_successful",
                "0 if the last reload failed",
                &self.last_reload_successful,
            ),
            ("config_loaded_timestamp_seconds", "When the config was read", &self.config_loaded_at),
            (
                "config_keys_awaiting_restart",
                "Changed keys not in force",
                &self.keys_awaiting_restart,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        self.runs.register(&mut registry);
        self.models.register(&mut registry);

        add_gauges(&mut Gauges(&mut registry));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }
}

/// Present values, which their owners report at each scrape so that they cannot drift.
pub(crate) struct Gauges<'a>(&'a mut Registry);

impl Gauges<'_> {
    pub(crate) fn add(&mut self, name: &str, help: &str, value: usize) {
        self.0.register(name, help, ConstGauge::new(value as i64));
    }

    /// For a count that only grows.
    pub(crate) fn add_total(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub(crate) fn add_by<'a>(
        &mut self,
        label: &'static str,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'a str, usize)>,
    ) {
        let gauges = Family::<Labels, Gauge>::default();
        for (key, value) in values {
            gauges.get_or_create(&labels([(label, key)])).set(value as i64);
        }
        self.0.register(name, help, gauges);
    }
}
