//! Moving bytes to and from a server: a child's pipes, Streamable HTTP, or HTTP+SSE.

pub mod child;
pub mod http;
pub mod login;
pub mod pipe;
pub mod sse;
pub mod streamable;
