//! A response that is a file. It is always an attachment, so no browser runs what is in it.

use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, IF_RANGE, RANGE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::range;
use crate::api::problem::Problem;
use crate::files::Download;

const ANY_TYPE: HeaderValue = HeaderValue::from_static("application/octet-stream");
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) fn respond(download: Download, request: &Parts, by_link: bool) -> Response {
    let header = |name| request.headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let (size, tag) = (download.size, format!("\"{}\"", download.version));
    // A cache has to ask each time, so that a revocation or a deletion takes effect.
    let caching = [(ETAG, tag.clone()), (CACHE_CONTROL, "private, no-cache".into())];
    if header(IF_NONE_MATCH).is_some_and(|tags| tags == "*" || tags.contains(&tag)) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    let wanted = header(RANGE).filter(|_| header(IF_RANGE).is_none_or(|known| known == tag));
    let (status, range, content_range) = match wanted.and_then(|it| range::parse(it, size)) {
        None => (StatusCode::OK, 0..size, None),
        Some(range) if range.is_empty() => {
            let why = format!("the range is outside the file, which has {size} bytes");
            let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
            return ([(CONTENT_RANGE, format!("bytes */{size}"))], problem).into_response();
        }
        Some(range) => {
            let text = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (StatusCode::PARTIAL_CONTENT, range, Some([(CONTENT_RANGE, text)]))
        }
    };
    let media_type = download.media_type.as_ref().and_then(|it| it.parse().ok());
    let content = [
        (CONTENT_TYPE, media_type.unwrap_or(ANY_TYPE)),
        (CONTENT_LENGTH, (range.end - range.start).into()),
        (ACCEPT_RANGES, HeaderValue::from_static("bytes")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (CONTENT_SECURITY_POLICY, HeaderValue::from_static("default-src 'none'; sandbox")),
    ];
    let disposition = [(CONTENT_DISPOSITION, attachment(&download.name))];
    let body = match request.method {
        Method::HEAD => Body::empty(),
        _ => Body::from_stream(download.read(range, by_link)),
    };
    (status, caching, content, content_range, disposition, body).into_response()
}

/// As RFC 6266 advises: the name in plain ASCII for old clients, and then exactly.
fn attachment(name: &str) -> String {
    let plain = name.replace(|it| !matches!(it, ' '..='~') || "\"\\%/".contains(it), "_");
    let exact = utf8_percent_encode(name, ENCODED);
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}")
}
