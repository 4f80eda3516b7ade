//! Splits a long result into pages, and builds the first reply. These functions can take long, so they run
//! off the async threads.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};
use toolsift_protocol::{
    tool::{meta_names::READ_RESULT, schema},
    wire::{JsonSample, Payload},
};
use toolsift_secrets::Secrets;
use toolsift_store::{LAYOUT_PAGE, Store, VALUE_PAGE};
use toolsift_util::text;

use super::{Flattened, PageLayout, Paging, ResultText, abridge::abridge, pages, text_block};

/// A result that is this many times the page limit gets a short first page, because the model should search
/// it instead of reading it.
const HUGE_FACTOR: usize = 10;
const SHAPE_ITEMS: usize = 64;
const MAX_SHAPE_BYTES: usize = 100_000;
/// The bytes reserved in the first footer for advice on searching, or for the reason that no further pages
/// exist.
const ADVICE_BYTES: usize = 100;
const REASON_BYTES: usize = 100;

/// A long result that has been split into pages.
pub struct Paged {
    result: Payload,
    paging: Paging,
    text: String,
    media: Vec<Value>,
    pages: Vec<Range<usize>>,
    layout: PageLayout,
    summary: String,
    /// The output schema that shortened structured content must satisfy, and the most bytes that the content
    /// may take.
    typed: Option<(Value, usize)>,
}

impl Paged {
    /// Splits `result` into pages. Returns the result unchanged as `Err` if it fits in one reply.
    pub fn new(result: Payload, paging: Paging, secrets: &Secrets) -> Result<Self, Payload> {
        let Flattened { document: ResultText { text, sources }, media, block_bytes } =
            Flattened::new(&result);
        if paging.limit.fits(&result, &text[..block_bytes]) {
            return Err(result);
        }
        let is_structured = result.structured().is_some();
        let schema = paging.checked.as_ref().and_then(|tool| tool.output_schema()).filter(|_| is_structured);
        let bytes = paging.limit.bytes;
        let budget = if text.len() / HUGE_FACTOR > bytes { (bytes / 4).max(1_000) } else { bytes };
        let text_budget = if schema.is_some() { budget / 2 } else { budget };
        let summary = summary(&text, (budget / 10).min(MAX_SHAPE_BYTES));
        let label_bytes = sources.longest_label();
        let first_budget = text_budget.saturating_sub(summary.len() + ADVICE_BYTES + label_bytes);
        // No page may end inside a secret, because the store could not recognize and seal the two halves.
        let unbroken = secrets.distinctive_spans(&text);
        let limit = paging.limit.with_bytes(bytes.saturating_sub(label_bytes));
        let pages = pages::split(&text, first_budget, limit, &unbroken);
        let layout = PageLayout { page_starts: pages.iter().map(|page| page.start).collect(), sources };
        let typed = schema.map(|schema| (schema, budget - text_budget));
        Ok(Self { result, paging, text, media, pages, layout, summary, typed })
    }

    /// Stores the pages for the access token named `token`. The layout and the value for scripts are stored
    /// too, unless they follow from the text.
    pub fn store(&self, store: &Store, token: &str) -> Result<()> {
        let pages: Vec<_> = self.pages.iter().map(|page| &self.text[page.clone()]).collect();
        let value = self.result.script_value();
        let is_the_text = value.text() == self.text || value.string().is_some_and(|text| text == self.text);
        let layout =
            (!self.layout.sources.is_empty()).then(|| serde_json::to_string(&self.layout)).transpose()?;
        let value = (!is_the_text).then_some((VALUE_PAGE, value.text()));
        let extras: Vec<_> =
            value.into_iter().chain(layout.as_deref().map(|json| (LAYOUT_PAGE, json))).collect();
        store.save_result(&self.paging.id, token, &pages, &extras)
    }

    /// Returns the reply that carries the first page. `failure` is the store's error if the pages could not
    /// be stored.
    pub fn first_reply(&self, failure: Option<anyhow::Error>) -> Payload {
        let reason = failure.map(|error| text::excerpt(&format!("{error:#}"), REASON_BYTES));
        let missing = reason.map(|reason| {
            format!(
                "The call ran, but there is no more to read: toolsift could not store the rest ({reason})."
            )
        });
        let mut blocks = self.layout.sources.blocks(&self.text[self.pages[0].clone()], 0);
        blocks.push(text_block(&self.first_footer(missing.as_deref())));
        let is_kept = |key: &&str| !["content", "structuredContent"].contains(key);
        let kept = self.result.keys().filter(is_kept);
        let mut short: Payload =
            kept.filter_map(|key| Some((key.to_owned(), self.result.json(key)?.clone()))).collect();
        if let Some((schema, bytes)) = &self.typed {
            let how_to_read = missing.unwrap_or_else(|| {
                let id = &self.paging.id;
                format!("To read it, call {READ_RESULT} with {{\"id\": \"{id}\", \"page\": 1}}, or with \"grep\" or \"tail\".")
            });
            let structured = self.result.raw("structuredContent").unwrap_or_default();
            match abridge(structured, schema.clone(), *bytes, &how_to_read) {
                Some(abridged) => short.set("structuredContent", &abridged),
                // A client rejects a successful result that lacks structured content, so the result is marked
                // as an error.
                None if !self.result.is_error() => {
                    blocks.insert(0, text_block("The call succeeded; do not repeat it. It is marked as an error only because its result is long."));
                    short.set("isError", &true);
                }
                None => {}
            }
        }
        short.set("content", &blocks.iter().chain(&self.media).collect::<Vec<_>>());
        short
    }

    fn first_footer(&self, missing: Option<&str>) -> String {
        let Self { paging: Paging { id, .. }, summary, .. } = self;
        let heading = pages::heading(1, self.pages.len(), self.layout.sources.label_at(0));
        match (self.pages.len(), missing) {
            (1, Some(_)) => format!("{heading}: the end.]"),
            (1, None) => format!("{heading}: the end. {READ_RESULT} has it as {{\"id\": \"{id}\"}}.]"),
            (_, Some(missing)) => format!("{heading}. {summary} {missing}]"),
            (_, None) => format!(
                "{heading}. {summary} To search it, add \"grep\", \"head\" or \"tail\" in place of \"page\". {}",
                pages::next(json!({"id": id}), 2)
            ),
        }
    }
}

/// Describes the size of the `whole` text and, if it is JSON, its structure in at most `shape_bytes`.
fn summary(whole: &str, shape_bytes: usize) -> String {
    let size =
        format!("The whole is {} bytes in {}", whole.len(), text::count(whole.lines().count(), "line"));
    let sample =
        JsonSample::parse(whole, SHAPE_ITEMS).filter(|sample| !matches!(sample, JsonSample::Whole(_)));
    let Some(sample) = sample else { return size + "." };
    format!(
        "{size} of JSON: {}.",
        schema::outline(&schema::infer(&sample, schema::ArrayLengths::Shown), shape_bytes)
    )
}
