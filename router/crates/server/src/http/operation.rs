//! Routes for whoever runs the service.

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

/// Ready once every server has had its first chance to list. A server that fails does not make it unready.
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
        return Err(HttpError::forbidden(
            "metrics name every server, so they need a token without a profile",
        ));
    }
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, kind)], server.router.metrics()))
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}
