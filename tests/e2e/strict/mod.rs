//! Scripted providers that are as strict as the vendors. The rules come from the vendors' documents,
//! their SDKs and reports of their errors, and not from what the runtime sends.
//!
//! A request's path chooses the API, and its model's name chooses the vendor.

mod bad_bodies;
pub mod chat;
mod gemini;
mod media;
mod messages;
pub mod models;
mod openai;
mod responses;
mod rule;
pub mod samples;
mod schema;
mod stage;

use std::collections::HashMap;

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

pub use self::media::{pdf_part, png};
use self::models::{Model, Vendor};
use self::rule::Broken;
pub use self::rule::Rule;
pub use self::stage::Stage;
use crate::support::*;

/// One piece of a reply.
#[derive(Clone)]
pub enum Step {
    /// Left out if the model shows no reasoning.
    Think(String),
    Say(String),
    Call {
        id: String,
        name: String,
        arguments: String,
    },
}

impl Step {
    pub fn call(id: &str, name: &str, arguments: &str) -> Self {
        Self::Call { id: id.into(), name: name.into(), arguments: arguments.into() }
    }
}

/// What a vendor can read in one of its own signatures.
struct Signed {
    model: &'static str,
    text: String,
    /// The whole reply, and the place of this reasoning in it.
    reply: Vec<Step>,
    position: usize,
    /// For Anthropic: a hash of the request, and the signature of the thinking before this one.
    prefix: String,
    previous: Option<String>,
}

#[derive(Default)]
struct Strict {
    signed: HashMap<String, Signed>,
}

/// What the rules see of a request.
struct Request<'a> {
    api: Api,
    model: &'static Model,
    query: &'a str,
    headers: &'a HeaderMap,
    body: &'a Value,
}

impl<'a> Request<'a> {
    fn of(exchange: &'a Exchange) -> Self {
        let Exchange { api, query, headers, body, .. } = exchange;
        Self { api: *api, model: Model::of(exchange), query, headers, body }
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl Strict {
    /// Every rule that the request breaks. The vendor would name only the first.
    fn judge(&self, exchange: &Exchange) -> Vec<&'static Rule> {
        self.broken_by(&Request::of(exchange))
    }

    fn broken_by(&self, request: &Request) -> Vec<&'static Rule> {
        let mut broken = Broken::default();
        match request.api {
            Api::ChatCompletions => chat::judge(request, &mut broken),
            Api::Responses => responses::judge(request, &self.signed, &mut broken),
            Api::Messages => messages::judge(request, &self.signed, &mut broken),
            Api::Gemini => gemini::judge(request, &self.signed, &mut broken),
        }
        broken.0
    }

    /// Streams `steps` as the request's model would, and leaves the reply open.
    fn reply(&mut self, exchange: &mut Exchange, steps: &[Step]) {
        let vendor = Model::of(exchange).vendor;
        let mut signatures = self.sign(&Request::of(exchange), steps).into_iter();
        for step in steps {
            match step {
                Step::Say(text) => exchange.token(text),
                Step::Call { id, name, arguments } => exchange.tool_call(id, name, arguments),
                Step::Think(text) => match (exchange.api, vendor) {
                    (Api::ChatCompletions, Vendor::OpenAi) => continue,
                    (_, Vendor::Groq | Vendor::Ollama) => {
                        exchange.delta(json!({"reasoning": text}))
                    }
                    (_, Vendor::Mistral) => {
                        let thinking = json!([{"type": "text", "text": text}]);
                        exchange
                            .delta(json!({"content": [{"type": "thinking", "thinking": thinking}]}))
                    }
                    _ => exchange.think_signed(text, &signatures.next().unwrap()),
                },
            };
        }
    }

    /// A new signature for each piece of reasoning in `reply`.
    fn sign(&mut self, request: &Request, reply: &[Step]) -> Vec<String> {
        let (prefix, mut previous) = match request.api {
            Api::Messages => messages::binding_of_reply(request, &self.signed),
            _ => Default::default(),
        };
        let mut signatures = Vec::new();
        for (position, step) in reply.iter().enumerate() {
            let Step::Think(text) = step else { continue };
            let signature = hash(&json!([self.signed.len(), prefix, text]));
            let signed = Signed {
                model: request.model.name,
                text: text.clone(),
                reply: reply.to_vec(),
                position,
                prefix: prefix.clone(),
                previous: previous.replace(signature.clone()),
            };
            self.signed.insert(signature.clone(), signed);
            signatures.push(signature);
        }
        signatures
    }
}

/// Answers with the status and body that the model's vendor gives for `rule`.
fn refuse(exchange: Exchange, rule: &Rule) {
    let body = rule.body(Model::of(&exchange));
    exchange.refuse(rule.status, "application/json", &body.to_string());
}

fn hash(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    STANDARD.encode(Sha256::digest(value.to_string()))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
}

fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}

/// Whether `name` is 1 to 64 letters, digits and `marks`.
fn is_name(name: &str, marks: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}
