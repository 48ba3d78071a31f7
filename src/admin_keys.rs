//! `jangate admin keys`: its arguments, and what it sends and prints.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::output::{cell, note, rows, table, time};

#[derive(Subcommand)]
pub(crate) enum KeysCommand {
    /// Make a key and print it. It is not shown again
    Create(NewKey),
    /// List the keys that are not revoked, newest first
    List(KeyPage),
    /// End a key for good, with its connections, runs and schedules
    Revoke { key_id: String },
}

#[derive(clap::Args)]
pub(crate) struct NewKey {
    /// The user that the key speaks for
    #[arg(long)]
    subject: String,
    /// What the key is for
    #[arg(long)]
    name: String,
    /// A scope to grant; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// How long the key is valid [default: until it is revoked]
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// The issuer, where the subject alone could be more than one user
    #[arg(long)]
    issuer: Option<String>,
    /// The tenant, likewise
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct KeyPage {
    /// Only this user's
    #[arg(long)]
    subject: Option<String>,
    /// How many, from 1 to 200 [default: 50]
    #[arg(long)]
    limit: Option<usize>,
    /// Go on after an earlier page
    #[arg(long)]
    cursor: Option<String>,
}

impl NewKey {
    pub(crate) fn body(&self) -> anyhow::Result<String> {
        let Self { subject, name, scopes, ttl, issuer, tenant } = self;
        ensure!(ttl.is_none_or(|ttl| ttl.as_secs() > 0), "--ttl must be at least 1s");
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        // Rounded up, so that the key lasts at least as long as was asked.
        let expires_at = ttl.map(|ttl| now.saturating_add(ttl).as_secs().saturating_add(1));
        let body = json!({
            "subject": subject, "issuer": issuer, "tenant": tenant,
            "name": name, "scopes": scopes, "expiresAt": expires_at,
        });
        Ok(body.to_string())
    }
}

impl KeyPage {
    pub(crate) fn query(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Self { subject, limit, cursor } = self;
        let limit = limit.map(|limit| limit.to_string());
        let pairs = [("subject", subject.clone()), ("limit", limit), ("cursor", cursor.clone())];
        pairs.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}

/// Only the key goes to stdout, so that a script can take it.
pub(crate) fn show_new(key: &Value) -> String {
    let [id, subject, issuer] = ["keyId", "subject", "issuer"].map(|field| cell(&key[field]));
    note(&format!("made {id} for {subject} of {issuer}; the key is not shown again"));
    format!("{}\n", cell(&key["key"]))
}

pub(crate) fn show_list(body: &Value) -> String {
    let row = |key: &Value| {
        let mut row = key.as_object().cloned().unwrap_or_default();
        for field in ["createdAt", "expiresAt"] {
            let shown = key[field].as_u64().map(|seconds| time(seconds.saturating_mul(1000)));
            row.insert(field.into(), shown.into());
        }
        let scopes: Vec<_> = rows(&key["scopes"]).filter_map(Value::as_str).collect();
        row.insert("scopes".into(), (!scopes.is_empty()).then(|| scopes.join(",")).into());
        Value::Object(row)
    };
    let keys: Vec<Value> = rows(&body["keys"]).map(row).collect();
    let columns = [
        "keyId",
        "name",
        "subject",
        "tenant",
        "issuer",
        "scopes",
        "createdBy",
        "createdAt",
        "expiresAt",
        "error",
    ];
    table(keys.iter(), &columns)
}
