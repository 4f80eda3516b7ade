//! The logic of three commands that help a user to check and improve tool selection.
//!
//! - `toolsift eval` measures ranking quality. [`cases::read`] reads the test data, [`measure`] runs the
//!   searches, and [`EvalReport`] holds the results. Start reading at `measure`. [`baseline`] compares two runs,
//!   [`choice`] has a language model choose tools, and [`draft`] has one write cases.
//! - `toolsift lint` finds tools that will rank badly or cost many tokens. Start at [`lint::lint`].
//! - `toolsift enrich` has a language model write phrasings. Start at [`enrich`]. The client for the model
//!   is [`language_model`].
//!
//! Terms:
//! - A *case* is a query with *labels*, which name the *relevant* tools: the tools that answer the query.
//! - A case is *answerable* if it has a relevant tool. Otherwise the right response is that nothing fits.
//! - A *set* is one file of cases, with the catalog that the cases are run against.
//! - A *phrasing* is an example request for a tool, which lets search find the tool by everyday words.

pub mod baseline;
pub mod batch;
pub mod cases;
mod chart;
pub mod choice;
pub mod draft;
pub mod enrich;
mod evaluation;
pub mod html;
pub mod language_model;
mod learning;
pub mod lint;
pub mod metrics;
pub mod new_cases;
mod paired;
mod record;
mod report;
mod spreadsheet;
mod styles;
pub mod table;

pub use evaluation::{EvalOptions, measure};
pub use report::{EvalReport, SetReport};
