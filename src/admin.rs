//! `jangate admin`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jangate_protocol::printable;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use crate::admin_keys::{self, KeysCommand};
use crate::args::{AdminArgs, AdminCommand};
use crate::local::{self, Listener};
use crate::output::{dollars, print_json, rows, table, time};
use crate::runs::note_next_page;
use crate::usage::note_truncation;

/// Longer than the gateway's own limit on a reload, so that its error is the one that is shown.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn run(
    AdminArgs { command, url, token, json, location }: AdminArgs,
) -> anyhow::Result<()> {
    let (listener, timeout) = match command {
        AdminCommand::Reload => (Listener::AdminBeforeReload, RELOAD_TIMEOUT),
        _ => (Listener::Admin, local::HTTP_TIMEOUT),
    };
    let signs_for_reload = token.is_none() && matches!(command, AdminCommand::Reload);
    let (mut url, token) = local::destination(listener, url, token, location)?;
    let (method, route): (_, &[&str]) = match &command {
        AdminCommand::Leases => (Method::GET, &["leases"]),
        AdminCommand::End { lease_id } => (Method::DELETE, &["leases", lease_id]),
        AdminCommand::Runs { subject, page } => {
            url.query_pairs_mut()
                .extend_pairs(page.query())
                .extend_pairs(subject.iter().map(|it| ("subject", it)));
            (Method::GET, &["runs"])
        }
        AdminCommand::Keys(KeysCommand::Create(_)) => (Method::POST, &["keys"]),
        AdminCommand::Keys(KeysCommand::List(page)) => {
            url.query_pairs_mut().extend_pairs(page.query());
            (Method::GET, &["keys"])
        }
        AdminCommand::Keys(KeysCommand::Revoke { key_id }) => (Method::DELETE, &["keys", key_id]),
        AdminCommand::ToolHosts => (Method::GET, &["tool-hosts"]),
        AdminCommand::Pool => (Method::GET, &["pool"]),
        AdminCommand::Reload => (Method::POST, &["reload"]),
        AdminCommand::Usage(flags) => {
            url.query_pairs_mut().extend_pairs(flags.query());
            (Method::GET, &["usage"])
        }
        AdminCommand::Revoke(_) => (Method::POST, &["revocations"]),
        AdminCommand::Unrevoke(_) => (Method::DELETE, &["revocations"]),
        AdminCommand::Revocations => (Method::GET, &["revocations"]),
    };
    let not_http = |()| anyhow!("--url must start with http:// or https://");
    url.path_segments_mut().map_err(not_http)?.pop_if_empty().push("admin").extend(route);
    let mut request =
        local::http_client(&url, timeout)?.request(method, url).bearer_auth(token.trim());
    if let AdminCommand::Revoke(target) | AdminCommand::Unrevoke(target) = &command {
        request = request.body(serde_json::to_string(target)?);
    } else if let AdminCommand::Keys(KeysCommand::Create(key)) = &command {
        request = request.body(key.body()?);
    }
    let response = request.send().context("cannot reach the admin listener")?;
    let status = response.status();
    let is_truncated = response.headers().get("jangate-truncated").is_some_and(|it| it == "true");
    let bytes = response.bytes()?;
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let detail = body["detail"].as_str().unwrap_or_default();
    ensure!(
        !(signs_for_reload && status == StatusCode::UNAUTHORIZED),
        "the gateway refused a local token: {detail}. If it runs with local tokens off or with an \
         earlier key, pass --token, or reload with SIGHUP"
    );
    ensure!(status.is_success(), "HTTP {status}: {detail}");
    note_truncation(is_truncated || body["truncated"] == true);

    let report = match command {
        AdminCommand::Usage(flags) if flags.csv => {
            // A file gets each name exactly, and a terminal no control character.
            let csv = String::from_utf8_lossy(&bytes);
            if io::stdout().is_terminal() { printable(&csv).into() } else { csv.into() }
        }
        _ if status == StatusCode::ACCEPTED => {
            "in force on each node that this one can reach; it is stored once Postgres is back\n"
                .into()
        }
        AdminCommand::End { .. }
        | AdminCommand::Revoke(_)
        | AdminCommand::Unrevoke(_)
        | AdminCommand::Keys(KeysCommand::Revoke { .. }) => String::new(),
        _ if json => return Ok(print_json(&format!("{body:#}"))?),
        AdminCommand::Reload => describe_reload(&body),
        AdminCommand::Leases => table(
            rows(&body["leases"]),
            &["leaseId", "profile", "subject", "tenant", "issuer", "ageSeconds", "node"],
        ),
        AdminCommand::Keys(KeysCommand::Create(_)) => admin_keys::show_new(&body),
        AdminCommand::Keys(KeysCommand::List(_)) => admin_keys::show_list(&body),
        AdminCommand::Runs { .. } => list_runs(&body),
        AdminCommand::ToolHosts => table(
            replicas(&body).iter(),
            &["toolset", "waiting", "subject", "calls", "maxConcurrent", "draining"],
        ),
        AdminCommand::Usage(flags) => flags.table(&body),
        AdminCommand::Revocations => table(
            rows(&body["revocations"]),
            &["subject", "tokenId", "tenant", "issuer", "revokedAt"],
        ),
        AdminCommand::Pool => {
            let profiles =
                table(rows(&body["profiles"]), &["name", "warm", "starting", "waiting", "failing"]);
            format!("{} of at most {} children\n{profiles}", body["children"], body["max"])
        }
    };
    io::stdout().write_all(report.as_bytes())?;
    for node in rows(&body["unreachableNodes"]) {
        eprintln!("the node {node} did not answer, and is left out");
    }
    note_next_page(body["nextCursor"].as_str());
    Ok(())
}

