//! Calls that outlast their request.

mod slow_calls;
mod tasks;
