//! Accepts HTTP connections, and closes those that send no request in time. `axum::serve` has no such
//! timeouts.

use std::{net::SocketAddr, pin::pin, time::Duration};

use axum::{Router, extract::ConnectInfo};
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolsift_sandbox::OwnPort;
use toolsift_util::limits;

/// How long to wait after `accept` fails, as it does when the process has no file descriptor left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Serves `app` until `closing` is cancelled, and then waits until the requests in flight have been answered.
pub async fn serve(listener: TcpListener, app: Router, closing: CancellationToken) {
    let connections = TaskTracker::new();
    // While the port is marked as toolsift's own, sandboxed servers cannot connect to the port.
    let _mark = listener.local_addr().ok().and_then(|address| OwnPort::mark(address.port()));
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => _ = connections.spawn(handle(stream, peer, app.clone(), closing.clone())),
            Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn handle(stream: TcpStream, peer: SocketAddr, app: Router, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let app = TowerToHyperService::new(app);
    // This token serves as a one-time event: cancelling it signals that the first request has arrived.
    let first_request = CancellationToken::new();
    let service = service_fn(|mut request: Request<Incoming>| {
        first_request.cancel();
        request.extensions_mut().insert(ConnectInfo(peer));
        app.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(limits::NEXT_REQUEST_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        Err(_) = timeout(limits::FIRST_REQUEST_TIMEOUT, first_request.cancelled()) => return,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    if first_request.is_cancelled() {
        let _ = connection.await;
    }
}
