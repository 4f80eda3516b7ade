//! Builds HTTP responses: errors, JSON replies and event streams.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;
use toolsift_protocol::{
    client::OutboxReceiver,
    wire::{Era, ErrorCode, Frame, headers},
};

use super::header_text;
use crate::session::invalid_request;

/// How often an idle event stream sends a comment line, so that no proxy or client closes the stream.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// An HTTP error response whose body is a JSON-RPC error.
pub struct HttpError {
    status: StatusCode,
    reply: Box<Frame>,
    retry_after: Option<Duration>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self::from_frame(status, invalid_request(Value::Null, message))
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn from_frame(status: StatusCode, reply: Frame) -> Self {
        Self { status, reply: Box::new(reply), retry_after: None }
    }

    pub fn too_many(message: String, retry_after: Duration) -> Self {
        Self { retry_after: Some(retry_after), ..Self::new(StatusCode::TOO_MANY_REQUESTS, message) }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let required = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::METHOD_NOT_ALLOWED => Some([(header::ALLOW, "POST")]),
            _ => None,
        };
        let seconds = self.retry_after.map(|wait| wait.as_secs_f64().ceil().max(1.0));
        let retry = seconds.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
        (required, retry, json(self.status, &self.reply)).into_response()
    }
}

/// A response extension that holds the id of the request that the response's event stream will answer.
#[derive(Clone)]
pub struct PendingRequest(pub Value);

impl PendingRequest {
    /// Returns a server-sent event that answers the request with an error.
    pub fn refusal(&self, message: &'static str) -> axum::body::Bytes {
        event(invalid_request(self.0.clone(), message)).into()
    }
}

fn event(frame: Frame) -> Vec<u8> {
    [b"event: message\ndata: ", &*frame.to_line(), b"\n"].concat()
}

fn json(status: StatusCode, frame: &Frame) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], frame.to_line()).into_response()
}

/// Turns a request's frames into its response: plain JSON if the reply is the first frame and comes within
/// [`KEEP_ALIVE`], and otherwise an event stream. A client whose `Accept` header rules out streams gets only
/// the reply.
///
/// `guard` is dropped when the response ends or the client disconnects.
pub async fn relay(
    mut frames: OutboxReceiver,
    era: Era,
    given: &HeaderMap,
    guard: impl Send + 'static,
) -> Response {
    let may_stream = header_text(given, "accept")
        .is_none_or(|accept| accept.contains(headers::EVENT_STREAM) || accept.contains("*/*"));
    loop {
        let first = match timeout(KEEP_ALIVE, frames.next()).await {
            Ok(None) => return StatusCode::ACCEPTED.into_response(),
            Ok(Some(reply @ (Frame::Response { .. } | Frame::Batch(_)))) => {
                return json(status(&reply, era), &reply);
            }
            Ok(first) => first,
            Err(_) => None,
        };
        if may_stream {
            return events(stream::iter(first).chain(receive(frames, guard)));
        }
    }
}

/// Returns the HTTP status for a reply. Protocol 2026-07-28 gives some JSON-RPC errors a status other than
/// 200.
fn status(reply: &Frame, era: Era) -> StatusCode {
    let (Frame::Response { outcome: Err(error), .. }, Era::Modern) = (reply, era) else {
        return StatusCode::OK;
    };
    match error.code {
        ErrorCode::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => StatusCode::BAD_REQUEST,
        ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// Turns `frames` into a stream that keeps `guard` alive until the stream is dropped.
pub fn receive(
    frames: OutboxReceiver,
    guard: impl Send + 'static,
) -> impl Stream<Item = Frame> + Send + 'static {
    stream::unfold((frames, guard), async |(mut frames, guard)| Some((frames.next().await?, (frames, guard))))
}

/// Returns a response that sends `frames` as server-sent events.
pub fn events(frames: impl Stream<Item = Frame> + Send + 'static) -> Response {
    let chunks = stream::unfold(frames.boxed(), move |mut frames| async move {
        let chunk = match timeout(KEEP_ALIVE, frames.next()).await {
            Ok(None) => return None,
            Ok(Some(Frame::Batch(replies))) => replies.into_iter().flat_map(event).collect(),
            Ok(Some(frame)) => event(frame),
            Err(_) => b":\n\n".to_vec(),
        };
        Some((Ok::<_, Infallible>(chunk), frames))
    });
    // The stream starts with a comment line, because some clients and gateways report a response only after
    // its first byte.
    let chunks = stream::once(async { Ok(b":\n\n".to_vec()) }).chain(chunks);
    let headers =
        [("content-type", headers::EVENT_STREAM), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks)).into_response()
}
