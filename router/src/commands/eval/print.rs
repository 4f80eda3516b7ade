//! Prints the report of `toolsift eval` for a terminal.

use anyhow::Result;
use toolsift_eval::{EvalReport, SetReport, baseline::Comparison, metrics, table::Table};
use toolsift_util::text;

use crate::commands::output::{grid, say};

/// Prints the report. Only the first few misses and changed cases are listed, unless `lists_all` is true.
pub fn print(report: &EvalReport, lists_all: bool) -> Result<()> {
    let scores = |heading: &str, rows: &mut dyn Iterator<Item = (&str, &metrics::Quality)>| {
        let rows = rows.map(|(name, quality)| {
            [name.to_owned()].into_iter().chain(quality.metrics.values().map(ToString::to_string)).collect()
        });
        say(grid([heading.to_owned()].into_iter().chain(metrics::names(report.k)).collect(), rows))
    };
    let shown = match report.sets.len() {
        _ if lists_all => usize::MAX,
        1 => 20,
        _ => 3,
    };
    for set in &report.sets {
        say(format!("== {}", set.name))?;
        set.facts(report.k).iter().try_for_each(|fact| say(text::one_line(fact)))?;
        say("")?;
        scores("ranking", &mut set.rankings.named().into_iter())?;
        set.style_table().map_or(Ok(()), print_table)?;
        for miss in set.misses.iter().take(shown) {
            let expected = miss.expectations().collect::<Vec<_>>().join(", ");
            let query = text::excerpt(&miss.query, 160);
            let won = miss.won.as_deref().unwrap_or("nothing");
            say(format!("\nmiss: {query}\n  expected {expected}; {won} won instead"))?;
        }
        if set.misses.len() > shown {
            say(format!("\n{} more misses; --misses lists all.", set.misses.len() - shown))?;
        }
        print_choices(set, shown)?;
        say("")?;
    }
    if report.sets.len() > 1 {
        let sets = report.sets.iter().map(|set| (set.name.as_str(), &set.rankings.fused));
        let means = report.mean.named().map(|(_, quality)| quality);
        let means = ["mean", "mean, words only", "mean, meaning only"].into_iter().zip(means);
        scores("set", &mut sets.chain(means))?;
    }
    report
        .baseline
        .as_ref()
        .map_or(Ok(()), |comparison| print_comparison(comparison, if lists_all { usize::MAX } else { 10 }))
}

fn print_table(Table { heading, rows }: Table) -> Result<()> {
    Ok(say(format!("\n{}", grid(heading, rows.into_iter())))?)
}

fn print_choices(set: &SetReport, shown: usize) -> Result<()> {
    let Some(choice) = &set.choice else { return Ok(()) };
    for (case, choice) in set.wrong_choices().take(shown) {
        let outcome = text::one_line(&format!("expected {}; {choice}", case.expected()));
        say(format!("\nwrong choice: {}\n  {outcome}", text::excerpt(&case.query, 160)))?;
    }
    print_table(choice.table())?;
    Ok(choice.facts().iter().try_for_each(|fact| say(text::one_line(fact)))?)
}

fn print_comparison(comparison: &Comparison, shown: usize) -> Result<()> {
    say(format!("== against {}", comparison.file))?;
    for (title, changes) in [("worse", &comparison.worse), ("better", &comparison.better)] {
        for change in changes.iter().take(shown) {
            let expected = &change.expected;
            say(format!("\n{title}: {}", text::excerpt(&change.query, 160)))?;
            let outcomes = format!("expected {expected}; was: {}; now: {}", change.before, change.after);
            say(format!("  {}", text::one_line(&outcomes)))?;
        }
        if changes.len() > shown {
            say(format!("\n{} more got {title}; --misses lists all.", changes.len() - shown))?;
        }
    }
    print_table(comparison.table())?;
    say("")?;
    Ok(comparison.facts().iter().try_for_each(|fact| say(text::one_line(fact)))?)
}
