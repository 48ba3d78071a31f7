//! A streamed turn as a stored run, beside LangGraph's server, LiteLLM's proxy and another build.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::model::{self, Model};
use super::peers::PeerServer;
use super::{Goal, SETTLE, column, interleaved, keep_going, new_thread_id, optional_row};
use crate::api::{Api, Lines, accepted};
use crate::bridges::figure;
use crate::process::tree_cpu_seconds;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, median, medians, milliseconds_since, table_head, verdict};

pub(crate) const AT_ONCE: usize = 8;
pub(crate) const SHORT: usize = 20;
pub(crate) const CHAT_ROUTE: &str = "/v1/chat/completions";
pub(crate) const CHAT_TEXT: &str = "/choices/0/delta/content";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Server {
    Jangate,
    Baseline,
    LangGraph,
    LiteLlm,
}

impl Server {
    /// Takes a turn on a new thread, and checks its text. Returns the ms to its first token.
    pub(crate) async fn take_turn(self, api: &Api, tokens: usize) -> Result<f64> {
        let (question, thread) = (format!("tokens {tokens}"), new_thread_id());
        let messages = json!([{"role": "user", "content": question}]);
        let (route, body, text_pointer) = match self {
            Self::Jangate | Self::Baseline => {
                ("/v1/runs".into(), json!({"input": question, "threadId": thread}), "/text")
            }
            Self::LangGraph => (
                format!("/threads/{thread}/runs/stream"),
                json!({
                    "assistant_id": "agent",
                    "input": {"messages": messages},
                    "stream_mode": "messages-tuple",
                    "if_not_exists": "create",
                }),
                "/0/content",
            ),
            Self::LiteLlm => return complete_chat(api, tokens).await,
        };
        read_turn(api.post(&route, &body), text_pointer, tokens).await
    }

    /// On a fresh server, with no other running: the CPU of a short and of a long turn, and the time
    /// to the first token, all in ms.
    fn measure(self, plan: &Plan, model: &Model) -> Result<[f64; 3]> {
        if let Self::Jangate | Self::Baseline = self {
            let other = plan.baseline.clone().filter(|_| self == Self::Baseline);
            let plan = Plan { jangate: other.unwrap_or(plan.jangate.clone()), ..plan.clone() };
            let gateway = Gateway::start_with(Gateway::setup_for_runs(
                &plan,
                &(model.config() + HIGH_LIMITS),
            ))?;
            return self.measure_running(&plan, &gateway.api()?, gateway.pid());
        }
        let start =
            if self == Self::LangGraph { PeerServer::langgraph } else { PeerServer::litellm };
        let server = start(model)?;
        self.measure_running(plan, &server.api, server.pid())
    }

    fn measure_running(self, plan: &Plan, api: &Api, pid: u32) -> Result<[f64; 3]> {
        let turns = |time, tokens| {
            let done =
                keep_going(AT_ONCE, time, async || self.take_turn(api, tokens).await.map(drop));
            sleep(SETTLE);
            done
        };
        let cpu_of_turn = |tokens| -> Result<f64> {
            let before = tree_cpu_seconds(pid);
            let done = turns(plan.size(Duration::from_secs(4), Duration::ZERO), tokens)?;
            Ok((tree_cpu_seconds(pid) - before) * 1e3 / done)
        };
        // The first turns load code, and open connections.
        turns(plan.size(Duration::from_secs(1), Duration::ZERO), SHORT)?;
        let mut first_tokens = Vec::new();
        for _ in 0..plan.size(15, 1) {
            first_tokens.push(block_on(self.take_turn(api, SHORT))?);
            // At an even pace, each turn would meet a server that polls at the same point of its wait.
            sleep(SETTLE + Duration::from_millis(fastrand::u64(..plan.size(500, 1))));
        }
        Ok([cpu_of_turn(SHORT)?, cpu_of_turn(long_turn(plan))?, median(first_tokens)])
    }
}

/// A turn as a streamed chat completion.
pub(crate) async fn complete_chat(api: &Api, tokens: usize) -> Result<f64> {
    let messages = json!([{"role": "user", "content": format!("tokens {tokens}")}]);
    let body = json!({"model": "m", "messages": messages, "stream": true});
    read_turn(api.post(CHAT_ROUTE, &body), CHAT_TEXT, tokens).await
}

