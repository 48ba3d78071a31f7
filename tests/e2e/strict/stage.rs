//! A real runtime in front of the strict providers.

use std::collections::BTreeMap;

use super::models::{self, Model, Vendor};
use super::{Rule, Step, Strict, chat, list};
use crate::support::*;

pub struct Stage {
    pub runtime: Runtime,
    strict: Strict,
    /// Each request that a model's own vendor answered, with its reply: `{api, beta, body, reply}`.
    pub exchanges: Vec<Value>,
    /// The rules that were broken by requests that the runtime could not know to be wrong.
    pub unforeseen: Vec<&'static Rule>,
    /// The first request that broke each other rule, by rule and model.
    faults: BTreeMap<(&'static str, &'static str), Value>,
}

/// Nothing tells the runtime what a compatible server can read, or how strict its template is.
fn is_unforeseeable(rule: &Rule, body: &Value) -> bool {
    if rule == chat::USER_AFTER_TOOL {
        // Jan's order for a steer. It may be tried within the running turn only.
        let messages = list(&body["messages"]);
        let is_steer = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
        let first = messages.windows(2).position(is_steer).unwrap();
        return !messages[first..].iter().any(|it| it.to_string().contains(Stage::QUESTION));
    }
    [chat::NO_IMAGES, chat::DEEPSEEK_IMAGE, chat::NO_FILES].contains(&rule)
}

impl Stage {
    /// A word that tests put in each turn's input, and nowhere else.
    pub const QUESTION: &str = "question";
    /// In place of a reply for [`Self::play`]: the provider is down.
    pub const OUTAGE: &[Step] = &[];

    pub async fn new() -> Self {
        let runtime = Runtime::ready().await;
        runtime.configure(&models::providers(&runtime.provider));
        let (exchanges, unforeseen, faults) = Default::default();
        Self { runtime, strict: Strict::default(), exchanges, unforeseen, faults }
    }

    /// Refuses a request that breaks a rule, and gives back any other.
    pub fn admit(&mut self, exchange: Exchange) -> Option<Exchange> {
        let broken = self.strict.judge(&exchange);
        let Some(first) = broken.first() else { return Some(exchange) };
        for rule in &broken {
            if is_unforeseeable(rule, &exchange.body) {
                self.unforeseen.push(rule);
            } else {
                let key = (rule.name, Model::of(&exchange).name);
                self.faults.entry(key).or_insert_with(|| exchange.body.clone());
            }
        }
        super::refuse(exchange, first);
        None
    }

    /// Streams a reply. Without `finish` it is left open.
    pub fn reply(&mut self, exchange: &mut Exchange, steps: &[Step], finish: Option<&str>) {
        exchange.recording = Some(String::new());
        self.strict.reply(exchange, steps);
        if let Some(reason) = finish {
            let input = exchange.body.to_string().len() as u64 / 3;
            exchange.finish_with(reason, Some(Usage { input, output: 9 }));
        }
        if matches!(Model::of(exchange).vendor, Vendor::OpenAi | Vendor::Anthropic | Vendor::Google)
        {
            self.exchanges.push(json!({
                "api": format!("{:?}", exchange.api), "beta": exchange.headers.contains_key("anthropic-beta"),
                "body": exchange.body, "reply": exchange.recording,
            }));
        }
    }

    /// Runs a turn in which the model gives these replies, and each tool says `ok`. Returns the params
    /// of `turn/completed`.
    pub async fn play(&mut self, turn: Value, replies: &[&[Step]]) -> Value {
        self.runtime.peer.ok("turn/start", turn).await;
        let mut replies = replies.iter();
        loop {
            let Runtime { peer, provider, .. } = &mut self.runtime;
            tokio::select! {
                mut frame = peer.next() => match frame["method"].as_str() {
                    Some("turn/completed") => return frame["params"].take(),
                    Some("item/tool_request") => peer.respond(&frame["params"]["event"], "ok").await,
                    _ => {}
                },
                exchange = provider.next() => {
                    let Some(mut exchange) = self.admit(exchange) else { continue };
                    let steps = replies.next().unwrap_or_else(|| panic!("one request too many: {}", exchange.body));
                    if steps.is_empty() {
                        exchange.refuse(503, "text/plain", "down");
                        continue;
                    }
                    let has_calls = steps.iter().any(|it| matches!(it, Step::Call { .. }));
                    self.reply(&mut exchange, steps, Some(if has_calls { "tool_calls" } else { "stop" }));
                }
            }
        }
    }

    #[track_caller]
    pub fn assert_no_foreseeable_refusal(&self) {
        let describe = |((rule, model), body)| format!("{rule} on {model}: {body}\n");
        let faults: String = self.faults.iter().map(|(key, body)| describe((*key, body))).collect();
        assert!(faults.is_empty(), "the runtime broke vendors' rules:\n{faults}");
    }
}
