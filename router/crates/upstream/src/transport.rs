//! Moves bytes to and from a server over a child's pipes, Streamable HTTP, or HTTP+SSE.

mod arrival;
pub mod child;
pub mod http;
pub mod login;
pub mod pipe;
pub mod sse;
pub mod streamable;

pub use arrival::NeverArrived;

/// An error from a transport. It has no `Display` because its text may quote a secret, which the link must
/// mask first.
pub struct TransportError {
    pub reason: String,
    /// True if the server did answer, so that another protocol era or transport may work.
    pub answered: bool,
}

impl<T: Into<String>> From<T> for TransportError {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), answered: false }
    }
}
