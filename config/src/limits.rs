//! `[limits]`, and the tables that vary it: `[tenant_limits]` and `[plans.NAME]`.

use std::time::Duration;

use serde::Deserialize;

use crate::settings::MIB;
use crate::values::{duration, optional_duration, size};
use crate::{Config, Dollars};

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// The most leases that one user holds at once. 0 is no limit.
    pub leases_per_user: usize,
    /// The most runs that one user has queued, running or waiting. 0 is no limit.
    pub open_runs: u64,
    /// The most that is stored of one user's runs. Their oldest ended runs make room, an hour after
    /// their end at the soonest.
    #[serde(deserialize_with = "size")]
    pub run_storage: usize,
    /// The most that one user's folder holds, in each storage. Over it, they can still read and delete.
    #[serde(deserialize_with = "size")]
    pub disk: usize,
    /// The largest file that is uploaded, attached or shared.
    #[serde(deserialize_with = "size")]
    pub max_file: usize,
    /// The most schedules that one user has, paused or not. 0 is no limit.
    pub schedules: u64,
    /// The most live sessions in all of a user's leases. 0 is no limit.
    pub sessions_per_user: usize,
    /// A user's frames and HTTP requests. Each 64 KiB of a frame counts as one more. Answers to
    /// pending calls and interrupts are free. 0 is no limit.
    pub frames_per_minute: u32,
    /// The turns that a user starts. 0 is no limit.
    pub turns_per_minute: u32,
    /// A user's prompt and completion tokens in a day, in UTC. 0 is no limit.
    pub tokens_per_day: u64,
    /// The dollars that a user may spend on models in a day, in UTC. 0 is no limit.
    pub cost_per_day: Dollars,
    /// The dollars that a user may spend in a calendar month, in UTC. 0 is no limit.
    pub cost_per_month: Dollars,
    /// The most requests to the model in one turn. 0 is no limit.
    pub max_steps: u32,
    /// Ends a lease that has had no turn and no request for this long. 0 is no limit.
    #[serde(deserialize_with = "optional_duration")]
    pub idle_timeout: Option<Duration>,
    /// Interrupts a turn that runs for longer. 0 is no limit.
    #[serde(deserialize_with = "optional_duration")]
    pub turn_timeout: Option<Duration>,
    /// Fails a tool call that the client leaves unanswered for longer. 0 leaves it to
    /// `answer_timeout`.
    #[serde(deserialize_with = "optional_duration")]
    pub tool_timeout: Option<Duration>,
    /// Interrupts a turn whose client leaves a permission prompt, or a call that has no
    /// `tool_timeout`, unanswered for longer.
    #[serde(deserialize_with = "duration")]
    pub answer_timeout: Duration,
    /// Ends a lease whose client or child takes none of its waiting data for this long, or whose
    /// child does not answer `turn/start`.
    #[serde(deserialize_with = "duration")]
    pub stall_timeout: Duration,
    /// The largest message from a client.
    #[serde(deserialize_with = "size")]
    pub max_frame: usize,
    /// The largest post from a chat frontend, which carries the whole conversation.
    #[serde(deserialize_with = "size")]
    pub max_history: usize,
    /// The largest line from a child. `messages_updated` carries the whole history.
    #[serde(deserialize_with = "size")]
    pub max_runtime_frame: usize,
    /// The largest request from a child to a model.
    #[serde(deserialize_with = "size")]
    pub max_model_request: usize,
    /// What one lease queues in each direction before the gateway stops reading.
    #[serde(deserialize_with = "size")]
    pub lease_buffer: usize,
    /// What all leases, runs and chats hold. Once queues fill three quarters of it, each queue is limited to 64 KiB.
    /// Frames kept for replay are dropped first for the users who keep the most. A lease may hold
    /// one more frame in each direction, and one request to a model.
    #[serde(deserialize_with = "size")]
    pub total_buffer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            leases_per_user: 16,
            open_runs: 1000,
            run_storage: 1024 * MIB,
            disk: 10 * 1024 * MIB,
            max_file: 100 * MIB,
            schedules: 100,
            sessions_per_user: 256,
            frames_per_minute: 6000,
            turns_per_minute: 120,
            tokens_per_day: 0,
            cost_per_day: Dollars::default(),
            cost_per_month: Dollars::default(),
            max_steps: 500,
            idle_timeout: Some(Duration::from_secs(30 * 60)),
            turn_timeout: None,
            tool_timeout: None,
            answer_timeout: Duration::from_secs(15 * 60),
            stall_timeout: Duration::from_secs(30),
            max_frame: 16 * MIB,
            max_history: 64 * MIB,
            max_runtime_frame: 64 * MIB,
            max_model_request: 64 * MIB,
            lease_buffer: 16 * MIB,
            total_buffer: 1024 * MIB,
        }
    }
}

