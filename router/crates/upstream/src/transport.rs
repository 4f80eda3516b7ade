//! Moving bytes to and from a server: a child's pipes, Streamable HTTP, or HTTP+SSE.

mod arrival;
pub mod child;
pub mod http;
pub mod login;
pub mod pipe;
pub mod sse;
pub mod streamable;

pub use arrival::NeverArrived;

/// It may quote a secret, so it has no `Display`. A link masks it before it is shown.
pub struct TransportError {
    pub reason: String,
    /// The server answered, so another era or transport may work.
    pub answered: bool,
}

impl<T: Into<String>> From<T> for TransportError {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), answered: false }
    }
}
