//! Turning what a request produces into an HTTP response.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;
use toolsift_protocol::{
    client::Frames,
    wire::{Era, ErrorCode, Frame, RpcError, headers},
};

/// A quiet stream says something this often, so that nothing on the way gives up on it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// An error status with a JSON-RPC error as its body.
pub struct HttpError {
    status: StatusCode,
    reply: Box<Frame>,
    retry_after: Option<Duration>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let outcome = Err(RpcError::invalid_request(message.to_string(), None));
        Self::of(status, Frame::Response { id: Value::Null, outcome })
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn of(status: StatusCode, reply: Frame) -> Self {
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
        let retry = self
            .retry_after
            .map(|wait| [(header::RETRY_AFTER, wait.as_secs_f64().ceil().max(1.0).to_string())]);
        (required, retry, json(self.status, &self.reply)).into_response()
    }
}

/// Marks a response with the id of the request that its stream is to answer.
#[derive(Clone)]
pub struct Unanswered(pub Value);

impl Unanswered {
    /// An event that answers the request with this error.
    pub fn refusal(&self, message: &'static str) -> axum::body::Bytes {
        let outcome = Err(RpcError::invalid_request(message, None));
        event(Frame::Response { id: self.0.clone(), outcome }).into()
    }
}

fn event(frame: Frame) -> Vec<u8> {
    [b"event: message\ndata: ", &*frame.to_line(), b"\n"].concat()
}

fn json(status: StatusCode, frame: &Frame) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], frame.to_line()).into_response()
}

/// Plain JSON if the reply is the first thing to come, and otherwise an event stream. `guard`
/// lives until the response ends or its client goes away.
pub async fn relay(mut frames: Frames, era: Era, may_stream: bool, guard: impl Send + 'static) -> Response {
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

fn status(reply: &Frame, era: Era) -> StatusCode {
    let (Frame::Response { outcome: Err(error), .. }, Era::Modern) = (reply, era) else {
        return StatusCode::OK;
    };
    match error.code {
        ErrorCode::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

pub fn receive(frames: Frames, guard: impl Send + 'static) -> impl Stream<Item = Frame> + Send + 'static {
    stream::unfold((frames, guard), async |(mut frames, guard)| Some((frames.next().await?, (frames, guard))))
}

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
    // Some clients and gateways wait for a first byte before they report the response.
    let chunks = stream::once(async { Ok(b":\n\n".to_vec()) }).chain(chunks);
    let headers =
        [("content-type", headers::EVENT_STREAM), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks)).into_response()
}
