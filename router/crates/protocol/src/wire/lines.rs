//! Reads newline-delimited messages without ever buffering more than a size limit.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// How many bytes at each end of an oversized line are kept, in order to find the message's id.
const END_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line {
    Text(String),
    /// A line that was longer than the limit, and was discarded. `id` is the message's id, or null if no id
    /// was found, so that the right request can be refused.
    TooLong {
        id: Value,
    },
}

pub struct LineReader<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Vec<u8>,
    /// The first bytes of an oversized line. Once this is set, `line` holds only the latest bytes of the
    /// line.
    head: Option<Vec<u8>>,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, reader), limit, line: Vec::new(), head: None }
    }

    /// Returns the next line, or `None` at the end of the input. Cancelling the future loses no data.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let chunk = self.reader.fill_buf().await.unwrap_or_default();
            if chunk.is_empty() {
                return (!self.line.is_empty()).then(|| self.finish());
            }
            let end = memchr::memchr(b'\n', chunk);
            self.line.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            let used = end.map_or(chunk.len(), |end| end + 1);
            self.reader.consume(used);
            if self.head.is_some() || self.line.len() > self.limit {
                let kept = END_BYTES.min(self.line.len());
                self.head.get_or_insert_with(|| self.line[..kept].to_vec());
                self.line = self.line[self.line.len() - kept..].to_vec();
            }
            if end.is_some() {
                return Some(self.finish());
            }
        }
    }

    fn finish(&mut self) -> Line {
        let line = toolsift_util::text::from_bytes(std::mem::take(&mut self.line));
        match self.head.take() {
            None => Line::Text(line),
            Some(head) => Line::TooLong { id: id_at_either_end(&String::from_utf8_lossy(&head), &line) },
        }
    }
}

/// Finds the id of a JSON-RPC message that cannot be parsed, by looking at the message's first and last
/// bytes. Returns JSON null if neither end has the id.
pub fn id_at_either_end(head: &str, tail: &str) -> Value {
    let head = &head[..head.floor_char_boundary(END_BYTES)];
    let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(END_BYTES))..];
    let id = id_at_start(head).or_else(|| id_at_end(tail));
    id.filter(|id| id.is_number() || id.is_string()).unwrap_or_default()
}

/// Returns a message's `id` field if the field comes before any nested object, and so is surely top-level.
fn id_at_start(head: &str) -> Option<Value> {
    let top_level = head.split('{').nth(1)?;
    let (_, value) = top_level.split_once("\"id\"")?.1.split_once(':')?;
    serde_json::from_str(value.split_once(',')?.0).ok()
}

/// Returns a message's `id` field if the field is in the outermost object that `tail` closes.
fn id_at_end(tail: &str) -> Option<Value> {
    let fields: Value = serde_json::from_str(&format!("{{{}", &tail[tail.rfind("\"id\"")?..])).ok()?;
    Some(fields["id"].clone())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(input: &str, limit: usize) -> Vec<Line> {
        let mut reader = LineReader::new(input.as_bytes(), limit);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        std::iter::from_fn(|| runtime.block_on(reader.next())).collect()
    }

    proptest! {
        #[test]
        fn an_oversized_line_reports_its_id_and_the_next_line_is_intact(id: u32, first: bool, size in 1000..200_000usize) {
            let body = format!(r#""result":{{"id":1,"x":"{}","id":2}}"#, "x".repeat(size));
            let line = if first { format!(r#"{{"id": {id},{body}}}"#) } else { format!(r#"{{{body},"id":{id},"jsonrpc":"2.0"}}"#) };
            let expected = [Line::TooLong { id: id.into() }, Line::Text("next".into())];
            prop_assert_eq!(read(&format!("{line}\nnext"), 999), expected);
        }
    }

    #[test]
    fn a_nested_id_is_not_mistaken_for_the_message_id() {
        let line = format!(r#"{{"result":{{"id":1,"x":"{}","id":2}}}}"#, "x".repeat(2000));
        assert_eq!(read(&line, 999), [Line::TooLong { id: Value::Null }]);
    }
}
