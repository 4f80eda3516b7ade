//! The HTTP+SSE transport of 2024-11-05: one stream down, and a POST for each message up.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use reqwest::Url;
use tokio::sync::mpsc;

use super::{
    TransportError,
    http::{self, HttpClient},
    pipe::Pipe,
};
use crate::{
    base::limits,
    upstream::tap::{Outgoing, Tap},
    wire::headers,
};

pub async fn connect(http: HttpClient, url: &Url, tap: &Arc<Tap>) -> Result<Pipe, TransportError> {
    let request = http.client.get(url.clone()).header("accept", headers::EVENT_STREAM);
    let response = http.send(request).await.map_err(http::describe)?;
    if !response.status().is_success() || !http::is_event_stream(&response) {
        return Err(http.describe_status(response.status(), "where an event stream was expected").into());
    }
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
    // The headers hold credentials for this origin alone.
    let endpoint = url.join(endpoint.trim()).ok().filter(|endpoint| endpoint.origin() == url.origin());
    let endpoint = endpoint.ok_or("it named an endpoint on another origin")?;

    let (pipe, outgoing) = Pipe::new(tap.clone());
    let reader = pipe.clone();
    tokio::spawn(async move {
        let read = async {
            while let Some(Ok(event)) = events.next().await {
                event.data.iter().for_each(|data| reader.deliver(data));
            }
        };
        tokio::select! {
            () = read => reader.tap.close("its event stream ended"),
            () = post_all(&http, &endpoint, outgoing, &reader.tap) => {}
            () = reader.tap.closed.cancelled() => {}
        }
    });
    Ok(pipe)
}

async fn post_all(
    http: &HttpClient,
    endpoint: &Url,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    tap: &Tap,
) {
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = calls.next() => {}
            message = outgoing.recv() => match message {
                // Some servers hold a call's POST open until it is done.
                Some(message) if message.call.is_some() => calls.push(post(http, endpoint, message, tap)),
                // The handshake must arrive before what follows it.
                Some(message) => post(http, endpoint, message, tap).await,
                None => return,
            },
        }
    }
}

async fn post(http: &HttpClient, endpoint: &Url, mut message: Outgoing, tap: &Tap) {
    if !message.begin() {
        return;
    }
    let request = http.client.post(endpoint.clone()).header("content-type", "application/json");
    let (gone, reason) = match http.send(request.body(std::mem::take(&mut message.line))).await {
        Ok(response) if response.status().is_success() => return,
        Ok(response) => (response.status() == 404, http.describe_status(response.status(), "")),
        Err(error) => (error.is_connect(), http::describe(error)),
    };
    if gone {
        message.never_arrived();
        tap.retire(&reason);
    }
    match &message.call {
        Some(call) => call.fail(&reason),
        None => tap.close(&reason),
    }
}
