//! Models, and the streams of their replies.

mod anthropic;
mod api;
mod demo;
mod error;
mod google;
mod http;
mod openai;
mod output_format;
mod quirks;
mod request;
mod responses;
pub(crate) mod retry;
mod stream;

use std::fmt;

use bytes::Bytes;
use jangate_config::{ApiType, DEMO_MODEL, ModelSettings, Provider, Providers, merge_json};
use jangate_protocol::event::Message;

use self::api::Api;
pub(crate) use self::error::{ErrorKind, ProviderError};
use self::http::EventSource;
pub(crate) use self::http::HttpClients;
pub(crate) use self::output_format::ToolNeed;
pub(crate) use self::quirks::Quirks;
pub(crate) use self::request::{OutputFormat, Request};
pub(crate) use self::stream::{Reply, Stream};

#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) provider: String,
    /// Without the provider's prefix.
    pub(crate) id: String,
    /// `None` for the demo model.
    endpoint: Option<Provider>,
    pub(crate) settings: ModelSettings,
}

/// Its full name, as users and the config write it.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.id)
    }
}

impl Model {
    pub(crate) fn find(config: &Providers, name: &str) -> Result<Self, ProviderError> {
        match config.choose(name) {
            Some(choice) => Ok(Self {
                provider: choice.provider.into(),
                id: choice.model.into(),
                endpoint: config.by_name.get(choice.provider).cloned(),
                settings: config.settings_of(choice.provider, choice.model),
            }),
            None if name == DEMO_MODEL => Ok(Self {
                provider: "demo".into(),
                id: "echo".into(),
                endpoint: None,
                settings: config.settings_of("demo", "echo"),
            }),
            None => Err(ProviderError::new(
                ErrorKind::Misconfigured,
                format!(
                    "no configured provider serves the model `{name}`; name it as provider/model{}",
                    config.note_on_skipped()
                ),
            )),
        }
    }

    /// Identifies the model in a history, which records who wrote each answer.
    pub(crate) fn name(&self) -> String {
        format!("{}:{}/{}", self.configured_api().as_str(), self.provider, self.id)
    }

    fn configured_api(&self) -> ApiType {
        self.endpoint.as_ref().map_or(ApiType::Openai, Provider::api)
    }

    pub(crate) fn encode(&self, mut request: Request) -> Payload {
        let Some(endpoint) = &self.endpoint else {
            return Payload::Demo(request.prompt.messages.pop());
        };
        let extra = request.settings.extra.clone();
        let mut body = self.api().body(request, endpoint);
        if let Some(fields) = body.as_object_mut() {
            merge_json(fields, extra);
        }
        Payload::Json(body.to_string().into())
    }

    fn api(&self) -> &'static dyn Api {
        api::of_type(self.configured_api())
    }

    /// `None` for the demo model.
    pub(crate) fn remote_api(&self) -> Option<ApiType> {
        self.endpoint.as_ref().map(Provider::api)
    }

    /// Sends the request once.
    pub(crate) async fn open(
        &self,
        clients: &HttpClients,
        payload: &Payload,
        session_id: &str,
    ) -> Result<Stream, ProviderError> {
        let (endpoint, body) = match (&self.endpoint, payload) {
            (Some(endpoint), Payload::Json(body)) => (endpoint, body.clone()),
            (_, Payload::Demo(last)) => return Ok(Stream::demo(demo::Echo::new(last.as_ref()))),
            (None, Payload::Json(_)) => {
                let message = "the request was made for another model";
                return Err(ProviderError::new(ErrorKind::Misconfigured, message));
            }
        };
        let api = self.api();
        let mut route = api.route(endpoint, &self.id);
        // A thread's id can be any text, and providers take only ASCII here.
        let session: String = url::form_urlencoded::byte_serialize(session_id.as_bytes()).collect();
        route.headers.push(("x-client-request-id", format!("jan-{session}")));
        let mut assembler = api.assembler();
        assembler.note_request(&body);
        let events = EventSource::post(clients, self, endpoint, &route, body).await?;
        Ok(Stream::remote(events, assembler))
    }

    /// `None` for chat completions.
    pub(crate) fn api_type(&self) -> Option<&'static str> {
        Some(self.configured_api()).filter(|api| *api != ApiType::Openai).map(ApiType::as_str)
    }

    pub(crate) fn max_retries(&self) -> u8 {
        self.endpoint.as_ref().map_or(0, |it| it.max_retries)
    }
}

/// A request, encoded for one model.
pub(crate) enum Payload {
    /// The demo reads only the last message.
    Demo(Option<Message>),
    Json(Bytes),
}
