//! The routes for operators: health and readiness probes, metrics, and the OpenAPI document.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};

use super::{HttpError, HttpServer};
use crate::access::Principal;

pub async fn health() -> &'static str {
    "ok\n"
}

/// Reports ready once toolsift has tried to list every upstream's tools. An upstream that failed does not
/// make toolsift unready.
pub async fn readiness(State(server): State<Arc<HttpServer>>) -> (StatusCode, &'static str) {
    let servers = &server.router.servers;
    if server.closing.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if servers.health(&servers.catalog()).iter().any(|health| !health.tried) {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

pub async fn metrics(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
) -> Result<impl IntoResponse, HttpError> {
    if principal.profile.is_some() {
        let reason = "metrics name every server, so they need a token without a profile";
        return Err(HttpError::forbidden(reason));
    }
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, kind)], server.router.metrics()))
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}
