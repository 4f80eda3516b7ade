//! Ranks tools for a query, by combining keyword search with search by meaning.
//!
//! An [`Index`] can search by keywords as soon as it is built. A [`Space`] adds the vectors that one
//! embedding model makes for the same documents, and can be filled a little at a time. Start reading at
//! [`Index::search`].
//!
//! - A **document** is the searchable text of one tool, and is identified by its position in the index.
//! - A **group** is the server that a document belongs to.
//! - A **term** is what keyword search matches: a stemmed word, or one or two characters of a script without
//!   spaces.
//! - A **phrasing** is an example request that a tool serves. A **use case** is a few phrasings of the same
//!   request. The built-in **phrasebooks** hold use cases for the tools of well-known servers.
//! - A **learned query** is a past query that led to a call of a tool.
//! - A **product** is a well-known service, such as Slack, that a query or a document names.
//! - The **fit** of a ranking estimates whether any document serves the query at all.
//!
//! To search by keywords:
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
//! To search by meaning as well, with an embedding model:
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
//! let model = LocalModel::new(DEFAULT_MODEL, None);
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

mod bm25;
mod boilerplate;
mod cache;
mod deprecation;
mod document;
pub mod embed;
mod glossary;
mod graph;
mod index;
mod language;
mod phrasebook;
mod product_index;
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
pub use phrasebook::phrasebook_vectors;
pub use product_index::keeps_no_state;
pub use query::Query;
pub use rank::{FitSignals, Hit, NamedProduct, Options, RankSignals, Ranking, ScoreBreakdown, Weights};
pub use space::{EmbeddedQuery, Space, Vector};
pub use terms::{keywords, words};
