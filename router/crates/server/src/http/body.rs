//! Reading a request's body, within the limits of one message and of all that its token has in flight.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, Request},
    http::{StatusCode, header},
};
use futures::StreamExt;
use tokio::time::timeout;
use toolsift_protocol::wire::headers;
use toolsift_util::{Held, limits, text};

use super::{HttpError, HttpServer};
use crate::access::Principal;

/// A body of JSON, as text. It counts against its token until the second field is dropped.
pub struct JsonBody(pub String, pub Held);

impl FromRequest<Arc<HttpServer>> for JsonBody {
    type Rejection = HttpError;

    async fn from_request(request: Request, server: &Arc<HttpServer>) -> Result<Self, HttpError> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        // A web page cannot send this type to another origin without a CORS preflight.
        let is_json = kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("application/json"));
        let principal = request.extensions().get::<Principal>().cloned().unwrap_or_default();
        let room = server.room_of(&principal);
        // An answer to a server's question is free, however long it is.
        let session = request.headers().get(headers::SESSION).and_then(|id| id.to_str().ok());
        let session = session.and_then(|id| server.sessions.get(id, &principal.token));
        let may_be_answer = session.is_some_and(|session| session.client.is_asked());
        let mut over_rate = server.over_rate(&principal).filter(|_| !may_be_answer);
        let declared = request.body().size_hint().lower() as usize;
        let (mut chunks, mut bytes, mut held) =
            (request.into_body().into_data_stream(), Vec::new(), room.hold(0));
        let stalled = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming");
        let refusal = loop {
            if !is_json {
                let advice = "Content-Type must be application/json";
                break HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice);
            }
            let Some(chunk) = timeout(limits::NEXT_REQUEST, chunks.next()).await.map_err(stalled)? else {
                return Ok(Self(text::from_bytes(bytes), held));
            };
            let chunk = chunk.map_err(HttpError::bad_request)?;
            // All of a declared length is taken at once, so bodies that come together do not all stop halfway.
            let needed = declared.max(bytes.len() + chunk.len());
            if needed > limits::MESSAGE_BYTES {
                break HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, limits::message_too_large());
            }
            if let Some(refusal) = over_rate.take_if(|_| needed > limits::SMALL_BODY) {
                break refusal;
            }
            if needed > limits::SMALL_BODY && !held.try_grow_to(needed) {
                break HttpError::too_many(limits::too_much_in_flight(), Duration::from_secs(1));
            }
            bytes.reserve(needed - bytes.len());
            bytes.extend_from_slice(&chunk);
        };
        drop((bytes, held));
        discard(Body::from_stream(chunks)).await;
        Err(refusal)
    }
}

/// A client that is cut off while it sends would see a broken pipe, and not the refusal.
async fn discard(body: Body) {
    let (mut chunks, mut bytes) = (body.into_data_stream(), 0);
    while let Ok(Some(Ok(chunk))) = timeout(limits::FIRST_REQUEST, chunks.next()).await
        && bytes <= 2 * limits::MESSAGE_BYTES
    {
        bytes += chunk.len();
    }
}
