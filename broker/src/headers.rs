//! Which headers and query keys pass, in each direction. No I/O.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use jangate_config::{ApiType, Provider};
use jangate_protocol::broker::{ERROR_HEADER, Kind};
use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

use crate::Confinement;
use crate::mask::Mask;
use crate::refusal::Refusal;

const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
const KEY_IN_QUERY: &str = "key";
/// These concern one connection.
pub(crate) const OF_ONE_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// The broker addresses and frames each message anew.
const OF_FRAMING: [&str; 4] = ["accept-encoding", "content-length", "expect", "host"];
/// Others can choose an organisation, a project or a route within the operator's account.
const SENT_FROM_A_SANDBOX: [&str; 9] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "session-id",
    "session_id",
    "user-agent",
    "x-client-request-id",
    "x-session-id",
];
const QUERY_FROM_A_SANDBOX: [&str; 5] = ["after_id", "beta", "limit", "pageSize", "pageToken"];
/// Others tell of the operator's account, such as its name and its limits.
const SHOWN_TO_A_SANDBOX: [&str; 6] = [
    "content-type",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-request-id",
    "x-should-retry",
];
/// A child that followed a redirect would leave the broker.
const NEVER_SHOWN: [&str; 3] = ["location", "set-cookie", ERROR_HEADER];

fn is_of_transport(name: &str) -> bool {
    OF_ONE_HOP.contains(&name) || OF_FRAMING.contains(&name)
}

fn query(head: &Parts) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
}

/// The text in each place where some API takes its key.
pub(crate) fn credentials(head: &Parts) -> impl Iterator<Item = Cow<'_, str>> {
    let values = KEY_HEADERS.iter().filter_map(|name| head.headers.get(*name)?.to_str().ok());
    let in_query = query(head).filter(|(name, _)| name == KEY_IN_QUERY).map(|(_, value)| value);
    values.filter_map(|value| value.rsplit(' ').next()).map(Cow::from).chain(in_query.take(1))
}

/// Adds the child's query to that of the provider's address, which wins.
pub(crate) fn add_query(url: &mut Url, head: &Parts, confinement: Confinement) {
    let passes = |name: &str, value: &str| match confinement {
        Confinement::Trusted => name != KEY_IN_QUERY,
        // The meter reads no other format.
        Confinement::Sandboxed if name == "alt" => matches!(value, "sse" | "json"),
        Confinement::Sandboxed => QUERY_FROM_A_SANDBOX.contains(&name),
    };
    let is_new = |name: &str| url.query_pairs().all(|(own, _)| own != name);
    let added: Vec<_> =
        query(head).filter(|(name, value)| passes(name, value) && is_new(name)).collect();
    if !added.is_empty() {
        url.query_pairs_mut().extend_pairs(added);
    }
}

/// The child's headers, under the provider's key, under its configured headers.
pub(crate) fn for_provider(
    head: &Parts,
    provider: &Provider,
    confinement: Confinement,
) -> Result<HeaderMap, Refusal> {
    let passes = |name: &str| match confinement {
        Confinement::Trusted => !KEY_HEADERS.contains(&name) && !is_of_transport(name),
        Confinement::Sandboxed => SENT_FROM_A_SANDBOX.contains(&name),
    };
    let passed = head.headers.iter().filter(|(name, _)| passes(name.as_str()));
    let mut headers: HeaderMap =
        passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    // A compressed reply could be neither metered nor masked.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

    let in_address = provider.base_url.as_ref().and_then(|url| basic_authorization(url.as_url()));
    let key = provider.api_key.as_ref().map(|it| it.expose()).filter(|it| !it.is_empty());
    let key = key.map(|key| match provider.api() {
        ApiType::Openai | ApiType::OpenaiResponses => ("authorization", format!("Bearer {key}")),
        ApiType::Anthropic => ("x-api-key", key.into()),
        ApiType::Google => ("x-goog-api-key", key.into()),
    });
    // It was judged as JSON, so the provider must not read it as anything else.
    let json = (confinement == Confinement::Sandboxed)
        .then(|| ("content-type", "application/json".into()));
    let configured = provider.headers.iter().map(|(name, it)| (&**name, it.expose().into()));
    let ours = json.into_iter().chain(in_address.map(|it| (AUTHORIZATION.as_str(), it))).chain(key);
    for (name, value) in ours.chain(configured) {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            let why = format!("its `{name}` header has a character that HTTP does not allow");
            return Err(Refusal::new(Kind::Invalid, why));
        };
        headers.insert(name, value);
    }
    Ok(headers)
}

fn basic_authorization(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":")
        .then(|| format!("Basic {}", STANDARD.encode(Cow::from(percent_decode_str(&pair)))))
}

pub(crate) fn for_child(
    of_provider: &HeaderMap,
    mask: &Mask,
    confinement: Confinement,
) -> HeaderMap {
    let passes = |name: &str| match confinement {
        Confinement::Trusted => !is_of_transport(name) && !NEVER_SHOWN.contains(&name),
        Confinement::Sandboxed => SHOWN_TO_A_SANDBOX.contains(&name),
    };
    let passed = of_provider.iter().filter(|(name, value)| {
        passes(name.as_str()) && (*name == "content-type" || !mask.is_in(value.as_bytes()))
    });
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}
