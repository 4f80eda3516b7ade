//! Starting, watching and stopping the instances of one server.

pub mod fetch;
pub mod instance;
pub mod pool;
