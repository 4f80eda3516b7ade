//! Serves MCP at `/mcp`, over Streamable HTTP or over the older HTTP+SSE transport.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    Json,
    body::Body,
    extract::{DefaultBodyLimit, Path, Request, State},
    http::{HeaderMap, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::server::{REVISION, Server};

/// Listens on loopback, prints the port on stdout, and serves until the process ends.
pub async fn serve(server: Arc<Server>) {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", server.spec.port)).await.unwrap();
    println!("{}", listener.local_addr().unwrap().port());
    let routes = match server.spec.http.as_deref() {
        Some("sse") => {
            axum::Router::new().route("/mcp", get(open_stream)).route("/messages/{session}", post(sse_post))
        }
        _ => axum::Router::new().route("/mcp", get(open_stream).post(streamable_post)),
    };
    let routes = routes
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(server.clone(), authorize))
        .route("/.well-known/oauth-authorization-server", get(oauth_metadata));
    axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), routes.with_state(server))
        .await
        .unwrap();
}

/// Returns the OAuth metadata. toolsift needs it, because it uses a stored login only with that login's
/// issuer.
async fn oauth_metadata(headers: HeaderMap) -> Json<Value> {
    let origin = format!("http://{}", headers["host"].to_str().unwrap());
    let [authorize, token] = ["authorize", "token"].map(|path| format!("{origin}/{path}"));
    Json(json!({"issuer": origin, "authorization_endpoint": authorize, "token_endpoint": token}))
}

/// Refuses a request that lacks the spec's `Authorization` header. The refusal echoes the URI and the
/// headers, so that tests can check that toolsift masks the secrets in them.
async fn authorize(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    match &server.spec.authorization {
        Some(needed) if request.headers().get("authorization").is_none_or(|given| given != needed) => {
            (StatusCode::UNAUTHORIZED, format!("{} with {:?}", request.uri(), request.headers()))
                .into_response()
        }
        _ => next.run(request).await,
    }
}

/// Returns a server-sent event stream that starts with the text `first`, and then has an event for each
/// message.
fn event_stream(first: String, lines: mpsc::UnboundedReceiver<String>) -> Response {
    let rest = stream::unfold(lines, async |mut lines| {
        let data: String = lines.recv().await?.lines().map(|line| format!("data: {line}\n")).collect();
        Some((format!("event: message\n{data}\n"), lines))
    });
    let body = stream::iter([first]).chain(rest).map(|text| Ok::<_, Infallible>(crate::to_bytes(&text)));
    ([("content-type", "text/event-stream")], Body::from_stream(body)).into_response()
}

/// Opens the stream for notifications. On HTTP+SSE, this starts a session whose replies use the same stream.
async fn open_stream(State(server): State<Arc<Server>>) -> Response {
    let (out, lines) = mpsc::unbounded_channel();
    *server.notification_stream.lock().unwrap() = Some(out.clone());
    let mut streams = server.streams.lock().unwrap();
    let session = format!("{}-{}", std::process::id(), streams.len());
    streams.insert(session.clone(), out);
    event_stream(format!("event: endpoint\ndata: /messages/{session}\n\n"), lines)
}

async fn sse_post(
    State(server): State<Arc<Server>>,
    Path(session): Path<String>,
    Json(mut message): Json<Value>,
) -> StatusCode {
    let Some(out) = server.streams.lock().unwrap().get(&session).cloned() else {
        return StatusCode::NOT_FOUND;
    };
    message["session"] = session.into();
    server.receive(message, out);
    StatusCode::ACCEPTED
}

async fn streamable_post(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Json(mut message): Json<Value>,
) -> Response {
    // The session id includes the process id, so that a restarted server rejects the old sessions.
    let session = format!("{}-{}", std::process::id(), server.sessions_lost.load(Ordering::SeqCst));
    let in_session = message["method"] != "initialize" && !message["params"]["_meta"][REVISION].is_string();
    let lacks_cookie = server.spec.sticky && headers.get("cookie").is_none_or(|cookie| cookie != "node=1");
    if in_session && (lacks_cookie || headers.get("mcp-session-id").is_none_or(|id| *id != session)) {
        let error = json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32001, "message": "no such session"}});
        return match server.spec.lost_session_status.unwrap_or(404) {
            200 => Json(error).into_response(),
            status => (StatusCode::from_u16(status).unwrap(), "no such session").into_response(),
        };
    }
    let expects_reply = message["method"].is_string() && !message["id"].is_null();
    message["headers"] =
        headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap()))).collect();
    let steps = &message["params"]["arguments"]["do"];
    if steps["lose_session"] == true {
        server.sessions_lost.fetch_add(1, Ordering::SeqCst);
    }
    // With a `status` step, the call is logged as received, and the response has that status and the step's
    // `body` or `error`.
    if let Some(status) = steps["status"].as_u64() {
        server.record(&message);
        let answer = json!({"jsonrpc": "2.0", "id": message["id"], "error": steps["error"]});
        let body = steps["body"].as_str().map_or(answer.to_string(), str::to_owned);
        let body = body.replace("THE_ID", &message["id"].to_string());
        return (StatusCode::from_u16(status as u16).unwrap(), [("location", "/mcp")], body).into_response();
    }
    let (out, mut lines) = mpsc::unbounded_channel();
    server.receive(message, out);
    let response = match server.spec.http.as_deref() {
        _ if !expects_reply => StatusCode::ACCEPTED.into_response(),
        Some("json") => {
            ([("content-type", "application/json")], lines.recv().await.unwrap_or_default()).into_response()
        }
        _ => event_stream(String::new(), lines),
    };
    let cookie = server.spec.sticky.then_some([("set-cookie", "node=1; Path=/; HttpOnly")]);
    (cookie, [("mcp-session-id", session)], response).into_response()
}
