//! What a request's path asks for. No I/O.

use hyper::Method;
use hyper::http::request::Parts;
use jangate_config::{ApiType, HttpUrl, is_version};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Api {
    Chat,
    Responses,
    Messages,
    Google,
}

impl From<ApiType> for Api {
    fn from(configured: ApiType) -> Self {
        match configured {
            ApiType::Openai => Self::Chat,
            ApiType::OpenaiResponses => Self::Responses,
            ApiType::Anthropic => Self::Messages,
            ApiType::Google => Self::Google,
        }
    }
}

impl Api {
    /// For a request whose path and credential say nothing.
    pub(crate) fn guess(head: &Parts) -> Self {
        match head.headers.contains_key("anthropic-version") {
            true => Self::Messages,
            false if head.headers.contains_key("x-goog-api-key") => Self::Google,
            false => Self::Chat,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Generate,
    CountTokens,
    ListModels,
    Other,
}

/// `/PROVIDER/VERSION/REST`, where the version is optional.
#[derive(Debug, PartialEq)]
pub(crate) struct Path {
    pub(crate) provider: String,
    has_version: bool,
    /// Still percent-encoded, as the child wrote it.
    rest: String,
}

impl Path {
    pub(crate) fn read(path: &str) -> Self {
        let (provider, rest) = split_segment(path.trim_start_matches('/'));
        let (first, after) = split_segment(rest);
        let has_version = is_version(first);
        Self {
            provider: decoded(provider),
            has_version,
            rest: if has_version { after } else { rest }.into(),
        }
    }

    /// Whether it could lead out of the provider's address.
    pub(crate) fn climbs(&self) -> bool {
        decoded(&self.rest).split(['/', '\\']).any(|segment| segment == "..")
    }

    /// Google's `models/MODEL:METHOD`.
    fn model_and_method(&self) -> Option<(&str, &str)> {
        self.rest.strip_prefix("models/")?.rsplit_once(':')
    }

    /// The model, where the path names it.
    pub(crate) fn model(&self) -> Option<String> {
        self.model_and_method().map(|(model, _)| decoded(model))
    }

    fn known(&self) -> Option<(Api, Operation)> {
        use Operation::*;
        match (self.rest.trim_end_matches('/'), self.model_and_method()) {
            ("chat/completions" | "completions", _) => Some((Api::Chat, Generate)),
            ("responses" | "responses/compact", _) => Some((Api::Responses, Generate)),
            ("responses/input_tokens", _) => Some((Api::Responses, CountTokens)),
            ("messages", _) => Some((Api::Messages, Generate)),
            ("messages/count_tokens", _) => Some((Api::Messages, CountTokens)),
            (_, Some((_, "generateContent" | "streamGenerateContent"))) => {
                Some((Api::Google, Generate))
            }
            (_, Some((_, "countTokens"))) => Some((Api::Google, CountTokens)),
            _ => None,
        }
    }

    /// A server may speak more APIs than the one that it is configured with.
    pub(crate) fn api(&self) -> Option<Api> {
        self.known().map(|(api, _)| api)
    }

    pub(crate) fn operation(&self, method: &Method) -> Operation {
        match (method, self.known()) {
            (&Method::POST, Some((_, operation))) => operation,
            (&Method::GET, _) if self.rest.trim_end_matches('/') == "models" => {
                Operation::ListModels
            }
            _ => Operation::Other,
        }
    }

    /// Its address at a provider. `model` takes the place of one that the path names.
    pub(crate) fn under(&self, api_root: &HttpUrl, model: Option<&str>) -> Url {
        let rest = match model.zip(self.model_and_method()) {
            Some((model, (_, method))) => {
                let model =
                    utf8_percent_encode(model.strip_prefix("models/").unwrap_or(model), ESCAPED);
                format!("models/{model}:{method}")
            }
            None => self.rest.clone(),
        };
        let mut url = api_root.as_url().clone();
        let root = api_root.as_url().path().trim_end_matches('/');
        // Some servers have paths beside their versioned ones, as llama-server has `/props`.
        let beside =
            root.rsplit_once('/').filter(|(_, last)| !self.has_version && is_version(last));
        let beside = beside.filter(|_| self.known().is_none() && self.rest != "models");
        url.set_path(&format!("{}/{rest}", beside.map_or(root, |(above, _)| above)));
        url
    }
}

fn split_segment(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_place_under_any_root() {
        for (root, path, expected) in [
            ("http://h/v1/", "/p/v1/chat/completions", "http://h/v1/chat/completions"),
            ("http://h/v1", "/p/chat/completions", "http://h/v1/chat/completions"),
            ("http://h", "/p/v1/chat/completions", "http://h/chat/completions"),
            ("http://h/api/v1", "/p/props", "http://h/api/props"),
            (
                "http://h/d?api-version=2",
                "/p/v1/files/a%20b",
                "http://h/d/files/a%20b?api-version=2",
            ),
        ] {
            let url = Path::read(path).under(&HttpUrl::parse(root).unwrap(), None);
            assert_eq!(url.as_str(), expected);
        }
    }

    #[test]
    fn googles_model_is_read_from_the_path_and_can_be_replaced() {
        let path = Path::read("/my%20p/v1beta/models/a%2Fb:streamGenerateContent");
        assert_eq!((&*path.provider, path.model().as_deref()), ("my p", Some("a/b")));
        assert_eq!(path.operation(&Method::POST), Operation::Generate);
        let url = path.under(&HttpUrl::parse("http://h/v1beta").unwrap(), Some("models/c?d"));
        assert_eq!(url.path(), "/v1beta/models/c%3Fd:streamGenerateContent");
    }

    #[test]
    fn no_spelling_of_a_parent_folder_passes() {
        for rest in ["../x", "a/%2e%2E/x", "a%2f..%2fx", "..\\x"] {
            assert!(Path::read(&format!("/p/v1/{rest}")).climbs(), "{rest}");
        }
        assert!(!Path::read("/p/v1/models/a..b").climbs());
    }
}
