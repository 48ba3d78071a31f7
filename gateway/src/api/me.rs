//! `/v1/me`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jangate_protocol::gateway::Owner;
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::SignedIn;
use super::problem::{PROBLEM_JSON, Problem};
use crate::access::require_scope;
use crate::clock::{SECONDS_A_DAY, date, today};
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
    limits: UserLimits,
    usage: UserUsage,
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
    subagents: bool,
    client_tools: bool,
    /// Whether sessions, runs and chats take `settings`.
    client_settings: bool,
    fixed_system_prompt: bool,
    /// Whether saved threads can be resumed.
    threads: bool,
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
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserUsage {
    /// Today's date in UTC, which `tokens` and `turns` are for.
    day: String,
    tokens: u64,
    turns: u64,
    /// Seconds since the Unix epoch.
    resets_at: u64,
    leases: usize,
    sessions: usize,
}

impl From<&PooledProfile> for ProfileInfo {
    fn from(pooled: &PooledProfile) -> Self {
        let profile = pooled.profile();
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
            subagents: profile.subagents,
            client_tools: profile.client_tools,
            client_settings: profile.client_settings && pooled.capabilities().settings,
            fixed_system_prompt: profile.system_prompt.is_some(),
            threads: pooled.capabilities().threads,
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
    let (limits, used) = (&config.limits, account.usage(today()));
    let profiles = config.profiles.keys().filter_map(|name| pool.profile(name));
    let profiles =
        profiles.filter(|it| require_scope(&caller, it.profile().scope.as_deref()).is_ok());
    Json(Me {
        profiles: profiles.map(|pooled| ProfileInfo::from(&*pooled)).collect(),
        limits: UserLimits {
            leases: limits.leases_per_user,
            sessions: limits.sessions_per_user,
            frames_per_minute: limits.frames_per_minute,
            turns_per_minute: limits.turns_per_minute,
            tokens_per_day: limits.tokens_per_day,
        },
        usage: UserUsage {
            day: date(used.day),
            tokens: used.tokens,
            turns: used.turns,
            resets_at: (used.day + 1) * SECONDS_A_DAY,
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
