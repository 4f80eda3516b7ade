//! Keeping a long result whole, and handing it over in parts.

mod abridge;
mod grep;
mod pages;

use std::sync::Arc;

use anyhow::Result;
pub use grep::Filter;
pub use pages::page_of;
use serde_json::{Value, json};

use crate::{
    base::text,
    client::Caller,
    store::Store,
    tool::{Definition, meta_names::READ_RESULT, schema},
    wire::{self, Json, Payload, Sample},
};

/// A result this many times the limit is one to search, so its first page is short.
const HUGE: usize = 10;
const SHAPE_ITEMS: usize = 64;

pub struct Results(pub Arc<Store>);

/// How a result is to be cut.
pub struct Cut {
    pub id: String,
    pub limit: usize,
    /// The tool, if the client checks its results against its `outputSchema`.
    pub checked: Option<Arc<Definition>>,
}

impl Results {
    /// `result`, with only its first page if its text is past the limit. Images and the like stay whole.
    pub async fn shorten(&self, caller: &Caller, result: Payload, cut: Cut) -> Payload {
        if result.bytes() <= cut.limit {
            return result;
        }
        let (result, token) = (Arc::new(result), caller.owner());
        let whole = result.clone();
        // If it cannot be kept, it is better too large than cut.
        let short = self.0.run(move |store| keep(store, &token, &whole, &cut)).await;
        short.ok().flatten().unwrap_or_else(|| Arc::unwrap_or_clone(result))
    }

    pub async fn page(&self, caller: &Caller, id: &str, page: usize) -> Result<Option<Payload>> {
        let (asked, token) = (id.to_owned(), caller.owner());
        let found = self.0.run(move |store| store.result_page(&asked, &token, page as i64)).await?;
        Ok(found.map(|(text, pages)| {
            let footer = pages::footer(json!({"id": id}), page, pages as usize);
            Payload::of(json!({"content": [text_block(&text), text_block(&footer)]}))
        }))
    }

    pub async fn text(&self, caller: &Caller, id: &str) -> Result<Option<String>> {
        let (id, token) = (id.to_owned(), caller.owner());
        self.0.run(move |store| store.result_text(&id, &token)).await
    }

    /// As [`Payload::value`] would give it.
    pub async fn value(&self, caller: &Caller, id: &str) -> Result<Option<Json>> {
        let (id, token) = (id.to_owned(), caller.owner());
        let read = move |store: &Store| {
            let text = match store.result_page(&id, &token, 0)? {
                Some((structured, _)) => Some(structured),
                None => store.result_text(&id, &token)?,
            };
            Ok(text.as_deref().map(Json::or_string))
        };
        self.0.run(read).await
    }
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Stores `result` and gives its short form, unless it needs none.
fn keep(store: &Store, token: &str, result: &Payload, cut: &Cut) -> Result<Option<Payload>> {
    let (mut texts, others) = result.texts_and_others();
    let structured = result.raw("structuredContent").filter(|raw| *raw != "null");
    if texts.iter().map(String::len).chain(structured.map(str::len)).sum::<usize>() <= cut.limit {
        return Ok(None);
    }
    texts.extend(result.readable_structure(&others).filter(|raw| !repeats(raw, &texts)).map(String::from));
    let whole = texts.join("\n");
    drop(texts);

    let typed = cut.checked.as_ref().and_then(|tool| tool.output_schema()).zip(structured);
    let room = if whole.len() > HUGE * cut.limit { (cut.limit / 4).max(1_000) } else { cut.limit };
    let text_room = if typed.is_some() { room / 2 } else { room };
    let summary = summary(&whole, room / 10);
    let pages = pages::split(&whole, text_room.saturating_sub(summary.len() + 100), cut.limit);
    store.keep_result(&cut.id, token, &pages, structured.filter(|raw| *raw != whole))?;

    let how = match pages.len() {
        1 => format!("[Page 1 of 1: the end. {READ_RESULT} has it as {{\"id\": \"{}\"}}.]", cut.id),
        count => format!(
            "[Page 1 of {count}. {summary} To search it, add \"grep\" or \"tail\" and leave out \"page\". {}",
            pages::next(json!({"id": cut.id}), 2)
        ),
    };
    let mut blocks = vec![text_block(pages[0]), text_block(&how)];
    let is_kept = |key: &&str| !["content", "structuredContent"].contains(key);
    let mut short: Payload = result
        .keys()
        .filter(is_kept)
        .filter_map(|key| Some((key.to_owned(), result.json(key)?.clone())))
        .collect();
    match typed.map(|(schema, raw)| abridge::abridge(raw, schema, room - text_room, &cut.id)) {
        Some(Some(abridged)) => short.set("structuredContent", &abridged),
        // A client refuses a success that lacks structured content.
        Some(None) if !result.is_error() => {
            blocks.insert(0, text_block("The call succeeded; do not repeat it. It is marked as an error only because its result is long."));
            short.set("isError", &true);
        }
        _ => {}
    }
    short.set("content", &[blocks, others].concat());
    Ok(Some(short))
}

/// Structured content usually repeats the text, or wraps it in one field.
fn repeats(structured: &str, texts: &[String]) -> bool {
    let value: Value = wire::tree(structured).unwrap_or_default();
    let wrapper = value.as_object().filter(|fields| fields.len() == 1);
    let wrapped = wrapper.and_then(|fields| fields.values().next()?.as_str());
    texts.iter().any(|text| {
        wrapped == Some(text)
            || text == structured
            || wire::tree::<Value>(text).is_ok_and(|parsed| parsed == value && !value.is_null())
    })
}

/// What the whole is, with at most `shape_bytes` on the shape of its JSON.
fn summary(whole: &str, shape_bytes: usize) -> String {
    let size =
        format!("The whole is {} bytes in {}", whole.len(), text::count(whole.lines().count(), "line"));
    match Sample::of(whole, SHAPE_ITEMS).filter(|sample| !matches!(sample, Sample::Whole(_))) {
        Some(sample) => {
            format!("{size} of JSON: {}.", schema::outline(&schema::infer(&sample, true), shape_bytes))
        }
        None => size + ".",
    }
}
