//! Usage summed up for an operator.

use super::Used;
use crate::sql::bind;
use crate::{Result, Store};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Period {
    /// One sum for all the days.
    #[default]
    Whole,
    Day,
    /// The first day of each, newest first.
    Months(Vec<u64>),
}

#[derive(Debug, Clone, Default)]
pub struct ReportQuery {
    pub first_day: u64,
    pub period: Period,
    pub by_tenant: bool,
    /// A user's name includes their tenant's.
    pub by_user: bool,
    pub by_model: bool,
    pub subject: Option<String>,
    pub tenant: Option<String>,
    pub model: Option<String>,
    pub max_rows: u64,
}

impl ReportQuery {
    /// Turns belong to no model.
    pub fn counts_turns(&self) -> bool {
        !self.by_model && self.model.is_none()
    }
}

/// What the rows are not grouped by is empty, or 0.
#[derive(Debug, Clone, PartialEq)]
pub struct ReportRow {
    /// The first of its period.
    pub day: u64,
    pub issuer: String,
    pub tenant: String,
    pub subject: String,
    pub model: String,
    pub used: Used,
}

impl Store {
    /// The newest period first, and within one the highest cost first, and then the most tokens.
    pub async fn usage_report(&self, query: ReportQuery) -> Result<Vec<ReportRow>> {
        let rows = self.read(move |tx| {
            let ReportQuery { first_day, period, subject, tenant, model, max_rows, .. } = &query;
            let mut values = Vec::new();
            let mut wanted = format!("day >= {}", bind(&mut values, first_day));
            for (column, value) in [("subject", subject), ("tenant", tenant), ("model", model)] {
                if let Some(value) = value {
                    wanted += &format!(" AND {column} = {}", bind(&mut values, value));
                }
            }
            let day = match period {
                Period::Whole => "0".into(),
                Period::Day => "day".into(),
                Period::Months(firsts) => {
                    let cases = firsts.iter().map(|first| format!("WHEN day >= {first} THEN {first} "));
                    format!("CASE {}END", cases.collect::<String>())
                }
            };
            let column = |is_grouped, name| if is_grouped { name } else { "CAST('' AS TEXT)" };
            let by_tenant = query.by_tenant || query.by_user;
            let groups = format!(
                "CAST({day} AS BIGINT) AS first_day, {} AS of_issuer, {} AS of_tenant, {} AS of_subject, {} AS of_model",
                column(by_tenant, "issuer"),
                column(by_tenant, "tenant"),
                column(query.by_user, "subject"),
                column(query.by_model, "model"),
            );
            let of_models = |tokens| {
                format!("SELECT {groups}, {tokens} AS tokens, 0 AS turns, input, cached, output, cost FROM model_usage WHERE {wanted}")
            };
            // Only `usage` has what was used before there were models in the store.
            let parts = match query.counts_turns() {
                true => format!("{} UNION ALL SELECT {groups}, tokens, turns, 0, 0, 0, 0 FROM usage WHERE {wanted}", of_models("0")),
                false => of_models("input + cached + output"),
            };
            let sums = ["tokens", "turns", "input", "cached", "output", "cost"].map(|it| format!("CAST(sum({it}) AS BIGINT)"));
            let (keys, limit) = ("first_day, of_issuer, of_tenant, of_subject, of_model", bind(&mut values, max_rows));
            let sql = format!(
                "SELECT {keys}, {} FROM ({parts}) AS parts GROUP BY {keys}
                 HAVING sum(tokens) <> 0 OR sum(turns) <> 0 OR sum(cost) <> 0
                 ORDER BY first_day DESC, sum(cost) DESC, sum(tokens) DESC, of_subject, of_tenant, of_issuer, of_model LIMIT {limit}",
                sums.join(", ")
            );
            tx.query(&sql, &values)
        });
        let row = |(day, issuer, tenant, subject, model, used)| ReportRow {
            day,
            issuer,
            tenant,
            subject,
            model,
            used,
        };
        Ok(rows.await?.into_iter().map(row).collect())
    }
}
