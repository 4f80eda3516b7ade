//! Ranks tools by words and by meaning: documents and a query in, a ranking out.
//!
//! An [`Index`] searches by words as soon as it is built. A [`Space`] adds what one embedding
//! model makes of the same documents, and may be filled a little at a time.
//!
//! ```
//! use toolsift_index::{Document, Index, Options, Query};
//!
//! let tool = |name: &str, description: &str| Document {
//!     name: name.into(),
//!     description: description.into(),
//!     ..Document::default()
//! };
//! let index = Index::new(vec![tool("git_log", "Shows commits"), tool("readFile", "Opens a file")]);
//! let ranking = index.search(&Query::new("read a file"), &[], &Options::default());
//! assert_eq!(ranking.hits[0].document, 1);
//! ```
//!
//! With a model:
//!
//! ```
//! # use std::sync::Arc;
//! # use toolsift_index::{Document, Index, Options, Query, Space, embed::*};
//! # struct Quiet;
//! # impl Progress for Quiet {
//! #     fn start(&self, _: &str, _: u64) {}
//! #     fn advance(&self, _: u64) {}
//! # }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Error> {
//! # let tool = |name: &str, text: &str| Document { name: name.into(), description: text.into(), ..Document::default() };
//! # let index = Index::new(vec![tool("readFile", "Opens a file"), tool("git_log", "Shows commits")]);
//! let model = LocalModel::new(ENGLISH_MODEL, None);
//! if !model.is_on_disk() {
//!     model.download(Arc::new(Quiet)).await?;
//! }
//! let model = model.load()?;
//! let space = Space::embed(&index, &*model)?;
//! let query = Query::new("what changed last week");
//! let meaning = space.interpret(&query, |texts| model.embed(texts))?;
//! let ranking = index.search(&query, &[meaning], &Options::default());
//! # assert_eq!(ranking.hits[0].document, 1);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod actions;
mod bm25;
mod boilerplate;
mod deprecation;
mod document;
pub mod embed;
mod glossary;
mod graph;
mod index;
mod kept;
mod language;
mod offers;
mod phrasebook;
mod products;
mod query;
mod rank;
mod shorthand;
mod simd;
mod space;
mod spelling;
mod terms;

pub use boilerplate::Boilerplate;
pub use document::Document;
pub use graph::{Graph, GraphFile};
pub use index::{Index, Phrasings};
pub use language::is_foreign;
pub use query::Query;
pub use rank::{Evidence, Hit, NamedProduct, Options, Ranking};
pub use space::{Gap, Meaning, Space, Vector};
pub use terms::{keywords, words};
