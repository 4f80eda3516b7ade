//! Accepting connections, and closing those that say nothing.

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

/// After a failure to accept, as when no file is left.
const PAUSE: Duration = Duration::from_millis(50);

/// Serves until `closing`, and then until the requests in flight have been answered.
pub async fn serve(listener: TcpListener, app: Router, closing: CancellationToken) {
    let connections = TaskTracker::new();
    let _out_of_sandboxes = listener.local_addr().ok().and_then(|address| OwnPort::mark(address.port()));
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                drop(connections.spawn(converse(stream, peer, app.clone(), closing.clone())))
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn converse(stream: TcpStream, peer: SocketAddr, app: Router, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let (app, spoke) = (TowerToHyperService::new(app), CancellationToken::new());
    let service = service_fn(|mut request: Request<Incoming>| {
        spoke.cancel();
        request.extensions_mut().insert(ConnectInfo(peer));
        app.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(limits::NEXT_REQUEST);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        Err(_) = timeout(limits::FIRST_REQUEST, spoke.cancelled()) => return,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    if spoke.is_cancelled() {
        let _ = connection.await;
    }
}
