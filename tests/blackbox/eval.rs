//! The commands `eval` and `lint`, which measure and improve how often a search finds the right tool.

mod case_files;
mod lint;
mod scores;
