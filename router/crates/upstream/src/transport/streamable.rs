//! The HTTP client under rmcp's Streamable HTTP transport.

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
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
            StreamableHttpPostResponse as Reply,
        },
    },
};
use sse_stream::Sse;
use toolsift_protocol::wire::{ErrorCode, Frame, RpcError, headers};
use toolsift_util::limits;

use super::{NeverArrived, arrival::Refusal, http};
use crate::{
    request::InFlight,
    tap::{Outgoing, Tap},
};

type Error = StreamableHttpError<io::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Streamable {
    pub http: http::HttpClient,
    pub url: reqwest::Url,
    pub tap: Arc<Tap>,
}

impl Streamable {
    pub fn transport(&self) -> StreamableHttpClientTransport<Self> {
        // rmcp logs the URI that it is given, and the real one may hold a key.
        let config = StreamableHttpClientTransportConfig::with_uri("upstream")
            .max_concurrent_requests(2 * limits::CALLS_PER_SERVER)
            // A server that lost its session has restarted. A new link lists and subscribes again.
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

    fn events(
        &self,
        response: Response,
        call: Option<Arc<InFlight>>,
    ) -> BoxStream<'static, Result<Sse, SseError>> {
        let (tap, refused) = (self.tap.clone(), call.clone());
        let refuse = move || refused.iter().for_each(|call| call.fail(&limits::message_too_large()));
        let stand_ins = move |event: Result<Sse, SseError>| match event {
            Ok(mut event) => {
                let data =
                    event.data.take().filter(|_| event.event.as_deref().is_none_or(|kind| kind == "message"));
                let messages = data.map(|data| tap.inbound(&data, call.as_ref())).unwrap_or_default();
                let messages = messages
                    .into_iter()
                    .map(|message| Sse { data: serde_json::to_string(&message).ok(), ..Sse::default() });
                // The emptied event keeps its id, from which rmcp resumes a broken stream.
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

    async fn refusal(
        &self,
        refusal: Refusal,
        message: &ClientJsonRpcMessage,
        outgoing: &Outgoing,
        session: Option<&str>,
    ) -> Result<Reply, Error> {
        let (status, id) = (refusal.status, outgoing.id);
        if session.is_some() && status != StatusCode::TOO_MANY_REQUESTS && refusal.missing_scopes().is_none()
        {
            self.tap.is_session_in_doubt.store(true, Relaxed);
        }
        let of_ping = refusal.of_ping.as_ref().map(|ping| ping.status);
        let has_ended = session.is_some()
            && status != StatusCode::UNAUTHORIZED
            && of_ping.is_some_and(|status| status.is_client_error());
        let (proof, reason) = if has_ended {
            (NeverArrived::if_session_ended(&refusal, id), "it no longer knows the session".into())
        } else {
            (
                NeverArrived::if_unauthorized(&refusal, id),
                self.http.describe_refusal(&refusal, refusal.body()),
            )
        };
        if proof.is_some()
            && let Some(call) = outgoing.call.as_ref().filter(|_| status == StatusCode::FORBIDDEN)
        {
            // The server's other tools may need no more than the login has.
            proof.into_iter().for_each(|proof| call.never_arrived(proof));
            return Err(failed(outgoing, reason));
        }
        if has_ended || proof.is_some() || of_ping == Some(StatusCode::UNAUTHORIZED) {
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
            // As a JSON-RPC error, it makes rmcp try `initialize`, and toolsift the older transport.
            _ if status.is_client_error() && !matches!(request.request, ClientRequest::CustomRequest(_)) => {
                RpcError::invalid_request(reason, None)
            }
            _ => return Err(failed(outgoing, reason)),
        };
        // Errors of the HTTP layer carry no id, or a made-up one.
        let reply =
            Frame::Response { id: request.id.clone().into_json_value(), outcome: Err(error) }.to_line();
        self.reply(&toolsift_util::text::from_bytes(reply), outgoing, None)
    }

    fn reply(&self, body: &str, outgoing: &Outgoing, session: Option<String>) -> Result<Reply, Error> {
        match self.tap.inbound(body, outgoing.call.as_ref()).pop() {
            Some(message) => Ok(Reply::Json(message, session)),
            None => Err(failed(outgoing, "its reply is not JSON-RPC; check its \"url\"".into())),
        }
    }
}

fn failed(outgoing: &Outgoing, reason: String) -> Error {
    outgoing.call.iter().for_each(|call| call.fail(&reason));
    Error::Client(io::Error::other(reason))
}

/// Whether `body` is a JSON-RPC error that does not blame the request's method or params.
fn is_servers_own_error(body: &str) -> bool {
    const LONGEST: usize = 4 << 10;
    let blames_request =
        |error: &RpcError| [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND].contains(&error.code);
    body.len() <= LONGEST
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
    ) -> Result<Reply, Error> {
        let mut outgoing = self.tap.outbound(&message);
        let mut request =
            self.request(Method::POST, session.as_deref(), extra).header("content-type", "application/json");
        if let (Some(call), None) = (&outgoing.call, &session) {
            request = request.headers(call.request.headers.clone());
        }
        if !outgoing.begin() {
            return Err(failed(&outgoing, "withdrawn".into()));
        }
        let response =
            match self.http.send(request.body(std::mem::take(&mut outgoing.line)), outgoing.id).await {
                Ok(Ok(response)) => response,
                Ok(Err(refusal)) => {
                    return self.refusal(refusal, &message, &outgoing, session.as_deref()).await;
                }
                Err(error) => {
                    let (proof, reason) = (NeverArrived::if_unconnected(&error), error.describe());
                    if let Some(proof) = proof {
                        outgoing.never_arrived(proof);
                        self.tap.retire(&reason);
                    }
                    return Err(failed(&outgoing, reason));
                }
            };
        if !matches!(message, JsonRpcMessage::Request(_)) || response.status() == StatusCode::ACCEPTED {
            return Ok(Reply::Accepted);
        }
        let has_session = session.is_some();
        let session =
            response.headers().get(headers::SESSION).and_then(|id| Some(id.to_str().ok()?.to_owned()));
        if http::is_event_stream(&response) {
            return Ok(Reply::Sse(self.events(response, outgoing.call), session));
        }
        self.tap.wait_for_client().await;
        let body = http::body(response).await.map_err(|error| failed(&outgoing, error.reason))?;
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
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Error> {
        let mut request = self.request(Method::GET, session.as_deref(), extra);
        if let Some(last_event) = last_event {
            request = request.header("last-event-id", last_event);
        }
        match self.http.send(request, None).await {
            Ok(Ok(response)) if http::is_event_stream(&response) => Ok(self.events(response, None)),
            Ok(Err(refusal)) if refusal.status.is_server_error() => {
                Err(Error::Client(io::Error::other("the server is failing")))
            }
            // Otherwise rmcp would keep trying, and a call on a dead server would wait out its timeout.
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
