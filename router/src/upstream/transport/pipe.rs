//! rmcp's transport for a server with one stream each way: a child, or HTTP+SSE.

use std::{io, sync::Arc};

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::sync::{Mutex, mpsc};

use crate::upstream::tap::{Outgoing, Tap};

/// Clones share the streams, so a failed handshake can be tried again without a restart.
#[derive(Clone)]
pub struct Pipe {
    pub tap: Arc<Tap>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
    for_rmcp: mpsc::UnboundedSender<ServerJsonRpcMessage>,
    incoming: Arc<Mutex<mpsc::UnboundedReceiver<ServerJsonRpcMessage>>>,
}

impl Pipe {
    /// A pipe, and the messages that its owner must write.
    pub fn new(tap: Arc<Tap>) -> (Self, mpsc::UnboundedReceiver<Outgoing>) {
        let ((outgoing, to_write), (for_rmcp, incoming)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        (Self { tap, outgoing, for_rmcp, incoming: Arc::new(Mutex::new(incoming)) }, to_write)
    }

    /// Takes text that the server sent.
    pub fn deliver(&self, text: &str) {
        self.tap.inbound(text, None).into_iter().for_each(|message| self.tell_rmcp(message));
    }

    pub fn tell_rmcp(&self, message: ServerJsonRpcMessage) {
        let _ = self.for_rmcp.send(message);
    }
}

impl Transport<RoleClient> for Pipe {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // Queued here and not in the future, which rmcp spawns, so that messages keep their order.
        let queued = self.outgoing.send(self.tap.outbound(&message));
        std::future::ready(queued.map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut incoming = self.incoming.lock().await;
        tokio::select! {
            biased;
            message = incoming.recv() => message,
            () = self.tap.closed.cancelled() => None,
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
