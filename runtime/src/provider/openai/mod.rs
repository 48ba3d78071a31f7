//! The chat-completions API, as OpenAI and compatible servers speak it.

mod assembler;
mod reasoning;

use jangate_config::Provider;
use serde_json::{Value, json};

use self::assembler::Assembler;
use super::Request;
use super::api::{Api, Assemble, Route};

pub(super) struct ChatCompletions;

impl Api for ChatCompletions {
    fn route(&self, provider: &Provider, _: &str) -> Route {
        let key = provider.api_key.as_ref().filter(|key| !key.expose().is_empty());
        let authorization = key.map(|key| ("authorization", format!("Bearer {}", key.expose())));
        Route { path: "chat/completions".into(), headers: authorization.into_iter().collect() }
    }

    fn body(&self, mut request: Request, _: &Provider) -> Value {
        request.prompt.move_tool_images();
        let mut body = request.body();
        if let Some(messages) = body["messages"].as_array_mut() {
            reasoning::shape_for_return(messages);
        }
        body["stream"] = json!(true);
        body["stream_options"] = json!({"include_usage": true});
        body
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<Assembler>::default()
    }
}
