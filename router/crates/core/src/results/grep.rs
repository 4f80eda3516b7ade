//! Selects lines of a stored result for `read_result`: those that match a pattern, or the first or last ones.

use std::{borrow::Cow, collections::VecDeque, ops::Range, sync::LazyLock, time::Instant};

use regex::{Captures, Regex, RegexBuilder};
use serde::Serialize;
use toolsift_util::{limits, text};

use super::ResultText;

/// The most bytes of a line that are shown whole. Of a longer line, such as minified JSON, only the text
/// around each match is shown.
const LONG_LINE: usize = 2_000;
/// How many bytes are shown on each side of a match in a long line.
const WINDOW_BYTES: usize = 200;
const MAX_REGEX_BYTES: usize = 1 << 20;
/// How many layers of JSON escapes a search decodes. JSON inside a JSON string is escaped twice.
const ESCAPE_LAYERS: usize = 2;

/// The arguments of `read_result` that select lines. `head` applies before `tail`, as in `head | tail` in a
/// shell.
#[derive(Serialize)]
pub struct LineSelection {
    pub grep: Option<String>,
    pub head: Option<usize>,
    pub tail: Option<usize>,
    /// How many lines are shown before and after each match.
    pub context: Option<usize>,
}

/// A [`LineSelection`] with its pattern compiled and its defaults filled in.
pub struct LineFilter {
    pattern: Option<Regex>,
    head: usize,
    tail: Option<usize>,
    context: usize,
}

struct Match {
    /// The number of the matching line, counting from 1.
    number: usize,
    /// The byte offset of the matching line in the result's text.
    offset: usize,
    shown: String,
}

/// The matches to show, and how many matches and lines the search went through in all.
#[derive(Default)]
struct Matches {
    shown: VecDeque<Match>,
    matches: usize,
    lines: usize,
    timed_out: bool,
}

impl LineFilter {
    /// Compiles a selection. Returns `None` if it has no `grep`, `head` or `tail`. The error is a message for
    /// the model.
    pub fn new(LineSelection { grep, head, tail, context }: &LineSelection) -> Result<Option<Self>, String> {
        if grep.is_none() && head.is_none() && tail.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            pattern: grep.as_deref().map(compile).transpose()?,
            head: head.unwrap_or(usize::MAX),
            tail: *tail,
            context: context.unwrap_or(0).min(limits::GREP_CONTEXT),
        }))
    }

    /// Returns the selected lines. With a pattern, each line starts with its number. This can take long, so
    /// call it off the async threads.
    pub fn apply(&self, document: &ResultText) -> String {
        let Some(pattern) = &self.pattern else { return self.first_and_last(document) };
        let search = self.search(pattern, &document.text);
        let mut reply = self.heading(&search);
        let mut others = (1..).zip(document.text.lines()).peekable();
        let mut show_context = |lines: Range<usize>, reply: &mut String| {
            if self.context == 0 {
                return;
            }
            while let Some((number, line)) = others.next_if(|(number, _)| *number < lines.end) {
                if lines.contains(&number) {
                    let shown = excerpt(line, 0..line.floor_char_boundary(LONG_LINE));
                    *reply += &format!("\n{number}- {shown}");
                }
            }
        };
        let mut next = 0;
        let mut label = None;
        let mut shown = search.shown.into_iter().peekable();
        while let Some(Match { number, offset, shown: line }) = shown.next() {
            let own_label = document.sources.label_at(offset);
            if own_label != label {
                reply += &format!("\n[From {}]", own_label.unwrap_or("the result's own text"));
                label = own_label;
            }
            let until = shown.peek().map_or(usize::MAX, |later| later.number).min(number + self.context + 1);
            show_context(number.saturating_sub(self.context).max(next)..number, &mut reply);
            reply += &format!("\n{number}: {line}");
            show_context(number + 1..until, &mut reply);
            next = until;
        }
        reply
    }

    fn first_and_last(&self, ResultText { text, sources }: &ResultText) -> String {
        let end: usize = text.split_inclusive('\n').take(self.head).map(str::len).sum();
        let last = text[..end].split_inclusive('\n').rev().take(self.tail.unwrap_or(usize::MAX));
        let start = end - last.map(str::len).sum::<usize>();
        let lines = &text[start..end];
        match sources.label_at(start).filter(|_| !lines.starts_with("[From ")) {
            Some(label) => format!("[From {label}]\n{lines}"),
            None => lines.to_owned(),
        }
    }

    fn search(&self, pattern: &Regex, whole: &str) -> Matches {
        let mut search = Matches::default();
        let max = self.tail.unwrap_or(self.head).min(limits::GREP_LINES);
        let deadline = Instant::now() + limits::GREP_TIME;
        for (number, written) in (1..).zip(whole.lines()) {
            let offset = written.as_ptr().addr() - whole.as_ptr().addr();
            let line = decode_if_better(pattern, written, deadline);
            for part in windows(pattern, &line, deadline) {
                search.matches += 1;
                if search.matches <= self.head && (self.tail.is_some() || search.shown.len() < max) {
                    let shown = excerpt(&line, part).replace('\n', "\\n");
                    search.shown.push_back(Match { number, offset, shown });
                }
                if search.shown.len() > max {
                    search.shown.pop_front();
                }
            }
            search.lines = number;
            search.timed_out = Instant::now() > deadline;
            if search.timed_out {
                break;
            }
        }
        search
    }

    fn heading(&self, Matches { shown, matches, lines, timed_out }: &Matches) -> String {
        let mut heading = format!("Matches: {matches} in {}.", text::count(*lines, "line"));
        if *timed_out {
            heading += " The search was stopped there, at its time limit; use a simpler pattern.";
        }
        if *matches == 0 {
            heading += " A pattern sees one line at a time, and heeds case unless it starts with (?i).";
        }
        let count = shown.len();
        heading += &match self.tail {
            _ if count == *matches => String::new(),
            Some(_) if self.head < *matches => {
                format!(" The last {count} of the first {} follow.", self.head)
            }
            Some(_) => format!(" The last {count} follow."),
            None => format!(" The first {count} follow."),
        };
        heading
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > limits::GREP_BYTES {
        return Err(format!("\"grep\" is past the limit of {} bytes.", limits::GREP_BYTES));
    }
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().map_err(|error| {
        let error = error.to_string();
        let reason = text::excerpt(error.lines().last().unwrap_or_default(), 200);
        format!("\"grep\" must be a regular expression, without look-around; escape ( [ and the like with \\. {reason}")
    })
}

