//! The router: one catalog of the tools of many MCP servers, search over that catalog, and the path that
//! every call takes. This crate has no transport toward clients. The server crate and the commands translate
//! their requests and call in.
//!
//! Start with [`router::Router`], which holds all the parts. Then follow a call from [`dispatch::dispatch`]
//! to `Calls::run` in [`call`].
//!
//! # Terms
//!
//! - A *host* is the user's app, such as Cursor. A *client* is a program connected to toolsift, and an
//!   *upstream* or *server* is an MCP server behind toolsift.
//! - The *catalog* holds the servers' tools under the names that clients use. A caller's *view* is the part
//!   of the catalog that the caller may use.
//! - A *meta-tool* is one of toolsift's own tools, such as `search_tools`.
//! - The *store* is the database that all toolsift processes share.
//! - A *run* is the store's record of work that may outlive its request. The process that does the work
//!   *holds* the run, and renews a *lease* on it.
//! - A *job* is the work of one request. A *detached* job goes on after its request has been answered with a
//!   *handle* (an id for `read_result`) or an MCP task.
//! - A *write* is a call of a tool that is not marked read-only.
//! - A *standing approval* lets later calls of a tool run without asking the user.
//! - An *idempotency key* makes a retried call or script return its first result instead of running again.

pub mod approvals;
pub mod call;
pub mod catalog;
pub mod dispatch;
mod history;
mod jobs;
pub mod meta;
mod passthrough;
mod results;
pub mod router;
mod runs;
pub mod script;
mod script_context;
pub mod search;
pub mod servers;
mod shapes;
mod shared;
mod signature;
pub mod status;
pub mod tokens;
