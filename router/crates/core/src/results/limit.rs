//! The limits on how much of a result one reply may hold.

use serde_json::{Value, json};
use toolsift_config::Settings;
use toolsift_hosts::ResultHandling;
use toolsift_protocol::wire::Payload;

use super::document::is_media;

/// The most bytes and lines that one page of a result may hold.
#[derive(Clone, Copy)]
pub struct PageLimit {
    pub bytes: usize,
    pub lines: usize,
    /// True if bytes are counted after JSON encoding, in which a quote or a line break takes two.
    pub counts_json: bool,
}

impl PageLimit {
    pub const NONE: Self = Self { bytes: usize::MAX, lines: usize::MAX, counts_json: false };

    /// Returns the page limit that follows from the `settings` and from what `host` passes on uncut. Returns
    /// `None` if the settings turn paging off.
    pub fn new(settings: &Settings, host: Option<ResultHandling>) -> Option<Self> {
        let for_host = Self::for_host(settings, host).unwrap_or(Self::NONE);
        settings.pages_results().then(|| Self {
            bytes: settings.max_result_bytes.map_or(usize::MAX, |size| size.0).min(for_host.bytes),
            lines: settings.max_result_lines.map_or(for_host.lines, |lines| lines.0),
            ..for_host
        })
    }

    /// Returns the largest result that `host` passes to its model uncut. Returns `None` if the host is not
    /// known to cut results, or if the `settings` turn paging off.
    pub fn for_host(settings: &Settings, host: Option<ResultHandling>) -> Option<Self> {
        let host = host.filter(|host| host.json_bytes.is_some() || host.page_lines.is_some())?;
        settings.pages_results().then(|| Self {
            bytes: host.json_bytes.unwrap_or(usize::MAX),
            lines: host.page_lines.unwrap_or(usize::MAX),
            counts_json: host.json_bytes.is_some(),
        })
    }

    pub(super) fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// Returns true if `result` certainly fits, judging by its size without parsing it. The size also bounds
    /// the lines, because a line break takes two bytes in JSON.
    pub(super) fn surely_fits(self, result: &Payload) -> bool {
        !self.counts_json && result.bytes() <= self.bytes.min(self.lines.saturating_mul(2))
    }

    /// Returns true if `result`, whose blocks contain `text`, fits the limit. Media do not count.
    pub(super) fn fits(self, result: &Payload, text: &str) -> bool {
        // Some hosts show a model both the blocks and the structured content.
        if text.len() + result.structured().map_or(0, |json| json.text().len()) > self.bytes {
            return false;
        }
        // Only the limits on lines and on JSON size need the blocks, and parsing an image again is slow.
        if self.lines == usize::MAX && !self.counts_json {
            return true;
        }
        let blocks: Vec<_> = result.blocks().into_iter().filter(|block| !is_media(block)).collect();
        // A host may put an empty line between two blocks.
        let lines = text.lines().count() + blocks.len();
        lines <= self.lines && (!self.counts_json || indented_bytes(result, blocks) <= self.bytes)
    }

    /// Returns the length of the longest prefix of `text` that fits the limit.
    pub(super) fn longest_start(self, text: &str) -> usize {
        let mut start = &text[..text.floor_char_boundary(self.bytes)];
        if let Some((line_end, _)) = start.match_indices('\n').nth(self.lines - 1) {
            start = &start[..=line_end];
        }
        if !self.counts_json {
            return start.len();
        }
        let mut bytes = 0;
        let overflows = |(_, c): &(usize, char)| {
            bytes += bytes_in_json(*c);
            bytes > self.bytes
        };
        start.char_indices().find(overflows).map_or(start.len(), |(index, _)| index)
    }
}

fn bytes_in_json(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..='\x1f' => r"\u0000".len(),
        _ => c.len_utf8(),
    }
}

/// Returns the size of `result` as indented JSON, with `blocks` in place of its content.
fn indented_bytes(result: &Payload, blocks: Vec<Value>) -> usize {
    let [structured, meta] = ["structuredContent", "_meta"].map(|key| result.get::<Value>(key));
    format!("{:#}", json!({"content": blocks, "structuredContent": structured, "_meta": meta})).len()
}
