//! Reading newline-delimited frames in bounded memory.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// How much of each end of an oversized line is kept, to find its id.
const END_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line {
    Text(String),
    /// A line past the limit. Its id, where one is found, lets the right request be refused.
    TooLong {
        id: Value,
    },
}

pub struct LineReader<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Vec<u8>,
    /// Set once `line` is past the limit, and holds only its end.
    head: Option<Vec<u8>>,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, reader), limit, line: Vec::new(), head: None }
    }

    /// The next line, or `None` at the end of input. Safe to cancel.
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

/// The id of a frame that cannot be parsed, from its start or its end. Null if neither has it.
pub fn id_at_either_end(head: &str, tail: &str) -> Value {
    let head = &head[..head.floor_char_boundary(END_BYTES)];
    let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(END_BYTES))..];
    id_at_start(head)
        .or_else(|| id_at_end(tail))
        .filter(|id| id.is_number() || id.is_string())
        .unwrap_or_default()
}

/// An id that comes before any nested object.
fn id_at_start(head: &str) -> Option<Value> {
    let top_level = head.split('{').nth(1)?;
    let (_, value) = top_level.split_once("\"id\"")?.1.split_once(':')?;
    serde_json::from_str(value.split_once(',')?.0).ok()
}

/// An id that comes after every nested object.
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
        fn an_oversized_line_gives_its_own_id_and_spares_the_next(id: u32, first: bool, size in 1000..200_000usize) {
            let body = format!(r#""result":{{"id":1,"x":"{}","id":2}}"#, "x".repeat(size));
            let line = if first { format!(r#"{{"id": {id},{body}}}"#) } else { format!(r#"{{{body},"id":{id},"jsonrpc":"2.0"}}"#) };
            let expected = [Line::TooLong { id: id.into() }, Line::Text("next".into())];
            prop_assert_eq!(read(&format!("{line}\nnext"), 999), expected);
        }
    }

    #[test]
    fn a_nested_id_is_not_taken_for_the_frames() {
        let line = format!(r#"{{"result":{{"id":1,"x":"{}","id":2}}}}"#, "x".repeat(2000));
        assert_eq!(read(&line, 999), [Line::TooLong { id: Value::Null }]);
    }
}