fn describe_reload(report: &Value) -> String {
    let texts = |key: &str| rows(&report[key]).filter_map(Value::as_str).collect::<Vec<_>>();
    let mut text = "the config is reloaded\n".to_owned();
    for (key, label) in [
        ("profilesAdded", "profiles added"),
        ("profilesRemoved", "profiles removed"),
        ("restartNeeded", "needs a restart"),
    ] {
        if !texts(key).is_empty() {
            text += &format!("{label}: {}\n", texts(key).join(", "));
        }
    }
    text.extend(texts("warnings").iter().map(|warning| format!("warning: {warning}\n")));
    text
}

/// A row for each replica, and one for each toolset that has none.
fn replicas(body: &Value) -> Vec<Value> {
    let of_toolset = |toolset: &Value| {
        let mut replicas: Vec<_> =
            rows(&toolset["replicas"]).filter_map(Value::as_object).cloned().collect();
        replicas.resize_with(replicas.len().max(1), Default::default);
        let shared = [
            ("toolset".into(), toolset["name"].clone()),
            ("waiting".into(), toolset["waiting"].clone()),
        ];
        replicas
            .into_iter()
            .map(move |replica| Value::Object(replica.into_iter().chain(shared.clone()).collect()))
    };
    rows(&body["toolsets"]).flat_map(of_toolset).collect()
}

fn list_runs(body: &Value) -> String {
    let row = |run: &Value| {
        let mut row = run.as_object().cloned().unwrap_or_default();
        row.insert("createdAt".into(), run["createdAt"].as_u64().map(time).into());
        row.insert("tokens".into(), run["usage"]["total_tokens"].clone());
        row.insert("cost".into(), run["cost"].as_f64().map(dollars).into());
        row.insert("error".into(), run["error"]["kind"].clone());
        Value::Object(row)
    };
    let runs: Vec<Value> = rows(&body["runs"]).map(row).collect();
    let columns = [
        "runId",
        "status",
        "error",
        "createdAt",
        "profile",
        "subject",
        "tenant",
        "issuer",
        "tokens",
        "cost",
    ];
    table(runs.iter(), &columns)
}
