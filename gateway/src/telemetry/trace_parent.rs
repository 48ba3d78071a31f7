//! A W3C `traceparent`.

use std::collections::HashMap;
use std::fmt;

use axum::http::HeaderMap;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADER: &str = "traceparent";

#[derive(Debug, Clone)]
pub(crate) struct TraceParent(SpanContext);

impl TraceParent {
    /// A malformed one is ignored, as the standard asks.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let carrier = HashMap::from([(HEADER.to_owned(), text.to_owned())]);
        Self::of_context(
            &TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier),
        )
    }

    pub(crate) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(HEADER)?.to_str().ok()?)
    }

    /// `None` while spans are not exported.
    pub(super) fn of(span: &Span) -> Option<Self> {
        Self::of_context(&span.context())
    }

    fn of_context(context: &Context) -> Option<Self> {
        Some(context.span().span_context().clone()).filter(SpanContext::is_valid).map(Self)
    }

    pub(super) fn adopt(&self, span: &Span) {
        let _ = span.set_parent(Context::new().with_remote_span_context(self.0.clone()));
    }

    pub(super) fn link_from(&self, span: &Span) {
        span.add_link(self.0.clone());
    }

    pub(super) fn trace_id(&self) -> String {
        self.0.trace_id().to_string()
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.0.trace_id(), self.0.span_id(), self.0.trace_flags())
    }
}
