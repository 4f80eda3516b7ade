//! Splits a text into pages, and writes the footers that tell a model how to get the next page.

use std::ops::Range;

use serde_json::{Value, json};
use toolsift_protocol::{
    tool::meta_names::READ_RESULT,
    wire::{self, Payload},
};
use toolsift_util::text;

use super::{PageLimit, text_block};

/// The bytes reserved on each page for its footer.
const FOOTER_BYTES: usize = 200;
const MIN_PAGE_BYTES: usize = 100;

/// Splits `whole` into one or more pages, and returns their ranges. With its footer, the first page takes at
/// most `first` bytes, and each later page fits `limit`. No page ends inside one of the sorted `unbroken`
/// ranges, unless that range is longer than a page.
pub fn split(whole: &str, first: usize, limit: PageLimit, unbroken: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut pages = Vec::new();
    let mut start = 0;
    while pages.is_empty() || start < whole.len() {
        let page_bytes = if pages.is_empty() { first } else { limit.bytes };
        let budget = page_bytes.saturating_sub(FOOTER_BYTES).max(MIN_PAGE_BYTES);
        let rest = &whole[start..];
        let max = limit.with_bytes(budget).longest_start(rest);
        let line_end = rest[..max].rfind('\n').filter(|index| max < rest.len() && *index >= max - max / 5);
        let mut end = start + line_end.map_or(max, |index| index + 1);
        let next_range = unbroken.get(unbroken.partition_point(|range| range.end <= end));
        if let Some(range) = next_range.filter(|range| (start + 1..end).contains(&range.start)) {
            end = range.start;
        }
        pages.push(start..end);
        start = end;
    }
    pages
}

/// Returns the start of a page's footer, such as "[Page 2 of 5". `label` names the source block in which the
/// page begins.
pub fn heading(page: usize, pages: usize, label: Option<&str>) -> String {
    let source = label.map(|label| format!(" (begins in {label})")).unwrap_or_default();
    format!("[Page {page} of {pages}{source}")
}

/// Returns the end of a footer, which tells the model to call `read_result` with `arguments` and this `page`.
pub fn next(mut arguments: Value, page: usize) -> String {
    arguments["page"] = page.into();
    let field = |(key, value)| format!("\"{key}\": {}", text::printable_json(value));
    let fields: Vec<_> = wire::fields(&arguments).map(field).collect();
    format!("For the next, call {READ_RESULT} with {{{}}}.]", fields.join(", "))
}

pub fn footer(arguments: Value, page: usize, pages: usize, label: Option<&str>) -> String {
    let heading = heading(page, pages, label);
    if page == pages {
        format!("{heading}: the end.]")
    } else {
        format!("{heading}. {}", next(arguments, page + 1))
    }
}

/// Returns one page of a text that is not stored, such as the output of a grep. The footer repeats
/// `arguments`, from which `read_result` computes the text again.
pub fn page_of(whole: &str, arguments: Value, page: usize, limit: PageLimit) -> Option<Payload> {
    let budget = limit.bytes.saturating_sub(arguments.to_string().len().saturating_sub(50));
    let pages = split(whole, budget, limit.with_bytes(budget), &[]);
    let mut blocks = vec![text_block(&whole[pages.get(page.checked_sub(1)?)?.clone()])];
    if pages.len() > 1 {
        blocks.push(text_block(&footer(arguments, page, pages.len(), None)));
    }
    Some(Payload::from_value(json!({"content": blocks})))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pages_fit_and_lose_nothing(whole in "([a天]{0,90}\n?){0,30}", first in 0..600usize) {
            let pages: Vec<_> = split(&whole, first, PageLimit::NONE.with_bytes(400), &[]).into_iter().map(|page| &whole[page]).collect();
            prop_assert_eq!(pages.concat(), whole.as_str());
            prop_assert!(pages[0].len() <= first.max(300) - 200 && pages[1..].iter().all(|page| (1..=200).contains(&page.len())));
        }

        #[test]
        fn pages_keep_to_their_lines_and_their_size_as_json(whole in "[a天\"\n\x1b]{0,900}") {
            let limit = PageLimit { bytes: 400, lines: 12, counts_json: true };
            let pages: Vec<_> = split(&whole, 400, limit, &[]).into_iter().map(|page| &whole[page]).collect();
            prop_assert_eq!(pages.concat(), whole.as_str());
            for page in pages {
                prop_assert!(page.lines().count() <= 12 && json!(page).to_string().len() <= 202);
            }
        }
    }
}
