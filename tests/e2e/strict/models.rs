//! The models that the strict providers serve. Their traits are those in LiteLLM's price list.

use super::{is_among, string};
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
    Google,
    DeepSeek,
    Groq,
    Mistral,
    Ollama,
    LlamaServer,
}

pub struct Model {
    pub name: &'static str,
    pub vendor: Vendor,
    /// The reasoning efforts that it takes. Checked only for the three large vendors.
    efforts: &'static str,
    traits: &'static [Trait],
}

#[derive(PartialEq)]
pub(super) enum Trait {
    /// It reasons unless it is told not to.
    ReasonsUnasked,
    RefusesSampling,
    /// Its thinking is bound to all that came before it.
    BindsThinking,
    /// It takes a number of model tokens to think with, and no effort or level.
    OnlyThinkingBudget,
    Context200k,
    Blind,
}

use Trait::*;
use Vendor::*;

const fn model(
    name: &'static str,
    vendor: Vendor,
    efforts: &'static str,
    traits: &'static [Trait],
) -> Model {
    Model { name, vendor, efforts, traits }
}

#[rustfmt::skip]
const MODELS: &[Model] = &[
    model("gpt-5.4-mini", OpenAi, "none low medium high xhigh", &[]),
    model("gpt-5.6", OpenAi, "none low medium high xhigh", &[ReasonsUnasked]),
    model("gpt-6-luna", OpenAi, "none low medium high xhigh max", &[ReasonsUnasked]),
    model("gpt-6-astra", OpenAi, "low medium high xhigh max", &[ReasonsUnasked]),
    model("claude-haiku-4-5", Anthropic, "", &[OnlyThinkingBudget, Context200k]),
    model("claude-sonnet-4-6", Anthropic, "low medium high max", &[]),
    model("claude-opus-4-8", Anthropic, "low medium high xhigh max", &[RefusesSampling]),
    model("claude-sonnet-5-6", Anthropic, "low medium high xhigh max", &[ReasonsUnasked, RefusesSampling, BindsThinking]),
    model("gemini-2.5-flash-lite", Google, "", &[OnlyThinkingBudget]),
    model("gemini-3.5-flash", Google, "minimal low medium high", &[ReasonsUnasked]),
    model("gemini-3.1-pro-preview", Google, "low medium high", &[ReasonsUnasked]),
    model("deepseek-v4-pro", DeepSeek, "", &[ReasonsUnasked, Blind]),
    model("qwen/qwen3.8-27b", Groq, "", &[]),
    model("mistral-large-latest", Mistral, "", &[]),
    model("qwen3:8b", Ollama, "", &[]),
    model("gemma", LlamaServer, "", &[Blind]),
];

impl Model {
    pub fn named(name: &str) -> &'static Self {
        MODELS.iter().find(|it| it.name == name).unwrap_or_else(|| panic!("no model {name:?}"))
    }

    pub fn of(exchange: &Exchange) -> &'static Self {
        Self::named(match exchange.path.split_once("/models/") {
            Some((_, rest)) => rest.trim_end_matches(":streamGenerateContent"),
            None => string(&exchange.body["model"]),
        })
    }

    pub(super) fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub(super) fn takes_effort(&self, effort: &str) -> bool {
        is_among(effort, self.efforts)
    }
}

/// The providers of [`names`], for a config file.
pub fn providers(provider: &Provider) -> String {
    let apis = [
        ("chat", "openai"),
        ("responses", "openai-responses"),
        ("messages", "anthropic"),
        ("gemini", "google"),
    ];
    let table = |(name, api)| {
        format!(
            "[providers.{name}]\nbase_url = '{}'\napi_key = '{}'\napi_type = '{api}'\nmax_retries = 0\n",
            provider.base_url,
            Provider::KEY
        )
    };
    apis.map(table).concat()
}

/// Each model as `provider/model`, on each API where it can call tools.
pub fn names() -> Vec<String> {
    let on_each_api = |model: &'static Model| {
        let providers: &[&str] = match model.vendor {
            OpenAi if model.takes_effort("none") => &["chat", "responses"],
            OpenAi => &["responses"],
            Anthropic => &["messages"],
            Google => &["gemini"],
            _ => &["chat"],
        };
        providers.iter().map(move |provider| format!("{provider}/{}", model.name))
    };
    MODELS.iter().flat_map(on_each_api).collect()
}
