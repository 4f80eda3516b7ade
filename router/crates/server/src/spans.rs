//! Opens the `tracing` spans of incoming requests, and joins them to the caller's trace.

use axum::{
    extract::{MatchedPath, Request},
    http::Method,
    middleware::Next,
    response::Response,
};
use serde_json::Value;
use toolsift_protocol::{
    client::Client,
    wire::{self, Object},
};
use toolsift_telemetry::join_trace;
use toolsift_util::text::excerpt;
use tracing::{Instrument, Span, field::Empty, info_span};

use crate::http::header_text;

/// The most bytes of a request's method or id that a span holds. A client can make either of any length.
const MAX_FIELD_BYTES: usize = 64;

/// Returns the span of one MCP request.
pub fn request(client: &Client, id: &Value, method: &str, params: &Object) -> Span {
    let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
    let span = info_span!(
        "request",
        method = excerpt(method, MAX_FIELD_BYTES),
        id = excerpt(&id, MAX_FIELD_BYTES),
        client = client.id as i64,
        outcome = Empty,
        trace_id = Empty,
    );
    join_trace(&span, |name| wire::get_meta(params, name)?.as_str());
    span
}

/// The middleware that runs a POST to the sidecar in a span. A POST to `/mcp` gets this span only if it has a
/// `traceparent` header, because each MCP request has its own span, which may belong to a trace named in `_meta`.
pub async fn http(route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let is_traced = |route: &MatchedPath| {
        let is_mcp = route.as_str().starts_with("/mcp");
        request.method() == Method::POST && (!is_mcp || request.headers().contains_key("traceparent"))
    };
    let Some(route) = route.filter(is_traced) else { return next.run(request).await };
    let span = info_span!("http", route = route.as_str(), status = Empty, trace_id = Empty);
    join_trace(&span, |name| header_text(request.headers(), name));
    let response = next.run(request).instrument(span.clone()).await;
    span.record("status", i64::from(response.status().as_u16()));
    response
}
