//! Writes new cases as a CSV file for a person to correct.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use toolsift_core::catalog::Catalog;
use toolsift_store::Store;
use toolsift_util::text;

use crate::cases::MODEL_LABELLED;

/// Cases by their queries. A query that was written for several tools has them all as labels.
#[derive(Default)]
pub struct NewCases(IndexMap<String, NewCase>);

struct NewCase {
    tools: IndexSet<String>,
    style: String,
    /// Who or what chose the labels.
    source: &'static str,
}

impl NewCases {
    /// Returns the searches in `store`, each labelled with the tools of `catalog` that were called after it.
    pub fn observed(store: &Store, catalog: &Catalog) -> Result<Self> {
        let mut cases = Self::default();
        for (query, id) in store.observed()? {
            if let Some(tool) = catalog.with_id(&id) {
                cases.add(&query, Some(&tool.name), "real", "called next");
            }
        }
        Ok(cases)
    }

    /// Adds a query that a language model wrote for `tool`, or for no tool.
    pub(crate) fn add_drafted(&mut self, query: &str, tool: Option<&str>, style: &str) {
        self.add(query, tool, style, MODEL_LABELLED);
    }

    fn add(&mut self, query: &str, tool: Option<&str>, style: &str, source: &'static str) {
        let new = || NewCase { tools: IndexSet::new(), style: style.to_owned(), source };
        self.0.entry(text::one_line(query)).or_insert_with(new).tools.extend(tool.map(str::to_owned));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the CSV file, with each tool's cases together in the order of `catalog`, and those without a tool last.
    pub fn into_csv(mut self, catalog: &Catalog) -> Result<Vec<u8>> {
        let position = |case: &NewCase| case.tools.first().and_then(|name| catalog.position(name));
        self.0.sort_by_cached_key(|_, case| position(case).unwrap_or(usize::MAX));
        // Without the byte order mark, Excel does not read the file as UTF-8.
        let mut sheet = csv::Writer::from_writer("\u{feff}".as_bytes().to_vec());
        sheet.write_record(["query", "tool", "style", "source"])?;
        for (query, NewCase { tools, style, source }) in self.0 {
            let tools = Vec::from_iter(tools).join(" ");
            sheet.write_record([&query, &tools, &style, source].map(text::escape_formula))?;
        }
        Ok(sheet.into_inner()?)
    }
}
