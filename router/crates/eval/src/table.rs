//! A table of text, which both the terminal and the HTML report show.

pub struct Table {
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new<'a>(
        heading: impl IntoIterator<Item = &'a str>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self { heading: heading.into_iter().map(str::to_owned).collect(), rows: rows.collect() }
    }
}
