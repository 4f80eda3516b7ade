//! Starts, monitors and stops the instances of one server.

mod connect;
pub mod fetch;
pub mod instance;
pub mod pool;
mod skills;
