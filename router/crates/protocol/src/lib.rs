//! The Model Context Protocol (MCP) as toolsift speaks it, both to clients and to upstream servers.
//!
//! [`wire`] has the JSON-RPC messages, [`tool`] has tool definitions and their schemas, and [`client`] has
//! the state of a connected client. Start reading at [`wire::Frame`].
//!
//! A *frame* is one JSON-RPC message. A *legacy* client or server uses a protocol revision up to
//! 2025-11-25, which has a handshake, and a *modern* one uses 2026-07-28 or later. A *question* is a
//! request to the client, for elicitation, sampling or roots. A *vendor* is a provider of a model API, such
//! as OpenAI.

pub mod client;
pub mod tool;
pub mod wire;
