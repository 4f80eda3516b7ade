//! Serves one window through its relay.

use std::{future::pending, sync::Arc};

use tokio_util::task::AbortOnDropHandle;
use toolsift_config::Purpose;
use toolsift_core::router::Router;
use toolsift_platform::local_socket::Stream;
use toolsift_relay::{Origin, WindowOptions};

use super::{Daemon, Peer, close};
use crate::{
    ListOptions,
    stdio::{self, Sender},
};

impl Daemon {
    /// Serves a window until it closes. The connection ends only after the window's servers have stopped, as a
    /// lone toolsift exits only then.
    pub(super) async fn serve_window(self: &Arc<Self>, peer: Peer, origin: Origin, options: WindowOptions) {
        let opened = async {
            let config = self.read_config(&origin).await?;
            self.new_router(&origin, config, Purpose::Serve(options.mode)).await
        };
        let router = match opened.await {
            Ok(router) => router,
            Err(refusal) => return peer.refuse(refusal).await,
        };
        let list_options = ListOptions::for_window(origin.profile.clone(), options);
        drop(origin);
        let registration = Arc::downgrade(&router);
        self.windows.lock().push((registration.clone(), peer.pid));
        tracing::info!(pid = peer.pid, "a window has opened");
        peer.answer(&()).await;

        let beside = AbortOnDropHandle::new(tokio::spawn((self.hooks.beside_window)(router.clone())));
        let Peer { lines, writer, .. } = peer;
        let stop = self.stopping().cancelled();
        stdio::serve_lines(router.clone(), list_options, Sender::Relay, lines, writer.clone(), stop).await;
        drop(beside);
        self.windows.lock().retain(|(other, _)| !other.ptr_eq(&registration));
        close(router).await;
    }
}

/// Serves a relay that has no daemon, from a `router` in the relay's own process.
pub async fn serve_alone(router: Arc<Router>, list_options: ListOptions, stream: Stream) {
    let peer = Peer::new(stream);
    let _heartbeat = peer.start_heartbeat();
    stdio::serve_lines(router, list_options, Sender::Relay, peer.lines, peer.writer, pending()).await;
}
