//! `/admin/usage`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::problem::Problem;
use crate::clock::{date, today};
use crate::quota::Quota;

const MAX_ROWS: u64 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    days: Option<u64>,
    subject: Option<String>,
}

pub(super) async fn list(
    State(quota): State<Arc<Quota>>,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Wanted { days, subject } = query?.0;
    let first_day = (today() + 1).saturating_sub(days.unwrap_or(1));
    let rows = quota.usage_since(first_day, subject, MAX_ROWS).await.map_err(|error| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store is failing: {error}"))
    })?;
    let rows = rows.into_iter().map(|(owner, used)| {
        json!({
            "day": date(used.day),
            "issuer": owner.issuer,
            "tenant": owner.tenant,
            "subject": owner.subject,
            "tokens": used.tokens,
            "turns": used.turns,
        })
    });
    Ok(Json(json!({"usage": rows.collect::<Value>()})))
}
