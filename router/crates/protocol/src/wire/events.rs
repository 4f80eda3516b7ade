//! Parses server-sent events as the HTML standard specifies.
//!
//! The parser that `rmcp` uses ends the stream at an unknown field, a repeated `id`, or invalid UTF-8. Any
//! replies later in that stream would be lost, so toolsift has its own parser.

use sse_stream::Sse;
use toolsift_util::text;

/// An incremental parser of server-sent events.
#[derive(Default)]
pub struct EventReader {
    line: Vec<u8>,
    event: Option<Sse>,
    /// True if the last line ended with CR. An LF that follows directly belongs to the same line ending.
    after_cr: bool,
}

impl EventReader {
    /// Parses the next chunk of the stream, and returns the events that the chunk completes.
    pub fn read(&mut self, mut chunk: &[u8]) -> Vec<Sse> {
        let mut events = Vec::new();
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            let is_rest_of_crlf = self.after_cr && self.line.is_empty() && chunk[0] == b'\n';
            self.after_cr = chunk[end] == b'\r';
            self.line.extend_from_slice(&chunk[..end]);
            chunk = &chunk[end + 1..];
            match std::mem::take(&mut self.line) {
                _ if is_rest_of_crlf => {}
                line if line.is_empty() => events.extend(self.event.take()),
                line => self.add_field(&text::from_bytes(line)),
            }
        }
        self.line.extend_from_slice(chunk);
        events
    }

    /// Returns how many bytes are buffered for the event that is not yet complete.
    pub fn pending_bytes(&self) -> usize {
        self.line.len() + self.event.as_ref().and_then(|event| event.data.as_ref()).map_or(0, String::len)
    }

    fn add_field(&mut self, line: &str) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        let event = &mut self.event;
        match name.trim_start_matches('\u{feff}') {
            "data" => match &mut event.get_or_insert_default().data {
                Some(data) => data.extend(["\n", value]),
                none => *none = Some(value.into()),
            },
            "event" => event.get_or_insert_default().event = (!value.is_empty()).then(|| value.into()),
            "id" if !value.contains('\0') => event.get_or_insert_default().id = Some(value.into()),
            "retry" if value.parse::<u64>().is_ok() => {
                event.get_or_insert_default().retry = value.parse().ok()
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_repeated_ids_and_invalid_utf8_do_not_end_the_stream() {
        let stream =
            b"\xef\xbb\xbfid: 1\r\nid: 2\rping\n: hi\nretry: soon\ndata\ndata:  a\xff\r\n\r\n:\n\ndata: cut";
        let event = Sse { id: Some("2".into()), data: Some("\n a\u{fffd}".into()), ..Sse::default() };
        assert_eq!(EventReader::default().read(stream), [event]);
    }
}
