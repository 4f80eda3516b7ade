//! Reading server-sent events as the HTML standard says to.
//!
//! rmcp's parser ends a stream at a field that it does not know, at a repeated `id`, and at a byte
//! that is not UTF-8. The calls whose replies follow would be lost.

use sse_stream::Sse;
use toolsift_util::text;

#[derive(Default)]
pub struct EventReader {
    line: Vec<u8>,
    event: Option<Sse>,
    /// The last line ended with CR, so an LF that comes next ends none.
    after_cr: bool,
}

impl EventReader {
    /// The events that `chunk` completes.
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

    /// How much is held of an event that is not complete.
    pub fn pending_bytes(&self) -> usize {
        self.line.len() + self.event.as_ref().and_then(|event| event.data.as_ref()).map_or(0, String::len)
    }

    fn add_field(&mut self, line: &str) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let (event, value) = (&mut self.event, value.strip_prefix(' ').unwrap_or(value));
        match name.trim_start_matches('\u{feff}') {
            "data" => match &mut event.get_or_insert_default().data {
                Some(data) => data.extend(["\n", value]),
                none => *none = Some(value.into()),
            },
            "event" => {
                event.get_or_insert_default().event = Some(value.to_owned()).filter(|kind| !kind.is_empty())
            }
            "id" if !value.contains('\0') => event.get_or_insert_default().id = Some(value.into()),
            "retry" => {
                value.parse().into_iter().for_each(|wait| event.get_or_insert_default().retry = Some(wait))
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_standard_allows_ends_no_stream() {
        let stream =
            b"\xef\xbb\xbfid: 1\r\nid: 2\rping\n: hi\nretry: soon\ndata\ndata:  a\xff\r\n\r\n:\n\ndata: cut";
        let event = Sse { id: Some("2".into()), data: Some("\n a\u{fffd}".into()), ..Sse::default() };
        assert_eq!(EventReader::default().read(stream), [event]);
    }
}
