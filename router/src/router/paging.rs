//! Keeping a large result whole, and handing it over a page at a time.

use serde_json::{Value, json};

use super::Router;
use crate::{client::Caller, tool::meta_names::READ_RESULT, wire::Payload};

/// Room for the line that says how to go on.
const FOOTER_BYTES: usize = 200;

fn footer(id: &str, page: i64, pages: i64) -> String {
    if page == pages {
        return format!("[Page {page} of {pages}: the end.]");
    }
    format!(
        "[Page {page} of {pages}. For the next, call {READ_RESULT} with {{\"id\": \"{id}\", \"page\": {}}}.]",
        page + 1
    )
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

impl Router {
    /// `result`, with its text paged if that is past the limit. Images and the like stay whole,
    /// and so does structured content that the caller checks against the tool's `outputSchema`.
    pub(super) async fn within_limit(
        &self,
        caller: &Caller,
        mut result: Payload,
        keep_structured: bool,
    ) -> Payload {
        let Some(limit) = self
            .catalog
            .load()
            .settings
            .max_result_bytes
            .map(|limit| limit.0)
            .filter(|limit| result.bytes() > *limit)
        else {
            return result;
        };
        let text_of =
            |block: &Value| block["text"].as_str().or(block["resource"]["text"].as_str()).map(str::to_owned);
        let (texts, others): (Vec<_>, Vec<_>) =
            result.blocks().into_iter().partition(|block| text_of(block).is_some());
        let mut texts: Vec<_> = texts.iter().filter_map(text_of).collect();
        let structured = result.raw("structuredContent").filter(|_| !keep_structured);
        let size = texts.iter().map(String::len).chain(structured.map(str::len)).sum::<usize>();
        if size <= limit {
            return result;
        }
        // Structured content usually repeats the text, or wraps it in one field.
        let repeats = |raw: &str| {
            let value: Value = serde_json::from_str(raw).unwrap_or_default();
            let wrapped = value
                .as_object()
                .filter(|fields| fields.len() == 1)
                .and_then(|fields| fields.values().next()?.as_str());
            texts.iter().any(|text| {
                wrapped == Some(text)
                    || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == value)
            })
        };
        let extra = structured.filter(|raw| !repeats(raw)).map(str::to_owned);
        texts.extend(extra);

        let (whole, id, token) = (
            texts.join("\n"),
            uuid::Uuid::new_v4().simple().to_string(),
            caller.client.token.clone().unwrap_or_default(),
        );
        let keep = move |store: &crate::store::Store| {
            let mut rest = whole.as_str();
            let next = || {
                Some(rest)
                    .filter(|rest| !rest.is_empty())
                    .map(|text| text.split_at(text.floor_char_boundary(limit - FOOTER_BYTES)))
                    .map(|(page, later)| {
                        rest = later;
                        page
                    })
            };
            let pages: Vec<_> = std::iter::from_fn(next).collect();
            store.keep_result(&id, &token, &pages)?;
            Ok(pages
                .first()
                .map(|first| [text_block(first), text_block(&footer(&id, 1, pages.len() as i64))]))
        };
        // If it cannot be kept, it is better too large than cut.
        if let Ok(Some(first_page)) = self.need_store("large result", keep).await {
            result.set("content", &first_page.into_iter().chain(others).collect::<Vec<_>>());
            if !keep_structured {
                result.remove("structuredContent");
            }
        }
        result
    }

    pub async fn read_result(&self, caller: &Caller, id: &str, page: i64) -> Payload {
        let (asked, token) = (id.replace('\0', ""), caller.client.token.clone().unwrap_or_default());
        match self.need_store("large result", move |store| store.result_page(&asked, &token, page)).await {
            Ok(Some((text, pages))) => {
                Payload::of(json!({"content": [text_block(&text), text_block(&footer(id, page, pages))]}))
            }
            Ok(None) => Payload::error(
                "There is no such page. Use the id and page that the last page gave; results are kept for a day.",
            ),
            Err(error) => Payload::error(crate::meta::explain(&error)),
        }
    }
}
