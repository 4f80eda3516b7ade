//! Reads a request's body, within the size limit of one message and the byte budget of the request's access
//! token.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{BodyDataStream, HttpBody},
    extract::{FromRequest, Request},
    http::StatusCode,
};
use futures::StreamExt;
use tokio::time::timeout;
use toolsift_protocol::wire::headers;
use toolsift_util::{Reservation, limits, text};

use super::{HttpError, HttpServer, header_text};
use crate::access::Principal;

/// A request's JSON body as text, with the reservation that counts the body against its access token's byte
/// budget until the reservation is dropped.
pub struct JsonBody(pub String, pub Reservation);

impl FromRequest<Arc<HttpServer>> for JsonBody {
    type Rejection = HttpError;

    async fn from_request(request: Request, server: &Arc<HttpServer>) -> Result<Self, HttpError> {
        // JSON is required because a web page cannot send that content type to another origin without a CORS
        // preflight.
        let content_type = header_text(request.headers(), "content-type").unwrap_or_default();
        let is_json = content_type.to_ascii_lowercase().starts_with("application/json");
        let principal = request.extensions().get::<Principal>().cloned().unwrap_or_default();
        // The body may be the client's answer to an upstream's question. The rate limit never applies to such
        // an answer, whatever its size.
        let session_id = header_text(request.headers(), headers::SESSION);
        let session = session_id.and_then(|id| server.sessions.get(id, &principal.token));
        let may_be_answer = session.is_some_and(|session| session.client.has_pending_question());
        let mut over_rate = server.over_rate(&principal).filter(|_| !may_be_answer);
        let declared = request.body().size_hint().lower() as usize;
        let mut chunks = request.into_body().into_data_stream();
        let mut bytes = Vec::new();
        let mut reservation = server.budget_of(&principal).reserve(0);
        let stalled = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming");
        let refusal = loop {
            if !is_json {
                let advice = "Content-Type must be application/json";
                break HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice);
            }
            let Some(chunk) = timeout(limits::NEXT_REQUEST_TIMEOUT, chunks.next()).await.map_err(stalled)?
            else {
                return Ok(Self(text::from_bytes(bytes), reservation));
            };
            let chunk = chunk.map_err(HttpError::bad_request)?;
            // The whole declared length is reserved at once. Otherwise, bodies that arrive together could all
            // run out of budget halfway.
            let needed = declared.max(bytes.len() + chunk.len());
            if needed > limits::MESSAGE_BYTES {
                break HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, limits::message_too_large());
            }
            if let Some(refusal) = over_rate.take_if(|_| needed > limits::SMALL_BODY_BYTES) {
                break refusal;
            }
            if needed > limits::SMALL_BODY_BYTES && !reservation.try_grow_to(needed) {
                break HttpError::too_many(limits::too_much_in_flight(), Duration::from_secs(1));
            }
            bytes.reserve(needed - bytes.len());
            bytes.extend_from_slice(&chunk);
        };
        drop((bytes, reservation));
        discard(chunks).await;
        Err(refusal)
    }
}

/// Reads and drops the rest of a refused body, up to a limit. A client that is cut off while it sends would
/// see a broken pipe instead of the refusal.
async fn discard(mut chunks: BodyDataStream) {
    let mut bytes = 0;
    while let Ok(Some(Ok(chunk))) = timeout(limits::FIRST_REQUEST_TIMEOUT, chunks.next()).await
        && bytes <= 2 * limits::MESSAGE_BYTES
    {
        bytes += chunk.len();
    }
}
