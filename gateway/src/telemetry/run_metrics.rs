//! The counters of runs.

use std::time::Duration;

use jangate_protocol::runs::RunStatus;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::metrics::{Counters, Histograms, labels};

pub(super) struct RunMetrics {
    ended: Counters,
    time_queued: Histograms,
    parks: Counters,
    recoveries: Counters,
}

impl RunMetrics {
    pub(super) fn new() -> Self {
        Self {
            ended: Family::default(),
            time_queued: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 3.0, 14))
            }),
            parks: Family::default(),
            recoveries: Family::default(),
        }
    }

    /// Starts a profile's series at 0, since `rate` cannot see a series' first step.
    pub(super) fn add_profile(&self, profile: &str) {
        for status in RunStatus::ALL.into_iter().filter(|status| status.has_ended()) {
            let labels = labels([("profile", profile), ("status", status.as_str())]);
            drop(self.ended.get_or_create(&labels));
        }
        let labels = labels([("profile", profile)]);
        drop(self.time_queued.get_or_create(&labels));
        drop(self.parks.get_or_create(&labels));
        drop(self.recoveries.get_or_create(&labels));
    }

    pub(super) fn ended(&self, profile: &str, status: RunStatus) {
        self.ended
            .get_or_create(&labels([("profile", profile), ("status", status.as_str())]))
            .inc();
    }

    pub(super) fn left_queue(&self, profile: &str, waited: Duration) {
        let labels = labels([("profile", profile)]);
        self.time_queued.get_or_create(&labels).observe(waited.as_secs_f64());
    }

    pub(super) fn parked(&self, profile: &str) {
        self.parks.get_or_create(&labels([("profile", profile)])).inc();
    }

    pub(super) fn recovered(&self, profile: &str) {
        self.recoveries.get_or_create(&labels([("profile", profile)])).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("runs_ended", "Runs that have ended", self.ended.clone());
        registry.register(
            "run_queue_seconds",
            "Time from a queued run's admission to its start",
            self.time_queued.clone(),
        );
        registry.register("run_parks", "Waiting runs that gave up their child", self.parks.clone());
        registry.register(
            "run_recoveries",
            "Runs taken up again after the loss of their child or gateway",
            self.recoveries.clone(),
        );
    }
}
