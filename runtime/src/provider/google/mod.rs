//! Google's Gemini API.

mod assembler;
mod contents;
mod thinking;

use jangate_config::Provider;
use jangate_protocol::tools::ToolSpec;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use self::assembler::Assembler;
use super::Request;
use super::api::{Api, Assemble, Route};

/// The key under which an answer keeps the order of its parts. Each item is the length of some
/// unsigned text, a signed part as it came, or null for the next call.
const PARTS: &str = "google_parts";
/// The key of a part's signature. A call keeps its own under the same key.
const SIGNATURE: &str = "thoughtSignature";
/// The key under which a call keeps the id that the API gave it, if it gave one.
const CALL_ID: &str = "google_call_id";

/// A client can choose the model, so all but these are escaped in the path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct GenerateContent;

impl Api for GenerateContent {
    fn route(&self, provider: &Provider, model: &str) -> Route {
        let id = utf8_percent_encode(model.strip_prefix("models/").unwrap_or(model), ESCAPED);
        let key = provider.api_key.as_ref().map(|key| ("x-goog-api-key", key.expose().to_owned()));
        Route {
            path: format!("models/{id}:streamGenerateContent?alt=sse"),
            headers: key.into_iter().collect(),
        }
    }

    fn body(&self, request: Request, _: &Provider) -> Value {
        let mut body = Map::new();
        let config = generation_config(&request);
        let is_before_3 = thinking::is_before_3(&request.model);
        let (system, contents) = contents::of(request.prompt, is_before_3);
        if !system.trim().is_empty() {
            body.insert("systemInstruction".into(), json!({"parts": [{"text": system}]}));
        }
        if !request.tools.is_empty() {
            let declarations: Value = request.tools.into_iter().map(declaration).collect();
            body.insert("tools".into(), json!([{"functionDeclarations": declarations}]));
        }
        if !config.is_empty() {
            body.insert("generationConfig".into(), config.into());
        }
        body.insert("contents".into(), contents);
        body.into()
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<Assembler>::default()
    }
}

/// `parameters` would take only a small part of JSON Schema.
fn declaration(ToolSpec::Function { function }: ToolSpec) -> Value {
    json!({"name": function.name, "description": function.description, "parametersJsonSchema": function.parameters})
}

fn generation_config(Request { model, settings, output, .. }: &Request) -> Map<String, Value> {
    let fields = [
        ("temperature", settings.temperature.map(Value::from)),
        ("topP", settings.top_p.map(Value::from)),
        ("maxOutputTokens", settings.max_tokens.map(Value::from)),
        ("thinkingConfig", thinking::config(model, settings.reasoning_effort)),
        ("responseMimeType", output.as_ref().map(|_| "application/json".into())),
        ("responseJsonSchema", output.as_ref().map(|it| it.schema.clone())),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

#[cfg(test)]
mod tests {
    use jangate_config::{ApiType, HttpUrl, ModelSettings};

    use super::*;
    use crate::history::Prompt;
    use crate::provider::request::OutputFormat;

    #[test]
    fn the_version_is_added_only_where_the_address_lacks_one() {
        for (address, version) in [
            ("https://g.example", "v1beta/"),
            ("https://g.example/v1beta/", ""),
            ("https://g.example/v1", ""),
            ("https://g.example/v1/publishers/google", ""),
            ("https://proxy.example/v1/account/vendor", "v1beta/"),
        ] {
            let provider =
                Provider { base_url: HttpUrl::parse(address).ok(), ..Provider::default() };
            let provider = Provider { api_type: Some(ApiType::Google), ..provider };
            let route = GenerateContent.route(&provider, "models/gemini-3.5-flash");
            let base = address.trim_end_matches('/');
            assert_eq!(
                route.url(&provider.api_root().unwrap()).as_str(),
                format!("{base}/{version}models/gemini-3.5-flash:streamGenerateContent?alt=sse")
            );
        }
    }

    #[test]
    fn settings_and_the_output_schema_are_sent_only_if_they_are_set() {
        let mut request = Request {
            model: "m".into(),
            prompt: Prompt::new(""),
            tools: Vec::new(),
            settings: ModelSettings::default(),
            output: None,
            max_tokens_field: "",
        };
        assert_eq!(generation_config(&request), Map::new());
        (request.settings.temperature, request.settings.top_p) = (Some(0.2), Some(0.9));
        request.settings.max_tokens = Some(70);
        request.output = Some(OutputFormat { schema: json!({"type": "string"}), is_strict: false });
        let expected = json!({
            "temperature": 0.2, "topP": 0.9, "maxOutputTokens": 70,
            "responseMimeType": "application/json", "responseJsonSchema": {"type": "string"},
        });
        assert_eq!(Value::from(generation_config(&request)), expected);
    }
}
