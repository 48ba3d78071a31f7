//! `/admin/usage`.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jangate_protocol::excerpt;
use jangate_store::usage::{Period, ReportQuery, ReportRow};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::api::me::dollars;
use crate::api::problem::Problem;
use crate::clock::{date, first_of_month, month, today};
use crate::offload::block_if_large;
use crate::quota::Quota;

const DEFAULT_ROWS: u64 = 10_000;
const MAX_ROWS: u64 = 1_000_000;
const USUAL_ROW_BYTES: usize = 200;
/// CSV has no other place to say that rows were left out.
const TRUNCATED_HEADER: &str = "jangate-truncated";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    days: Option<u64>,
    months: Option<usize>,
    by: Option<String>,
    subject: Option<String>,
    tenant: Option<String>,
    model: Option<String>,
    limit: Option<u64>,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
}

/// The first day of each month, from this one back.
fn months_back() -> impl Iterator<Item = u64> {
    std::iter::successors(Some(first_of_month(today())), |first| {
        first.checked_sub(1).map(first_of_month)
    })
}

impl Wanted {
    fn into_query(self) -> Result<ReportQuery, String> {
        let Self { days, months, by, subject, tenant, model, limit, .. } = self;
        let groups: Vec<_> =
            by.as_deref().unwrap_or("user,day").split(',').map(str::trim).collect();
        if let Some(unknown) =
            groups.iter().find(|it| !["user", "tenant", "model", "day", "month"].contains(it))
        {
            return Err(format!(
                "`by` lists user, tenant, model, day or month, and not `{}`",
                excerpt(unknown, 40)
            ));
        }
        let has = |group| groups.contains(&group);
        let first_day = match (days, months.or((days.is_none() && has("month")).then_some(1))) {
            (Some(_), Some(_)) => return Err("give only one of `days` and `months`".into()),
            (_, Some(months)) => months_back().take(months).last().unwrap_or(today() + 1),
            (days, None) => (today() + 1).saturating_sub(days.unwrap_or(1)),
        };
        let period = match (has("day"), has("month")) {
            (true, true) => return Err("`by` takes only one of day and month".into()),
            (true, false) => Period::Day,
            (false, true) => {
                let oldest = first_of_month(first_day.min(today()));
                Period::Months(months_back().take_while(|first| *first >= oldest).collect())
            }
            (false, false) => Period::Whole,
        };
        let limit = Some(limit.unwrap_or(DEFAULT_ROWS)).filter(|it| (1..=MAX_ROWS).contains(it));
        // One more, to tell whether any were left out.
        let max_rows = 1 + limit.ok_or_else(|| format!("`limit` is from 1 to {MAX_ROWS}"))?;
        let (by_user, by_tenant, by_model) = (has("user"), has("tenant"), has("model"));
        Ok(ReportQuery {
            first_day,
            period,
            by_tenant,
            by_user,
            by_model,
            subject,
            tenant,
            model,
            max_rows,
        })
    }
}

type Column = (&'static str, fn(&ReportRow) -> Value);

fn columns(query: &ReportQuery) -> Vec<Column> {
    let has_tenant = query.by_user || query.by_tenant;
    let all: [(bool, Column); 13] = [
        (query.period == Period::Day, ("day", |it| date(it.day).into())),
        (matches!(query.period, Period::Months(_)), ("month", |it| month(it.day).into())),
        (query.by_user, ("subject", |it| (*it.subject).into())),
        (has_tenant, ("tenant", |it| Some(&*it.tenant).filter(|it| !it.is_empty()).into())),
        (has_tenant, ("issuer", |it| (*it.issuer).into())),
        (query.by_model, ("model", |it| (*it.model).into())),
        (true, ("tokens", |it| it.used.tokens.into())),
        (query.counts_turns(), ("turns", |it| it.used.turns.into())),
        (!query.counts_turns(), ("turns", |_| Value::Null)),
        (true, ("inputTokens", |it| it.used.input.into())),
        (true, ("cachedTokens", |it| it.used.cached.into())),
        (true, ("outputTokens", |it| it.used.output.into())),
        (true, ("cost", |it| dollars(it.used.cost).into())),
    ];
    all.into_iter().filter_map(|(is_shown, column)| is_shown.then_some(column)).collect()
}

fn as_json(rows: &[ReportRow], columns: &[Column], is_truncated: bool) -> String {
    let object =
        |row| columns.iter().map(|(name, read)| ((*name).into(), read(row))).collect::<Map<_, _>>();
    let rows: Vec<_> = rows.iter().map(|row| Value::Object(object(row)).to_string()).collect();
    format!(r#"{{"usage":[{}],"truncated":{is_truncated}}}"#, rows.join(","))
}

fn as_csv(rows: &[ReportRow], columns: &[Column]) -> Vec<u8> {
    let cell = |value: Value| match value {
        // A spreadsheet would run such a name as a formula.
        Value::String(name)
            if name.starts_with(['\t', '\r', '\n'])
                || name.trim_start().starts_with(['=', '+', '-', '@']) =>
        {
            format!("'{name}")
        }
        Value::String(name) => name,
        // JSON would write a small cost with an exponent.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let write = || {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(columns.iter().map(|(name, _)| name)).ok()?;
        rows.iter()
            .try_for_each(|row| csv.write_record(columns.iter().map(|(_, read)| cell(read(row)))))
            .ok()?;
        csv.into_inner().ok()
    };
    write().expect("rows of one length can be written to memory")
}

pub(super) async fn list(
    State(quota): State<Arc<Quota>>,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Response, Problem> {
    let Query(wanted) = query?;
    let format = wanted.format;
    let query = wanted.into_query().map_err(|why| Problem::new(StatusCode::BAD_REQUEST, why))?;
    let (columns, limit) = (columns(&query), query.max_rows as usize - 1);
    let mut rows = quota.report(query).await.map_err(|error| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store is failing: {error}"))
    })?;
    let is_truncated = rows.len() > limit;
    rows.truncate(limit);
    Ok(block_if_large(rows.len() * USUAL_ROW_BYTES, || match format {
        Format::Json => {
            ([(CONTENT_TYPE, "application/json")], as_json(&rows, &columns, is_truncated))
                .into_response()
        }
        Format::Csv => {
            let truncated = [(TRUNCATED_HEADER, is_truncated.to_string())];
            ([(CONTENT_TYPE, "text/csv; charset=utf-8")], truncated, as_csv(&rows, &columns))
                .into_response()
        }
    }))
}
