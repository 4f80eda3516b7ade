//! The queue of frames to one client. The queue is bounded in bytes, so a client that stops reading makes
//! the senders wait.

use tokio::sync::mpsc;
use toolsift_util::{ByteBudget, Reservation};

use crate::wire::Frame;

/// The sending end of a queue of frames to a client.
#[derive(Clone)]
pub struct Outbox {
    frames: mpsc::UnboundedSender<(Frame, Reservation)>,
    budget: ByteBudget,
}

/// The receiving end of an [`Outbox`], from which a transport takes the frames to write to the client.
pub struct OutboxReceiver(mpsc::UnboundedReceiver<(Frame, Reservation)>);

impl Outbox {
    pub fn new() -> (Self, OutboxReceiver) {
        let (frames, receiver) = mpsc::unbounded_channel();
        (Self { frames, budget: ByteBudget::default() }, OutboxReceiver(receiver))
    }

    pub async fn wait_for_space(&self) {
        self.budget.wait().await;
    }

    /// Queues a frame, first waiting until the queue has space. Returns false if the client has
    /// disconnected.
    pub async fn send(&self, frame: Frame) -> bool {
        self.wait_for_space().await;
        let reservation = self.budget.reserve(frame.memory_size());
        self.frames.send((frame, reservation)).is_ok()
    }

    /// Queues a frame without waiting. The frame is dropped if the queue is full.
    pub fn send_or_drop(&self, frame: Frame) {
        if let Some(reservation) = self.budget.try_reserve(frame.memory_size()) {
            let _ = self.frames.send((frame, reservation));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }
}

impl OutboxReceiver {
    /// Returns the next frame, or `None` once every sender has been dropped. Cancelling the future loses no
    /// frame.
    pub async fn next(&mut self) -> Option<Frame> {
        self.0.recv().await.map(|(frame, _)| frame)
    }
}
