//! Reading the config file, and applying edits to it while toolsift runs.

mod errors;
mod formats;
mod profiles;
mod reloading;
mod schema;
mod tool_rules;
mod variables;