/// Sends the request, and checks the text that its records have at `text_pointer`. Returns the ms to
/// the first token.
pub(crate) async fn read_turn(
    request: RequestBuilder,
    text_pointer: &str,
    tokens: usize,
) -> Result<f64> {
    let (started, mut first_token, mut text) = (Instant::now(), None, String::new());
    let mut lines = Lines::new(accepted(request).await?);
    while let Some(line) = lines.next().await? {
        let record: Value =
            serde_json::from_str(line.trim_start_matches("data: ")).unwrap_or_default();
        ensure!(record["is_error"] != true, "a turn failed: {record}");
        text += record.pointer(text_pointer).and_then(Value::as_str).unwrap_or_default();
        if first_token.is_none() && !text.is_empty() {
            first_token = Some(milliseconds_since(started));
        }
    }
    ensure!(text == model::tokens(tokens).collect::<String>(), "a turn's text is {text:?}");
    first_token.context("a turn had no token")
}

pub(crate) fn long_turn(plan: &Plan) -> usize {
    plan.size(2000, 50)
}

/// The median ms of the smallest commit that SQLite syncs, on the disk that the gateways use.
fn synced_commit(plan: &Plan) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let database = rusqlite::Connection::open(folder.path().join("commits"))?;
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    database.execute_batch("CREATE TABLE commits (number INTEGER)")?;
    let commit = |number: u32| {
        sleep(SETTLE);
        let started = Instant::now();
        database.execute("INSERT INTO commits VALUES (?)", [number])?;
        Ok(milliseconds_since(started))
    };
    Ok(median((0..plan.size(15, 1)).map(commit).collect::<Result<_>>()?))
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (model, mut servers) = (Model::start(), vec![Server::Jangate]);
    servers.extend(plan.baseline.is_some().then_some(Server::Baseline));
    servers.extend([Server::LangGraph, Server::LiteLlm].iter().filter(|_| plan.has_peers));
    let mut commits = Vec::new();
    let figures = interleaved(plan.runs, &servers, |server| {
        if *server == Server::Baseline {
            commits.push(synced_commit(plan)?);
        }
        server.measure(plan, &model).with_context(|| format!("{server:?}"))
    })?;
    let [short, long] = [SHORT, long_turn(plan)].map(|tokens| format!("CPU, {tokens} tokens"));
    table_head(
        &format!("Whole turns, in ms: median of {} interleaved rounds", plan.runs),
        &["", &short, &long, "First token"],
    );
    for (server, rounds) in servers.iter().zip(&figures) {
        println!("| {server:?} | {} |", medians(rounds).map(figure).join(" | "));
    }

    let of = |server, index| {
        servers.iter().position(|it| *it == server).map(|place| column(&figures[place], index))
    };
    let mut goals = Vec::new();
    for (index, (name, most)) in [(short, 0.1), (long, 0.01)].into_iter().enumerate() {
        let peers = of(Server::LangGraph, index).zip(of(Server::LiteLlm, index));
        let cheaper = peers.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a.min(b)).collect());
        goals.push((format!("{name}, against the cheaper peer"), index, cheaper, most));
    }
    goals.push(("First token, against LangGraph".into(), 2, of(Server::LangGraph, 2), 0.2));
    let allowed = |first: Vec<f64>| first.iter().zip(&commits).map(|(a, b)| a + 2.0 * b).collect();
    let name = "First token, against the baseline and two synced commits".into();
    goals.push((name, 2, of(Server::Baseline, 2).map(allowed), 1.0));

    table_head("", &["In ms", "The other", "jangate", "Ratio", "Goal"]);
    let mut are_met = true;
    for (name, index, other, most) in goals {
        are_met &= optional_row(&name, other, &column(&figures[0], index), Goal::AtMost(most));
    }
    if !commits.is_empty() {
        println!("\nA synced commit takes {} ms.", figure(median(commits)));
    }
    Ok(verdict("each ratio that was measured", are_met))
}
