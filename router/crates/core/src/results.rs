//! Stores a result that is too long for one reply, and serves it in pages.

mod abridge;
mod document;
mod grep;
mod limit;
mod pages;
mod shorten;

use std::sync::Arc;

use anyhow::Result;
use document::Sources;
pub use document::{Flattened, ResultText};
pub use grep::{LineFilter, LineSelection};
pub use limit::PageLimit;
pub use pages::page_of;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shorten::Paged;
use tokio::task::spawn_blocking;
use toolsift_protocol::{
    client::Caller,
    tool::Definition,
    wire::{Json, Payload},
};
use toolsift_store::{LAYOUT_PAGE, Store, VALUE_PAGE};

/// Pages long results, and reads them back from the store.
pub struct LongResults(pub Arc<Store>);

/// The settings for paging one result.
pub struct Paging {
    /// The id that the result is stored under, and that a model passes to `read_result`.
    pub id: String,
    pub limit: PageLimit,
    /// The tool's definition, if the client validates results against the tool's `outputSchema`.
    pub checked: Option<Arc<Definition>>,
}

/// The offsets of a stored result's pages and source blocks in its text. The layout is stored only if the
/// result has source blocks.
#[derive(Default, Serialize, Deserialize)]
struct PageLayout {
    page_starts: Vec<usize>,
    sources: Sources,
}

impl PageLayout {
    fn load(store: &Store, id: &str, token: &str) -> Result<Self> {
        let stored = store.result_page(id, token, LAYOUT_PAGE)?;
        Ok(stored.map(|(json, _)| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
    }
}

impl LongResults {
    /// Returns `result` unchanged if it fits the limit. Otherwise stores its text and returns the first page.
    /// Media blocks stay whole, and do not count toward the limit.
    pub async fn shorten(&self, caller: &Caller, result: Payload, paging: Paging) -> Payload {
        if paging.limit.surely_fits(&result) || result.needs_input() {
            return result;
        }
        let store = self.0.clone();
        let token = caller.owner();
        let shorten = async {
            let secrets = store.secrets();
            let paged = match spawn_blocking(move || Paged::new(result, paging, &secrets)).await? {
                Ok(paged) => Arc::new(paged),
                Err(short_enough) => return anyhow::Ok(short_enough),
            };
            let to_store = paged.clone();
            let stored = store.run(move |store| to_store.store(store, &token)).await;
            Ok(spawn_blocking(move || paged.first_reply(stored.err())).await?)
        };
        let lost =
            |error| Payload::error(format!("The call ran, but toolsift failed to page its result: {error}"));
        shorten.await.unwrap_or_else(lost)
    }

    /// Returns a page of a stored result, counting from 1. Returns `None` if the caller has no result with
    /// this `id`.
    pub async fn page(&self, caller: &Caller, id: &str, page: usize) -> Result<Option<Payload>> {
        let id = id.to_owned();
        let token = caller.owner();
        let read = move |store: &Store| {
            let number = i64::try_from(page).unwrap_or(i64::MAX);
            let Some((text, pages)) = store.result_page(&id, &token, number)? else {
                let Some((_, pages)) = store.result_page(&id, &token, 1)? else { return Ok(None) };
                let message = format!("There is no such page. The result has {pages} pages.");
                return Ok(Some(Payload::error(message)));
            };
            let PageLayout { page_starts, sources } = PageLayout::load(store, &id, &token)?;
            let start = page_starts.get(page - 1).copied().unwrap_or(0);
            let mut blocks = sources.blocks(&text, start);
            let footer = pages::footer(json!({"id": id}), page, pages as usize, sources.label_at(start));
            blocks.push(text_block(&footer));
            Ok(Some(Payload::from_value(json!({"content": blocks}))))
        };
        self.0.run(read).await
    }

    /// Returns the whole text of a stored result.
    pub async fn document(&self, caller: &Caller, id: &str) -> Result<Option<ResultText>> {
        let id = id.to_owned();
        let token = caller.owner();
        let read = move |store: &Store| {
            let Some(text) = store.result_text(&id, &token)? else { return Ok(None) };
            Ok(Some(ResultText { text, sources: PageLayout::load(store, &id, &token)?.sources }))
        };
        self.0.run(read).await
    }

    /// Returns a stored result as the value that a script would have got from the call. See
    /// [`Payload::value`].
    pub async fn value(&self, caller: &Caller, id: &str) -> Result<Option<Json>> {
        let id = id.to_owned();
        let token = caller.owner();
        let read = move |store: &Store| {
            let text = match store.result_page(&id, &token, VALUE_PAGE)? {
                Some((value, _)) => Some(value),
                None => store.result_text(&id, &token)?,
            };
            Ok(text.as_deref().map(Json::parse_or_string))
        };
        self.0.run(read).await
    }
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
