//! Streamable HTTP at `/mcp`, for both eras.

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
    client::{ClientKind, Frames, Outbox},
    wire,
    wire::{BadFrame, Era, Frame, headers, meta},
};
use toolsift_util::limits;

use super::{
    HttpServer, JsonBody,
    reply::{self, HttpError, Unanswered},
};
use crate::{
    access::Principal,
    dialect, mirror,
    session::{Session, parse_batch},
};

type UrlQuery = Result<Query<HashMap<String, String>>, QueryRejection>;
type HttpResult = Result<Response, HttpError>;

fn text_of<'a>(given: &'a HeaderMap, name: &str) -> Option<&'a str> {
    given.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl HttpServer {
    fn session(
        &self,
        kind: ClientKind,
        principal: &Principal,
        profile: Option<Path<String>>,
        url: UrlQuery,
    ) -> Result<Arc<Session>, HttpError> {
        let Query(mut url) = url.map_err(|error| HttpError::bad_request(error.body_text()))?;
        let mut list_options = self.list_options.clone();
        let (query, limit) =
            (url.remove("query").filter(|query| !query.trim().is_empty()), url.remove("limit"));
        if query.is_some() || limit.is_some() {
            list_options.mode = Some(Mode::TopK);
        }
        list_options.query = query.or(list_options.query);
        let limit = limit.map(|limit| crate::read_top_k(&limit.into())).transpose();
        list_options.limit = limit.map_err(HttpError::bad_request)?.or(list_options.limit);
        let client = self.client(kind, principal, profile.map(|Path(name)| name))?;
        let (tasks, closing) = (self.tasks.clone(), self.closing.clone());
        Ok(Session::new(self.router.clone(), client, list_options, self.room_of(principal), tasks, closing))
    }

    fn find_session(
        &self,
        given: &HeaderMap,
        Principal { token, .. }: &Principal,
    ) -> Result<Arc<Session>, HttpError> {
        if text_of(given, headers::REVISION)
            .is_some_and(|revision| dialect::known_revision(&revision.into()).is_none())
        {
            return Err(HttpError::bad_request("unsupported MCP-Protocol-Version"));
        }
        let id = text_of(given, headers::SESSION)
            .ok_or_else(|| HttpError::bad_request("send initialize first, then its Mcp-Session-Id"))?;
        self.sessions.get(id, token).ok_or_else(|| {
            HttpError::new(StatusCode::NOT_FOUND, "this session has ended; send initialize again")
        })
    }
}

fn states_modern(given: &HeaderMap) -> bool {
    text_of(given, headers::REVISION)
        .and_then(|revision| dialect::known_revision(&revision.into()))
        .is_some_and(|revision| Era::of(&revision) == Era::Modern)
}

/// The frames that `start` and its tasks send. The channel closes when they have all ended.
fn collect(start: impl FnOnce(&Outbox)) -> Frames {
    let (outbox, frames) = Outbox::new();
    start(&outbox);
    frames
}

/// A request that stands alone is cancelled by closing its response.
struct EndOnDrop(Arc<Session>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

pub async fn post(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    profile: Option<Path<String>>,
    url: UrlQuery,
    given: HeaderMap,
    JsonBody(body, held): JsonBody,
) -> HttpResult {
    let may_stream = text_of(&given, "accept")
        .is_none_or(|accept| accept.contains(headers::EVENT_STREAM) || accept.contains("*/*"));
    let unreadable = |bad: Box<BadFrame>| HttpError::of(StatusCode::BAD_REQUEST, bad.into_reply());
    if let Some(items) = Frame::split_batch(&body).map_err(unreadable)? {
        let session = server.find_session(&given, &principal)?;
        server.charge(&principal, items.len()).await?;
        let items = parse_batch(&items);
        drop((body, held));
        let frames = collect(|outbox| session.accept_batch(items, outbox));
        return Ok(reply::relay(frames, Era::Legacy, may_stream, ()).await);
    }
    let frame = Frame::parse(&body).map_err(unreadable)?;
    drop(body);
    let unanswered =
        if let Frame::Request { id, .. } = &frame { Some(Extension(Unanswered(id.clone()))) } else { None };
    if unanswered.is_some() {
        server.charge(&principal, 1).await?;
    }
    // From here on, the session counts it.
    drop(held);

    let stands_alone = |params| {
        let stated = wire::meta_of(params, meta::REVISION);
        states_modern(&given)
            || stated.is_some_and(|stated| {
                dialect::known_revision(stated).is_none_or(|revision| Era::of(&revision) == Era::Modern)
            })
    };
    match &frame {
        Frame::Request { method, params, .. }
            if method == "initialize" && wire::meta_of(params, meta::REVISION).is_none() =>
        {
            let session = server.session(ClientKind::Session, &principal, profile, url)?;
            let full = || {
                let message =
                    format!("past the limit of {} sessions for one token", limits::SESSIONS_PER_TOKEN);
                HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            };
            let id = server.sessions.insert(session.clone()).ok_or_else(full)?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            Ok(([(headers::SESSION, id)], reply::relay(frames, Era::Legacy, may_stream, ()).await)
                .into_response())
        }
        Frame::Request { id, method, params, arguments }
            if method == "server/discover" || stands_alone(params) =>
        {
            let error = |status, error| {
                HttpError::of(status, Frame::Response { id: id.clone(), outcome: Err(error) })
            };
            mirror::check(&server.router.servers.catalog(), &given, method, params, arguments.as_ref())
                .map_err(|mismatch| error(StatusCode::BAD_REQUEST, mismatch))?;
            if method == "initialize" {
                return Err(error(StatusCode::NOT_FOUND, wire::method_not_found(method)));
            }
            let session = server.session(ClientKind::Request, &principal, profile, url)?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            Ok((unanswered, reply::relay(frames, Era::Modern, may_stream, EndOnDrop(session)).await)
                .into_response())
        }
        Frame::Notification { .. } if states_modern(&given) => Ok(StatusCode::ACCEPTED.into_response()),
        _ => {
            let session = server.find_session(&given, &principal)?;
            let frames = collect(|outbox| session.accept(frame, outbox));
            Ok((unanswered, reply::relay(frames, Era::Legacy, may_stream, ()).await).into_response())
        }
    }
}

/// A legacy session's stream for what belongs to no request.
pub async fn get(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
) -> HttpResult {
    let session = session_only(&server, &principal, &given)?;
    let (outbox, frames) = Outbox::new();
    session.client.state.lock().outbox = Some(outbox);
    Ok(reply::events(reply::receive(frames, ()).take_until(server.closing.clone().cancelled_owned())))
}

pub async fn delete(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
) -> HttpResult {
    session_only(&server, &principal, &given)?;
    server.sessions.end(text_of(&given, headers::SESSION).unwrap_or_default(), &principal.token);
    Ok(StatusCode::OK.into_response())
}

fn session_only(
    server: &HttpServer,
    principal: &Principal,
    given: &HeaderMap,
) -> Result<Arc<Session>, HttpError> {
    if states_modern(given) || !given.contains_key(headers::SESSION) {
        return Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "without a session, use POST"));
    }
    server.find_session(given, principal)
}
