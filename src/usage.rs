//! `jangate admin usage`: its flags, and its table.

use serde_json::Value;

use crate::output::{rows, table};

#[derive(clap::Args)]
pub(crate) struct UsageFlags {
    /// How many days, ending with today [default: 1]
    #[arg(long)]
    days: Option<u32>,
    /// How many calendar months, ending with this one
    #[arg(long, conflicts_with = "days")]
    months: Option<u32>,
    /// What each row is for
    #[arg(long, value_delimiter = ',', default_value = "user,day", value_parser = ["user", "tenant", "model", "day", "month"])]
    by: Vec<String>,
    #[arg(long)]
    subject: Option<String>,
    #[arg(long)]
    tenant: Option<String>,
    /// As provider/model
    #[arg(long)]
    model: Option<String>,
    /// The most rows [default: 10000]
    #[arg(long)]
    limit: Option<u32>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    pub(crate) csv: bool,
}

impl UsageFlags {
    pub(crate) fn query(&self) -> impl Iterator<Item = (&'static str, String)> {
        let number = |number: Option<u32>| number.map(|it| it.to_string());
        let pairs = [
            ("days", number(self.days)),
            ("months", number(self.months)),
            ("by", Some(self.by.join(","))),
            ("subject", self.subject.clone()),
            ("tenant", self.tenant.clone()),
            ("model", self.model.clone()),
            ("limit", number(self.limit)),
            ("format", self.csv.then(|| "csv".into())),
        ];
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    pub(crate) fn table(&self, report: &Value) -> String {
        let has = |group: &str| self.by.iter().any(|it| it == group);
        let has_tenant = has("user") || has("tenant");
        let groups = [
            ("day", has("day")),
            ("month", has("month")),
            ("subject", has("user")),
            ("tenant", has_tenant),
            ("issuer", has_tenant),
            ("model", has("model")),
        ];
        let groups = groups.into_iter().filter_map(|(name, is_shown)| is_shown.then_some(name));
        let columns: Vec<_> = groups
            .chain(["tokens", "turns", "inputTokens", "cachedTokens", "outputTokens", "cost"])
            .collect();
        let with_plain_cost = |row: &Value| {
            let mut row = row.as_object().cloned().unwrap_or_default();
            row.insert(
                "cost".into(),
                row.get("cost").and_then(Value::as_f64).map(crate::output::dollars).into(),
            );
            Value::Object(row)
        };
        table(rows(&report["usage"]).map(with_plain_cost).collect::<Vec<_>>().iter(), &columns)
    }
}

pub(crate) fn note_truncation(is_truncated: bool) {
    if is_truncated {
        eprintln!("more rows were left out; raise --limit, or ask for less");
    }
}
