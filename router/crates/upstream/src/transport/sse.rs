//! The HTTP+SSE transport of protocol 2024-11-05: the server sends on one event stream, and the client POSTs
//! each message.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use reqwest::Url;
use toolsift_protocol::wire::headers;
use toolsift_util::{Reservation, limits};

use super::{
    NeverArrived, TransportError,
    http::{self, HttpClient},
    pipe::{Pipe, ToWrite},
};
use crate::tap::{OutgoingMessage, Tap};

const UNEXPECTED: &str = "where an event stream was expected";

/// Opens the event stream at `url`, waits for the server to name its POST endpoint, and returns a pipe over
/// both.
pub async fn connect(http: HttpClient, url: &Url, tap: &Arc<Tap>) -> Result<Pipe, TransportError> {
    let request = http.client.get(url.clone()).header("accept", headers::EVENT_STREAM);
    let response = match http.send(request, None).await.map_err(http::SendError::describe)? {
        Ok(response) if http::is_event_stream(&response) => response,
        Ok(response) => return Err(http::describe_status(response.status(), UNEXPECTED).into()),
        Err(refusal) => return Err(http.describe_refusal(&refusal, UNEXPECTED).into()),
    };
    let on_oversize = tap.clone();
    let mut events = http::events(response, move || on_oversize.close(&limits::message_too_large()));
    let endpoint = loop {
        match events.next().await {
            Some(Ok(event)) if event.event.as_deref() == Some("endpoint") => {
                break event.data.unwrap_or_default();
            }
            Some(Ok(_)) => {}
            _ => return Err("its event stream ended before it named an endpoint".into()),
        }
    };
    // The endpoint must be on the same origin, because each POST carries this origin's credentials.
    let endpoint = url.join(endpoint.trim()).ok().filter(|endpoint| endpoint.origin() == url.origin());
    let endpoint = endpoint.ok_or("it named an endpoint on another origin")?;

    let (pipe, outgoing) = Pipe::new(tap.clone());
    let reader = pipe.clone();
    tokio::spawn(async move {
        let read = async {
            while let Some(Ok(event)) = events.next().await {
                if let Some(data) = event.data {
                    reader.deliver(data).await;
                }
            }
        };
        tokio::select! {
            () = read => reader.tap.close("its event stream ended"),
            () = post_all(&http, &endpoint, outgoing, &reader) => {}
            () = reader.tap.closed.cancelled() => {}
        }
    });
    Ok(pipe)
}

/// POSTs each outgoing message until the pipe closes.
async fn post_all(http: &HttpClient, endpoint: &Url, mut outgoing: ToWrite, pipe: &Pipe) {
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = calls.next() => {}
            message = outgoing.recv() => match message {
                // Calls are posted concurrently, because some servers keep a call's POST open until the call
                // is done.
                Some(message) if message.0.call.is_some() => calls.push(post(http, endpoint, message, pipe)),
                // Other messages are posted in order, because the handshake must arrive before whatever
                // follows it.
                Some(message) => post(http, endpoint, message, pipe).await,
                None => return,
            },
        }
    }
}

async fn post(
    http: &HttpClient,
    endpoint: &Url,
    (mut message, _held): (OutgoingMessage, Reservation),
    pipe: &Pipe,
) {
    if !message.begin() {
        return;
    }
    let request = http.client.post(endpoint.clone()).header("content-type", "application/json");
    let request = request.body(std::mem::take(&mut message.line));
    let (proof, reason) = match http.send(request, message.id).await {
        Ok(Ok(_)) => return,
        Ok(Err(refusal)) => {
            if let Some(answer) = refusal.answer_to(message.id) {
                return pipe.deliver(answer).await;
            }
            let proof = NeverArrived::if_session_ended(&refusal, message.id)
                .or(NeverArrived::if_unauthorized(&refusal, message.id));
            (proof, http.describe_refusal(&refusal, ""))
        }
        Err(error) => (NeverArrived::if_unconnected(&error), error.describe()),
    };
    if let Some(proof) = proof {
        message.never_arrived(proof);
        pipe.tap.retire(&reason);
    }
    match &message.call {
        Some(call) => call.fail(&reason),
        None => pipe.tap.close(&reason),
    }
}
