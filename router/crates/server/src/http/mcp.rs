//! The MCP endpoint `/mcp`, which speaks Streamable HTTP in every supported protocol revision.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use toolsift_config::Mode;
use toolsift_protocol::{
    client::{ClientKind, Outbox, OutboxReceiver},
    wire,
    wire::{BadFrame, Era, Frame, headers, meta},
};

use super::{
    HttpServer, JsonBody, header_text,
    reply::{self, HttpError, PendingRequest},
};
use crate::{
    access::Principal,
    dialect, mirrored_headers,
    session::{Session, parse_batch},
};

type UrlQuery = Result<Query<HashMap<String, String>>, QueryRejection>;
type HttpResult = Result<Response, HttpError>;

impl HttpServer {
    /// Creates a session with the profile and the list options in the request's URL.
    fn new_session(
        &self,
        kind: ClientKind,
        principal: &Principal,
        profile: Option<Path<String>>,
        url: UrlQuery,
    ) -> Result<Arc<Session>, HttpError> {
        let Query(mut url) = url.map_err(|error| HttpError::bad_request(error.body_text()))?;
        let mut list_options = self.list_options.clone();
        if let Some(query) = url.remove("query").filter(|query| !query.trim().is_empty()) {
            list_options.query = Some(query);
            list_options.mode = Some(Mode::TopK);
        }
        if let Some(limit) = url.remove("limit") {
            list_options.limit = Some(crate::read_top_k(&limit.into()).map_err(HttpError::bad_request)?);
            list_options.mode = Some(Mode::TopK);
        }
        let client = self.client(kind, principal, profile.map(|Path(name)| name))?;
        let budget = self.budget_of(principal);
        let router = self.router.clone();
        Ok(Session::new(router, client, list_options, budget, self.tasks.clone(), self.closing.clone()))
    }

    /// Returns the legacy session that the request's `Mcp-Session-Id` header names.
    fn find_session(&self, given: &HeaderMap, principal: &Principal) -> Result<Arc<Session>, HttpError> {
        if given.contains_key(headers::REVISION) && stated_era(given).is_none() {
            return Err(HttpError::bad_request("unsupported MCP-Protocol-Version"));
        }
        let id = header_text(given, headers::SESSION)
            .ok_or_else(|| HttpError::bad_request("send initialize first, then its Mcp-Session-Id"))?;
        let ended = || HttpError::new(StatusCode::NOT_FOUND, "this session has ended; send initialize again");
        self.sessions.get(id, &principal.token).ok_or_else(ended)
    }

    /// Returns the session for a GET or a DELETE. Both methods are allowed only within a legacy session.
    fn require_session(&self, given: &HeaderMap, principal: &Principal) -> Result<Arc<Session>, HttpError> {
        if stated_era(given) == Some(Era::Modern) || !given.contains_key(headers::SESSION) {
            return Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "without a session, use POST"));
        }
        self.find_session(given, principal)
    }
}

/// Returns the era of the revision in the `MCP-Protocol-Version` header, or `None` if the header is missing
/// or names an unknown revision.
fn stated_era(given: &HeaderMap) -> Option<Era> {
    let revision = dialect::known_revision(&header_text(given, headers::REVISION)?.into())?;
    Some(Era::from_revision(&revision))
}

/// Runs `start` with a new outbox, and returns the frames sent to that outbox. The frames end when `start`
/// and all the tasks that it spawned have finished.
fn collect(start: impl FnOnce(&Outbox)) -> OutboxReceiver {
    let (outbox, frames) = Outbox::new();
    start(&outbox);
    frames
}

/// Ends a session when dropped. A client cancels a sessionless request by closing the response, which drops
/// this guard.
struct EndOnDrop(Arc<Session>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Handles a POST, which carries one JSON-RPC message or a batch.
pub async fn post(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    profile: Option<Path<String>>,
    url: UrlQuery,
    given: HeaderMap,
    JsonBody(body, reservation): JsonBody,
) -> HttpResult {
    let unreadable = |bad: Box<BadFrame>| HttpError::from_frame(StatusCode::BAD_REQUEST, bad.into_reply());
    if let Some(items) = Frame::split_batch(&body).map_err(unreadable)? {
        let session = server.find_session(&given, &principal)?;
        server.charge(&principal, items.len()).await?;
        let items = parse_batch(&items);
        drop((body, reservation));
        let frames = collect(|outbox| session.accept_batch(items, outbox));
        return Ok(reply::relay(frames, Era::Legacy, &given, ()).await);
    }
    let frame = Frame::parse(&body).map_err(unreadable)?;
    drop(body);
    let mut pending = None;
    if let Frame::Request { id, .. } = &frame {
        pending = Some(Extension(PendingRequest(id.clone())));
        server.charge(&principal, 1).await?;
    }
    // The session makes its own reservation for the parsed request, so the body's reservation can end.
    drop(reservation);

    let has_modern_header = stated_era(&given) == Some(Era::Modern);
    let is_legacy =
        |name| dialect::known_revision(name).is_some_and(|known| Era::from_revision(&known) == Era::Legacy);
    let is_sessionless =
        |params| has_modern_header || !wire::get_meta(params, meta::REVISION).is_none_or(is_legacy);
    match &frame {
        Frame::Request { method, params, .. }
            if method == "initialize" && wire::get_meta(params, meta::REVISION).is_none() =>
        {
            let session = server.new_session(ClientKind::Session, &principal, profile, url)?;
            let id = server.sessions.insert(session.clone())?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            let response = reply::relay(frames, Era::Legacy, &given, ()).await;
            Ok(([(headers::SESSION, id)], response).into_response())
        }
        Frame::Request { id, method, params, arguments }
            if method == "server/discover" || is_sessionless(params) =>
        {
            let error = |status, error| {
                HttpError::from_frame(status, Frame::Response { id: id.clone(), outcome: Err(error) })
            };
            mirrored_headers::check(&server.router.servers, &given, method, params, arguments.as_ref())
                .map_err(|mismatch| error(StatusCode::BAD_REQUEST, mismatch))?;
            if method == "initialize" {
                return Err(error(StatusCode::NOT_FOUND, wire::method_not_found(method)));
            }
            let session = server.new_session(ClientKind::Request, &principal, profile, url)?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            Ok((pending, reply::relay(frames, Era::Modern, &given, EndOnDrop(session)).await).into_response())
        }
        Frame::Notification { .. } if has_modern_header => Ok(StatusCode::ACCEPTED.into_response()),
        _ => {
            let session = server.find_session(&given, &principal)?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            Ok((pending, reply::relay(frames, Era::Legacy, &given, ()).await).into_response())
        }
    }
}

/// Handles a GET, which opens a legacy session's event stream for the messages that belong to no request.
pub async fn get(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
) -> HttpResult {
    let session = server.require_session(&given, &principal)?;
    let (outbox, frames) = Outbox::new();
    session.client.state.lock().outbox = Some(outbox);
    Ok(reply::events(reply::receive(frames, ()).take_until(server.closing.clone().cancelled_owned())))
}

/// Handles a DELETE, which ends a legacy session.
pub async fn delete(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
) -> HttpResult {
    server.require_session(&given, &principal)?;
    server.sessions.end(header_text(&given, headers::SESSION).unwrap_or_default(), &principal.token);
    Ok(StatusCode::OK.into_response())
}
