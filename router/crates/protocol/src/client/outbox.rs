//! Frames on their way to a client. One that stops reading holds up their senders.

use tokio::sync::mpsc;
use toolsift_util::{Held, Room};

use crate::wire::Frame;

#[derive(Clone)]
pub struct Outbox {
    frames: mpsc::UnboundedSender<(Frame, Held)>,
    room: Room,
}

/// The end that the frames come out of.
pub struct Frames(mpsc::UnboundedReceiver<(Frame, Held)>);

impl Outbox {
    pub fn new() -> (Self, Frames) {
        let (frames, receiver) = mpsc::unbounded_channel();
        (Self { frames, room: Room::default() }, Frames(receiver))
    }

    pub async fn wait_for_room(&self) {
        self.room.wait().await;
    }

    /// False if the client has gone.
    pub async fn send(&self, frame: Frame) -> bool {
        self.wait_for_room().await;
        let held = self.room.hold(frame.weight());
        self.frames.send((frame, held)).is_ok()
    }

    /// Drops the frame if there is no room for it.
    pub fn offer(&self, frame: Frame) {
        if let Some(held) = self.room.try_hold(frame.weight()) {
            let _ = self.frames.send((frame, held));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }
}

impl Frames {
    /// None once every sender has gone. Safe to cancel.
    pub async fn next(&mut self) -> Option<Frame> {
        self.0.recv().await.map(|(frame, _)| frame)
    }
}