impl Limits {
    pub fn budget(&self) -> Budget {
        let Self { tokens_per_day, cost_per_day, cost_per_month, .. } = *self;
        Budget { tokens_per_day, cost_per_day, cost_per_month }
    }
}

/// What a user or a tenant may spend on models.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Budget {
    /// The model tokens of all of a tenant's users in a day, in UTC. 0 is no limit.
    pub tokens_per_day: u64,
    /// The dollars that they may spend in a day. 0 is no limit.
    pub cost_per_day: Dollars,
    /// The dollars that they may spend in a calendar month. 0 is no limit.
    pub cost_per_month: Dollars,
}

impl Budget {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub fn counts_money(&self) -> bool {
        Self { tokens_per_day: 0, ..*self }.is_set()
    }
}

/// Declares `Plan` and its effect from one list of keys, so that they cannot disagree.
macro_rules! plan_keys {
    ($($(#[$attribute:meta])* $key:ident: $value:ty,)*) => {
        #[derive(Debug, Clone, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields, expecting = "a table")]
        pub struct Plan {
            /// Tokens with this scope are on the plan. Of several plans, each key's most generous value applies.
            pub scope: String,
            $(
                /// In place of this key of `[limits]`.
                $(#[$attribute])*
                $key: Option<$value>,
            )*
        }

        impl Limits {
            fn under<'a>(&self, plans: impl Iterator<Item = &'a Plan> + Clone) -> Self {
                Self {
                    $($key: most_generous(plans.clone().filter_map(|it| it.$key)).unwrap_or(self.$key),)*
                    ..*self
                }
            }

            /// A key that plans can set, and whose value here is more generous than in `other`.
            pub fn higher_than(&self, other: &Self) -> Option<&'static str> {
                $(if most_generous([self.$key, other.$key].into_iter()) != Some(other.$key) {
                    return Some(stringify!($key));
                })*
                None
            }
        }
    };
}

plan_keys! {
    leases_per_user: usize,
    open_runs: u64,
    #[serde(default, deserialize_with = "stated_size")]
    run_storage: usize,
    schedules: u64,
    sessions_per_user: usize,
    frames_per_minute: u32,
    turns_per_minute: u32,
    tokens_per_day: u64,
    cost_per_day: Dollars,
    cost_per_month: Dollars,
}

/// 0 is no limit, and so the most generous of all.
fn most_generous<T: Ord + Default + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    values.max_by_key(|value| (*value == T::default(), *value))
}

fn stated_size<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<usize>, D::Error> {
    size(value).map(Some)
}

impl Config {
    /// The limits of a token with these scopes.
    pub fn limits_for(&self, scopes: &[String]) -> Limits {
        self.limits.under(self.plans.values().filter(|plan| scopes.contains(&plan.scope)))
    }

    /// Whether anybody has a budget in money.
    pub(crate) fn counts_money(&self) -> bool {
        let of_plans =
            self.plans.values().map(|plan| self.limits.under([plan].into_iter()).budget());
        of_plans.chain([self.limits.budget(), self.tenant_limits]).any(|it| it.counts_money())
    }
}
