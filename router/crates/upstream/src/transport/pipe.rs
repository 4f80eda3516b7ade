//! Implements rmcp's transport for a server that has one stream in each direction: a child process, or
//! HTTP+SSE.

use std::{io, sync::Arc};

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::sync::{Mutex, mpsc};
use toolsift_util::{ByteBudget, Reservation, limits};

use crate::tap::{OutgoingMessage, Tap};

/// The approximate memory, in bytes, that rmcp uses for one message in addition to the message's text.
const MESSAGE_BYTES: usize = 8 << 10;

/// The queue of messages that a transport must write to the server.
pub type ToWrite = mpsc::UnboundedReceiver<(OutgoingMessage, Reservation)>;

/// The message queues between rmcp and a server. Clones share the queues, so a failed handshake can be
/// retried without restarting the server.
#[derive(Clone)]
pub struct Pipe {
    pub tap: Arc<Tap>,
    outgoing: mpsc::UnboundedSender<(OutgoingMessage, Reservation)>,
    /// Limits the bytes of messages that have yet to be written to the server.
    unwritten: ByteBudget,
    for_rmcp: mpsc::UnboundedSender<(ServerJsonRpcMessage, Reservation)>,
    /// Limits the bytes of messages that rmcp has yet to read.
    unread: ByteBudget,
    incoming: Arc<Mutex<mpsc::UnboundedReceiver<(ServerJsonRpcMessage, Reservation)>>>,
}

impl Pipe {
    /// Returns a new pipe, and the queue of messages that the caller must write to the server.
    pub fn new(tap: Arc<Tap>) -> (Self, ToWrite) {
        let (outgoing, to_write) = mpsc::unbounded_channel();
        let (for_rmcp, incoming) = mpsc::unbounded_channel();
        let incoming = Arc::new(Mutex::new(incoming));
        let unwritten = ByteBudget::new(limits::IN_FLIGHT_BYTES);
        (Self { tap, outgoing, unwritten, for_rmcp, unread: ByteBudget::default(), incoming }, to_write)
    }

    /// Delivers `text` from the server to the tap, and then waits until the queues have space for more.
    pub async fn deliver(&self, text: String) {
        for message in self.tap.inbound(&text, None) {
            self.queue_for_rmcp(message, text.len());
        }
        drop(text);
        self.tap.wait_for_client().await;
        self.tap.closed.run_until_cancelled(self.unread.wait()).await;
    }

    /// Queues `message` for rmcp to read. `bytes` is the size of the text that the message came from.
    pub fn queue_for_rmcp(&self, message: ServerJsonRpcMessage, bytes: usize) {
        let _ = self.for_rmcp.send((message, self.unread.reserve(MESSAGE_BYTES + bytes)));
    }
}

impl Transport<RoleClient> for Pipe {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // The message is queued here and not in the returned future, which rmcp spawns, so that messages keep
        // their order.
        let message = self.tap.outbound(&message);
        let queued = match self.unwritten.try_reserve(MESSAGE_BYTES + message.line.len()) {
            Some(held) => self.outgoing.send((message, held)).map_err(|_| io::ErrorKind::BrokenPipe.into()),
            None => {
                let limit = limits::IN_FLIGHT_BYTES >> 20;
                message.fail(&format!("it is at the limit of {limit} MiB of input that it has not read"));
                Ok(())
            }
        };
        std::future::ready(queued)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut incoming = self.incoming.lock().await;
        tokio::select! {
            biased;
            message = incoming.recv() => message.map(|(message, _)| message),
            () = self.tap.closed.cancelled() => None,
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
