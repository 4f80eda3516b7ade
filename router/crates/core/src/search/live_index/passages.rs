//! Cuts a skill into passages that are embedded separately, because one vector holds only the start of a text.
//! The index takes each passage as a use case of the skill, and scores a query against the nearest one.

use crate::catalog::Tool;

/// The most bytes of a passage, which is about as much as the index embeds of a description.
const PASSAGE_BYTES: usize = 400;
/// How many passages are taken from the start of a body's prose.
const PROSE_PASSAGES: usize = 3;
/// The number of a description's bytes that the skill's own vector covers, after the skill's name.
const COVERED_BYTES: usize = 360;
/// Shorter passages say too little.
const MIN_BYTES: usize = 20;

/// Returns the passages of a skill: the start of its prose, its headings, and the rest of its description.
pub fn of_skill(skill: &Tool) -> Vec<Vec<String>> {
    let body = skill.skill.as_ref().map_or("", |skill| skill.body());
    let outside_code = body.split("```").step_by(2).flat_map(str::lines);
    let lines = outside_code.filter(|line| !line.trim().is_empty() && !line.starts_with('|'));
    let (headings, prose): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('#'));
    let plain = |lines: Vec<&str>, separator| {
        Vec::from_iter(lines.iter().map(|line| line.trim_matches(['#', '-', '*', '>', ' ']))).join(separator)
    };
    let (headings, prose) = (plain(headings, "; "), plain(prose, " "));

    let starts = (0..PROSE_PASSAGES).map(|number| (prose.as_str(), number * PASSAGE_BYTES));
    let starts = starts.chain([(headings.as_str(), 0), (skill.description(), COVERED_BYTES)]);
    let passages = starts.map(|(text, start)| {
        &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + PASSAGE_BYTES)]
    });
    // The index separates the phrasings of a use case by tabs.
    passages
        .filter(|passage| passage.len() > MIN_BYTES)
        .map(|passage| vec![passage.replace('\t', " ")])
        .collect()
}
