//! The HTTP client that rmcp's Streamable HTTP transport runs on. It passes every message through the tap.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::http::{HeaderName, HeaderValue};
use futures::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
        StreamableHttpError, StreamableHttpPostResponse as PostResponse,
    },
};
use sse_stream::Sse;
use toolsift_protocol::wire::{ErrorCode, Frame, RpcError, headers};
use toolsift_util::{limits, text};

use super::{NeverArrived, arrival::Refusal, http};
use crate::{
    request::InFlight,
    tap::{OutgoingMessage, Tap},
};

type Error = StreamableHttpError<io::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type EventStream = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub struct Streamable {
    pub http: http::HttpClient,
    pub url: reqwest::Url,
    pub tap: Arc<Tap>,
}

impl Streamable {
    pub fn transport(&self) -> StreamableHttpClientTransport<Self> {
        // rmcp gets a placeholder URI, because it logs the URI and the real one may contain a key.
        let config = StreamableHttpClientTransportConfig::with_uri("upstream")
            .max_concurrent_requests(2 * limits::CALLS_PER_SERVER)
            // A server that lost its session has restarted, so a new link is needed to list and subscribe
            // again.
            .reinit_on_expired_session(false);
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    fn request(&self, method: Method, session: Option<&str>, extra: Headers) -> RequestBuilder {
        let mut request =
            self.http.client.request(method, self.url.clone()).headers(extra.into_iter().collect());
        if let Some(session) = session {
            request = request.header(headers::SESSION, session);
        }
        request.header("accept", "application/json, text/event-stream")
    }

    /// Delivers the events of `response` to the tap, and returns the stream of stand-in events for rmcp.
    fn events(&self, response: Response, call: Option<Arc<InFlight>>) -> EventStream {
        let tap = self.tap.clone();
        let refused = call.clone();
        let refuse = move || {
            if let Some(call) = &refused {
                call.fail(&limits::message_too_large());
            }
        };
        let stand_ins = move |event: Result<Sse, SseError>| match event {
            Ok(mut event) => {
                let is_message = event.event.as_deref().is_none_or(|kind| kind == "message");
                let data = event.data.take().filter(|_| is_message);
                let messages = data.map(|data| tap.inbound(&data, call.as_ref())).unwrap_or_default();
                let to_event = |message| Sse { data: serde_json::to_string(&message).ok(), ..Sse::default() };
                let messages = messages.into_iter().map(to_event);
                // The original event is passed on without its data, because rmcp resumes a broken stream from
                // the event's id.
                std::iter::once(event).chain(messages).map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        };
        let tap = self.tap.clone();
        let paced = move |event| {
            let tap = tap.clone();
            async move {
                tap.wait_for_client().await;
                event
            }
        };
        http::events(response, refuse).then(paced).map(stand_ins).flat_map(futures::stream::iter).boxed()
    }

    /// Handles an error status in the response to a POST. Decides whether the request arrived, whether the
    /// link must be retired, and what rmcp is told.
    async fn handle_refusal(
        &self,
        refusal: Refusal,
        message: &ClientJsonRpcMessage,
        outgoing: &OutgoingMessage,
        session: Option<&str>,
    ) -> Result<PostResponse, Error> {
        let status = refusal.status;
        let id = outgoing.id;
        let has_other_cause =
            || status == StatusCode::TOO_MANY_REQUESTS || refusal.missing_scopes().is_some();
        if session.is_some() && !has_other_cause() {
            self.tap.is_session_in_doubt.store(true, Relaxed);
        }
        let ping_status = refusal.ping_refusal.as_ref().map(|ping| ping.status);
        let has_ended = session.is_some()
            && status != StatusCode::UNAUTHORIZED
            && ping_status.is_some_and(|status| status.is_client_error());
        let (proof, reason) = if has_ended {
            (NeverArrived::if_session_ended(&refusal, id), "it no longer knows the session".into())
        } else {
            let reason = self.http.describe_refusal(&refusal, refusal.body());
            (NeverArrived::if_unauthorized(&refusal, id), reason)
        };
        // A call that lacks a scope does not retire the link, because the login may suffice for the server's
        // other tools.
        let lacks_scope = proof.is_some() && outgoing.call.is_some() && status == StatusCode::FORBIDDEN;
        if !lacks_scope && (has_ended || proof.is_some() || ping_status == Some(StatusCode::UNAUTHORIZED)) {
            self.tap.retire(&reason);
        }
        if let Some(answer) = refusal.answer_to(id) {
            return self.reply(&answer, outgoing, None);
        }
        if let Some(proof) = proof {
            outgoing.never_arrived(proof);
            return Err(failed(outgoing, reason));
        }
        let JsonRpcMessage::Request(request) = message else { return Err(failed(outgoing, reason)) };
        let error = match Frame::parse(refusal.body()) {
            Ok(Frame::Response { outcome: Err(error), .. }) => error,
            // Reporting a refused handshake as a JSON-RPC error makes rmcp try `initialize`, and toolsift try
            // HTTP+SSE.
            _ if status.is_client_error() && !matches!(request.request, ClientRequest::CustomRequest(_)) => {
                RpcError::invalid_request(reason, None)
            }
            _ => return Err(failed(outgoing, reason)),
        };
        // An error from the server's HTTP layer has no id or a made-up id, so the request's id is used.
        let reply = Frame::Response { id: request.id.clone().into_json_value(), outcome: Err(error) };
        self.reply(&text::from_bytes(reply.to_line()), outgoing, None)
    }

    /// Delivers a JSON response `body` to the tap, and returns the stand-in reply for rmcp.
    fn reply(
        &self,
        body: &str,
        outgoing: &OutgoingMessage,
        session: Option<String>,
    ) -> Result<PostResponse, Error> {
        match self.tap.inbound(body, outgoing.call.as_ref()).pop() {
            Some(message) => Ok(PostResponse::Json(message, session)),
            None => Err(failed(outgoing, "its reply is not JSON-RPC; check its \"url\"".into())),
        }
    }
}

/// Fails the call of `outgoing`, and returns the same `reason` as an error for rmcp.
fn failed(outgoing: &OutgoingMessage, reason: String) -> Error {
    outgoing.fail(&reason);
    Error::Client(io::Error::other(reason))
}

/// Returns true if `body` is a JSON-RPC error that does not blame the request's method or params.
fn is_servers_own_error(body: &str) -> bool {
    const MAX_BYTES: usize = 4 << 10;
    let blames_request =
        |error: &RpcError| [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND].contains(&error.code);
    body.len() <= MAX_BYTES
        && body.contains("\"error\"")
        && matches!(Frame::parse(body), Ok(Frame::Response { outcome: Err(error), .. }) if !blames_request(&error))
}

fn client_error(error: http::SendError) -> Error {
    Error::Client(io::Error::other(error.describe()))
}

impl StreamableHttpClient for Streamable {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        extra: Headers,
    ) -> Result<PostResponse, Error> {
        let mut outgoing = self.tap.outbound(&message);
        let mut request =
            self.request(Method::POST, session.as_deref(), extra).header("content-type", "application/json");
        if let (Some(call), None) = (&outgoing.call, &session) {
            request = request.headers(call.request.headers.clone());
        }
        if !outgoing.begin() {
            return Err(failed(&outgoing, "withdrawn".into()));
        }
        let request = request.body(std::mem::take(&mut outgoing.line));
        let response = match self.http.send(request, outgoing.id).await {
            Ok(Ok(response)) => response,
            Ok(Err(refusal)) => {
                return self.handle_refusal(refusal, &message, &outgoing, session.as_deref()).await;
            }
            Err(error) => {
                let proof = NeverArrived::if_unconnected(&error);
                let reason = error.describe();
                if let Some(proof) = proof {
                    outgoing.never_arrived(proof);
                    self.tap.retire(&reason);
                }
                return Err(failed(&outgoing, reason));
            }
        };
        if !matches!(message, JsonRpcMessage::Request(_)) || response.status() == StatusCode::ACCEPTED {
            return Ok(PostResponse::Accepted);
        }
        let has_session = session.is_some();
        let session =
            response.headers().get(headers::SESSION).and_then(|id| Some(id.to_str().ok()?.to_owned()));
        if http::is_event_stream(&response) {
            return Ok(PostResponse::Sse(self.events(response, outgoing.call), session));
        }
        self.tap.wait_for_client().await;
        let body = http::body(response).await.map_err(|reason| failed(&outgoing, reason))?;
        if has_session && is_servers_own_error(&body) {
            self.tap.is_session_in_doubt.store(true, Relaxed);
        }
        self.reply(&body, &outgoing, session)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        extra: Headers,
    ) -> Result<EventStream, Error> {
        let mut request = self.request(Method::GET, session.as_deref(), extra);
        if let Some(last_event) = last_event {
            request = request.header("last-event-id", last_event);
        }
        match self.http.send(request, None).await {
            Ok(Ok(response)) if http::is_event_stream(&response) => Ok(self.events(response, None)),
            Ok(Err(refusal)) if refusal.status.is_server_error() => {
                Err(Error::Client(io::Error::other("the server is failing")))
            }
            // Any other error would make rmcp keep retrying, and a call to a dead server would wait for its
            // whole timeout.
            Ok(_) => Err(Error::ServerDoesNotSupportSse),
            Err(error) if error.is_before_sending() => {
                self.tap.retire(&error.describe());
                Err(Error::SessionExpired)
            }
            Err(error) => Err(client_error(error)),
        }
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        extra: Headers,
    ) -> Result<(), Error> {
        let request = self.request(Method::DELETE, Some(&session), extra);
        self.http.send(request, None).await.map(drop).map_err(client_error)
    }
}
