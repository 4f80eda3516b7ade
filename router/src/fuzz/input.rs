//! Turns a fuzzer's arbitrary bytes into structured text and JSON, so that most inputs get past the syntax
//! checks and reach the logic under test.

use serde_json::Value;

/// Roughly the most bytes that repetition and nesting may add to the JSON generated from one fuzz input.
const MAX_GROWTH_BYTES: usize = 100_000;
const MAX_DEPTH: usize = 120;

/// A source of choices that consumes a fuzzer's bytes. After the bytes run out, every choice picks the
/// first option.
pub struct Input<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// The vocabulary from which most generated text is built.
    words: &'static [&'static str],
    growth_left: usize,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8], words: &'static [&'static str]) -> Self {
        Self { bytes: bytes.iter(), words, growth_left: MAX_GROWTH_BYTES }
    }

    /// Chooses a number in `0..end`.
    pub fn below(&mut self, end: usize) -> usize {
        let width = if end > 256 { 3 } else { 1 };
        self.bytes.by_ref().take(width).fold(0, |number, byte| number << 8 | usize::from(*byte)) % end
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Generates a word: usually from the vocabulary, and sometimes an unusual character or a long
    /// repetition.
    pub fn word(&mut self) -> String {
        match self.below(16) {
            0..13 => self.pick(self.words).into(),
            13 => self.pick(&["天", "\u{1b}", "\u{202e}", "\u{9b}", "😀", "\u{3000}", "\u{feff}"]).into(),
            14 => char::from(self.below(128) as u8).into(),
            _ => {
                let word = self.pick(self.words);
                word.repeat(self.copies(word.len()))
            }
        }
    }

    pub fn text(&mut self, max_words: usize) -> String {
        (0..self.below(max_words + 1)).map(|_| self.word()).collect()
    }

    /// Chooses how many times to repeat an item of `bytes_each` bytes: usually a few, and sometimes
    /// thousands.
    fn copies(&mut self, bytes_each: usize) -> usize {
        let wanted = self.pick(&[2, 2, 2, 3, 3, 5, 30, 70, 3000]);
        let copies = wanted.min(self.growth_left / (bytes_each + 1));
        self.growth_left -= copies * (bytes_each + 1);
        copies.max(1)
    }

    /// Returns a counter that falls by roughly the size of the JSON generated. The counter estimates a
    /// value's size, since serializing each value to measure it would take most of the fuzzer's time.
    fn bytes_left(&self) -> usize {
        self.growth_left + 8 * self.bytes.len()
    }

    pub fn json(&mut self) -> Value {
        self.json_within(MAX_DEPTH)
    }

    pub fn object(&mut self) -> Value {
        self.fields(MAX_DEPTH)
    }

    fn fields(&mut self, levels: usize) -> Value {
        (0..self.below(5)).map(|_| (self.word(), self.json_within(levels - 1))).collect()
    }

    fn json_within(&mut self, levels: usize) -> Value {
        const NUMBERS: &[&str] =
            &["0", "1", "2", "-1", "2.0", "0.1", "1e400", "1e-400", "18446744073709551616"];
        match self.below(if levels < 2 { 6 } else { 14 }) {
            0 => self.pick(&["null", "true", "false"]).parse().unwrap(),
            1 => self.pick(NUMBERS).parse().unwrap(),
            2..5 => self.word().into(),
            5 => self.text(6).into(),
            6..9 => self.fields(levels),
            9 | 10 => (0..self.below(4)).map(|_| self.json_within(levels - 1)).collect(),
            11 => {
                let text = self.json_within(levels.min(4) - 1).to_string();
                text[..text.floor_char_boundary(MAX_GROWTH_BYTES)].into()
            }
            12 => {
                let before = self.bytes_left();
                let item = self.json_within(levels - 1);
                let copies = vec![item; self.copies(8 + before - self.bytes_left())];
                match self.below(2) {
                    0 => Value::Array(copies),
                    _ => copies.into_iter().enumerate().map(|(n, item)| (n.to_string(), item)).collect(),
                }
            }
            _ => self.nested(levels),
        }
    }

    /// Generates deeply nested JSON by wrapping a value in the same object many times.
    fn nested(&mut self, levels: usize) -> Value {
        let siblings = self.fields(2);
        let key = self.word();
        let in_list = self.below(2) == 1;
        let layers = self.copies(siblings.to_string().len() + key.len()).min((levels - 2) / 2);
        (0..layers).fold(self.json_within(levels - 2 * layers - 1), |inner, _| {
            let mut outer = siblings.clone();
            outer[&key] = if in_list { Value::Array(vec![inner]) } else { inner };
            outer
        })
    }

    /// Corrupts `text` with up to three small random edits. More than half of the time, the text is
    /// unchanged.
    pub fn damage(&mut self, mut text: String) -> String {
        for _ in 0..self.below(8).saturating_sub(4) {
            let start = text.floor_char_boundary(self.below(text.len() + 1));
            let end = text.floor_char_boundary(start + self.below(4));
            text.replace_range(start..end, &self.text(2));
        }
        text
    }
}
