//! rmcp's transport for a server with one stream each way: a child, or HTTP+SSE.

use std::{io, sync::Arc};

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::sync::{Mutex, mpsc};
use toolsift_util::{Held, Room, limits};

use crate::tap::{Outgoing, Tap};

/// About what a message costs rmcp, beyond its text.
const MESSAGE_BYTES: usize = 8 << 10;

pub type ToWrite = mpsc::UnboundedReceiver<(Outgoing, Held)>;

/// Clones share the streams, so a failed handshake can be tried again without a restart.
#[derive(Clone)]
pub struct Pipe {
    pub tap: Arc<Tap>,
    outgoing: mpsc::UnboundedSender<(Outgoing, Held)>,
    unwritten: Room,
    for_rmcp: mpsc::UnboundedSender<(ServerJsonRpcMessage, Held)>,
    unread: Room,
    incoming: Arc<Mutex<mpsc::UnboundedReceiver<(ServerJsonRpcMessage, Held)>>>,
}

impl Pipe {
    /// A pipe, and the messages that its owner must write.
    pub fn new(tap: Arc<Tap>) -> (Self, ToWrite) {
        let ((outgoing, to_write), (for_rmcp, incoming)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (unwritten, unread) = (Room::of(limits::IN_FLIGHT_BYTES), Room::default());
        (
            Self { tap, outgoing, unwritten, for_rmcp, unread, incoming: Arc::new(Mutex::new(incoming)) },
            to_write,
        )
    }

    /// Takes text that the server sent, and waits until there is room for more.
    pub async fn deliver(&self, text: String) {
        self.tap.inbound(&text, None).into_iter().for_each(|message| self.queue(message, text.len()));
        drop(text);
        self.tap.wait_for_client().await;
        self.tap.closed.run_until_cancelled(self.unread.wait()).await;
    }

    pub fn tell_rmcp(&self, message: ServerJsonRpcMessage) {
        self.queue(message, 0);
    }

    fn queue(&self, message: ServerJsonRpcMessage, bytes: usize) {
        let _ = self.for_rmcp.send((message, self.unread.hold(MESSAGE_BYTES + bytes)));
    }
}

impl Transport<RoleClient> for Pipe {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // Queued here and not in the future, which rmcp spawns, so that messages keep their order.
        let message = self.tap.outbound(&message);
        let queued = match self.unwritten.try_hold(MESSAGE_BYTES + message.line.len()) {
            Some(held) => self.outgoing.send((message, held)).map_err(|_| io::ErrorKind::BrokenPipe.into()),
            None => {
                let limit = limits::IN_FLIGHT_BYTES >> 20;
                let reason = format!("it is at the limit of {limit} MiB of input that it has not read");
                message.call.iter().for_each(|call| call.fail(&reason));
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