/// Returns the line with its JSON escapes decoded if `pattern` then matches more often, and otherwise the
/// line as written.
fn decode_if_better<'a>(pattern: &Regex, written: &'a str, deadline: Instant) -> Cow<'a, str> {
    let mut best = Cow::Borrowed(written);
    if !written.contains('\\') {
        return best;
    }
    let count = |line: &str| pattern.find_iter(line).take_while(|_| Instant::now() <= deadline).count();
    let mut max = count(written);
    for decoded in std::iter::successors(unescape(written), |line| unescape(line)).take(ESCAPE_LAYERS) {
        let found = count(&decoded);
        if found > max {
            best = decoded.into();
            max = found;
        }
    }
    best
}

/// Decodes the JSON escapes in `line`, except those of rare control characters. Returns `None` if the line
/// has no escapes.
fn unescape(line: &str) -> Option<String> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| text::regex(r#"(?:\\u[0-9a-fA-F]{4}|\\["\\/nt])+"#));
    let decode = |run: &Captures| {
        let Ok(decoded) = toolsift_protocol::wire::parse_json::<String>(&format!("\"{}\"", &run[0])) else {
            return run[0].to_owned();
        };
        decoded.split('\t').map(text::escape_unprintable).collect::<Vec<_>>().join("\t")
    };
    match ESCAPES.replace_all(line, decode) {
        Cow::Owned(decoded) => Some(decoded),
        Cow::Borrowed(_) => None,
    }
}

/// Returns the ranges of `line` to show for its matches: the whole of a short line, or the text around each
/// match in a long line.
fn windows(pattern: &Regex, line: &str, deadline: Instant) -> impl Iterator<Item = Range<usize>> {
    let window_from = move |from: usize| {
        let found = pattern.find_at(line, from)?;
        if line.len() <= LONG_LINE {
            return Some(0..line.len());
        }
        let start = found.start().saturating_sub(WINDOW_BYTES);
        let end = found.end().min(found.start() + LONG_LINE) + WINDOW_BYTES;
        Some(line.floor_char_boundary(start)..line.ceil_char_boundary(end))
    };
    std::iter::successors(window_from(0), move |last| {
        if last.end < line.len() && Instant::now() <= deadline { window_from(last.end) } else { None }
    })
}

/// Returns `part` of `line`, with an ellipsis at each end where the line continues.
fn excerpt(line: &str, part: Range<usize>) -> String {
    let [before, after] = [part.start > 0, part.end < line.len()].map(|is_cut| if is_cut { "…" } else { "" });
    format!("{before}{}{after}", &line[part])
}
