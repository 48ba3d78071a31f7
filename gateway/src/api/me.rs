//! `/v1/me`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jangate_config::{Budget, Dollars};
use jangate_protocol::gateway::Owner;
use jangate_store::usage::Totals;
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::SignedIn;
use super::problem::{PROBLEM_JSON, Problem};
use crate::access::require_scope;
use crate::clock::{SECONDS_A_DAY, date, first_of_month, month, today};
use crate::current_config::CurrentConfig;
use crate::pool::{Pool, PooledProfile};
use crate::quota::Quota;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Me {
    issuer: String,
    tenant: Option<String>,
    subject: String,
    scopes: Vec<String>,
    token_id: Option<String>,
    /// The back end that acts as this user. Absent if they signed in themselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<Actor>,
    /// Seconds since the Unix epoch.
    expires_at: u64,
    /// Those that this token may use.
    profiles: Vec<ProfileInfo>,
    /// The plans that this token's scopes put it on.
    plans: Vec<String>,
    limits: UserLimits,
    usage: UserUsage,
    /// What all users of the caller's tenant share. Absent if no such budget applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant_budget: Option<TenantBudget>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Actor {
    issuer: String,
    tenant: Option<String>,
    subject: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ProfileInfo {
    name: String,
    /// The default, unless the runtime chooses.
    model: Option<String>,
    /// The allowed models whose names are known.
    models: Vec<String>,
    /// More that are allowed, each ending in `*`.
    model_patterns: Vec<String>,
    builtins: bool,
    /// Whether it has the routes for files, and takes attachments of any type.
    files: bool,
    subagents: bool,
    client_tools: bool,
    /// Whether sessions, runs and chats take `settings`.
    client_settings: bool,
    fixed_system_prompt: bool,
    /// Whether saved threads can be resumed.
    threads: bool,
    /// Whether its runtime can be steered during a turn.
    steer: bool,
    /// Whether its runtime can replace an answer, as editing and regenerating do.
    edit_history: bool,
    /// Whether its runtime takes a system prompt.
    system_prompt: bool,
    toolsets: Vec<String>,
}

/// 0 is no limit.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserLimits {
    leases: usize,
    sessions: usize,
    frames_per_minute: u32,
    turns_per_minute: u32,
    tokens_per_day: u64,
    /// In dollars.
    cost_per_day: f64,
    /// In dollars.
    cost_per_month: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TenantBudget {
    limits: TenantLimits,
    usage: TenantUsage,
}

/// 0 is no limit.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TenantLimits {
    tokens_per_day: u64,
    cost_per_day: f64,
    cost_per_month: f64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TenantUsage {
    /// Today's.
    tokens: u64,
    /// Today's, in dollars.
    cost: f64,
    month_cost: f64,
}

impl TenantBudget {
    fn new(budget: Budget, Totals { today, month_cost }: Totals) -> Self {
        Self {
            limits: TenantLimits {
                tokens_per_day: budget.tokens_per_day,
                cost_per_day: budget.cost_per_day.into(),
                cost_per_month: budget.cost_per_month.into(),
            },
            usage: TenantUsage {
                tokens: count(today.tokens),
                cost: dollars(today.cost),
                month_cost: dollars(month_cost),
            },
        }
    }
}

fn count(stored: i64) -> u64 {
    stored.max(0) as u64
}

pub(super) fn dollars(billionths: i64) -> f64 {
    Dollars(count(billionths)).into()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserUsage {
    /// Today's date in UTC, which the tokens, `turns` and `cost` are for.
    day: String,
    tokens: u64,
    /// The part of `tokens` that was sent to models, and not read from their caches.
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    turns: u64,
    /// In dollars.
    cost: f64,
    /// Seconds since the Unix epoch.
    resets_at: u64,
    /// This month in UTC, as in `2026-01`.
    month: String,
    /// In dollars.
    month_cost: f64,
    /// Seconds since the Unix epoch.
    month_resets_at: u64,
    leases: usize,
    sessions: usize,
}

impl From<&PooledProfile> for ProfileInfo {
    fn from(pooled: &PooledProfile) -> Self {
        let (profile, can) = (pooled.profile(), pooled.capabilities());
        // Jan has no threads, and does not announce the rest that it can do.
        let is_jan = !can.threads;
        Self {
            name: profile.name.clone(),
            model: profile.model.clone(),
            models: profile.named_models(),
            model_patterns: profile
                .allowed_models()
                .filter(|it| it.ends_with('*'))
                .map(Into::into)
                .collect(),
            builtins: profile.builtins,
            files: profile.files,
            subagents: profile.subagents,
            client_tools: profile.client_tools,
            client_settings: profile.client_settings && can.settings,
            fixed_system_prompt: profile.system_prompt.is_some(),
            threads: can.threads,
            steer: can.steer || is_jan,
            edit_history: can.edit_history,
            system_prompt: can.system_prompt || is_jan,
            toolsets: profile.toolsets.clone(),
        }
    }
}

/// The caller's identity, profiles, models, limits and usage.
#[utoipa::path(get, path = "/v1/me", tag = "users", security(("token" = [])), responses(
    (status = 200, description = "The caller", body = Me),
    (status = "default", description = "401 or 429", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn me(
    State(config): State<CurrentConfig>,
    State(pool): State<Arc<Pool>>,
    State(quota): State<Arc<Quota>>,
    SignedIn(caller): SignedIn,
) -> Json<Me> {
    let (config, account) = (config.get(), quota.account(&caller.owner));
    let leases = quota.leases_of(&caller.owner).await.len();
    let (limits, budgets) =
        (config.limits_for(&caller.scopes), quota.budgets(&caller.owner, &caller.scopes));
    quota.refresh_to_show(&account, &budgets).await;
    let day = today();
    let (Totals { today: used, month_cost }, of_tenant) = account.spending.totals(day);
    let plans = config.plans.iter().filter(|(_, plan)| caller.has_scope(&plan.scope));
    let profiles = config.profiles.keys().filter_map(|name| pool.profile(name));
    let profiles =
        profiles.filter(|it| require_scope(&caller, it.profile().scope.as_deref()).is_ok());
    Json(Me {
        profiles: profiles.map(|pooled| ProfileInfo::from(&*pooled)).collect(),
        plans: plans.map(|(name, _)| name.clone()).collect(),
        tenant_budget: of_tenant
            .filter(|_| budgets.tenant.is_set())
            .map(|it| TenantBudget::new(budgets.tenant, it)),
        limits: UserLimits {
            leases: limits.leases_per_user,
            sessions: limits.sessions_per_user,
            frames_per_minute: limits.frames_per_minute,
            turns_per_minute: limits.turns_per_minute,
            tokens_per_day: limits.tokens_per_day,
            cost_per_day: limits.cost_per_day.into(),
            cost_per_month: limits.cost_per_month.into(),
        },
        usage: UserUsage {
            day: date(day),
            tokens: count(used.tokens),
            input_tokens: count(used.input),
            cached_tokens: count(used.cached),
            output_tokens: count(used.output),
            turns: count(used.turns),
            cost: dollars(used.cost),
            resets_at: (day + 1) * SECONDS_A_DAY,
            month: month(day),
            month_cost: dollars(month_cost),
            month_resets_at: first_of_month(first_of_month(day) + 31) * SECONDS_A_DAY,
            leases,
            sessions: account.sessions(),
        },
        actor: caller.acted_by().cloned().map(|Owner { issuer, tenant, subject }| Actor {
            issuer,
            tenant,
            subject,
        }),
        issuer: caller.owner.issuer,
        tenant: caller.owner.tenant,
        subject: caller.owner.subject,
        scopes: caller.scopes,
        token_id: caller.token_id,
        expires_at: caller.expires_at,
    })
}
