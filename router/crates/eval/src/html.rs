//! Renders a report as one self-contained HTML page. The page has no script, and maud escapes all text that
//! comes from outside.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use toolsift_util::text::excerpt;

use super::{
    baseline::Comparison,
    chart::{Series, recall_chart},
    metrics::{self, Quality},
    report::{EvalReport, Rankings, SetReport},
    table::Table,
};

/// Renders the HTML document of a report.
pub fn page(report: &EvalReport) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "toolsift: selection quality" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "Selection quality" }
                p { code { "toolsift eval " (report.options) } }
                p { "Scores are over the queries that some tool answers, with 95% intervals. Clients get the fused ranking." }
                @if let Some(comparison) = &report.baseline { (against_baseline(comparison)) }
                @if report.sets.len() > 1 {
                    (scores(report.k, "set", report.sets.iter().map(|set| (set.name.as_str(), &set.rankings.fused)).chain([("mean", &report.mean.fused)])))
                    div.charts { (against_k("Mean recall against k", &report.mean)) }
                }
                @for set in &report.sets { (section(set, report.k)) }
            }
        }
    };
    page.into_string()
}

/// Renders a table that has a row of metrics for each of `rows`. `heading` is the title of the first column.
fn scores<'a>(k: usize, heading: &str, rows: impl Iterator<Item = (&'a str, &'a Quality)>) -> Markup {
    html! {
        table {
            tr { th { (heading) } @for name in metrics::names(k) { th { (name) } } }
            @for (name, quality) in rows {
                tr {
                    td { (name) }
                    @for estimate in quality.metrics.values() {
                        td { (format!("{:.3} ", estimate.value)) small { (format!("{:.2}–{:.2}", estimate.low, estimate.high)) } }
                    }
                }
            }
        }
    }
}

fn text_table(Table { heading, rows }: &Table) -> Markup {
    html! {
        table {
            tr { @for cell in heading { th { (cell) } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

fn against_baseline(comparison: &Comparison) -> Markup {
    html! {
        h2 { "Against " (comparison.file) }
        ul { @for fact in comparison.facts() { li { (fact) } } }
        (text_table(&comparison.table()))
        @for (title, changes) in [("Worse", &comparison.worse), ("Better", &comparison.better)] {
            details open[(1..=30).contains(&changes.len())] {
                summary { (title) " (" (changes.len()) ")" }
                table {
                    tr { th { "query" } th { "expected" } th { "baseline" } th { "this run" } }
                    @for change in changes {
                        tr {
                            td title=(change.at) { (excerpt(&change.query, 600)) }
                            td { code { (change.expected) } }
                            td { (change.before) }
                            td { (change.after) }
                        }
                    }
                }
            }
        }
    }
}

fn against_k(title: &str, rankings: &Rankings) -> Markup {
    let series = rankings.named().map(|(name, quality)| Series {
        name,
        points: (1..).map(f64::from).zip(quality.recall_curve.iter().copied()).collect(),
    });
    recall_chart(title, "tools shown", &series)
}

fn section(set: &SetReport, k: usize) -> Markup {
    let recalls = set.rankings.fused.recall_curve.iter().copied();
    let by_tokens = Series { name: "fused", points: set.tokens.top_k.iter().copied().zip(recalls).collect() };
    html! {
        h2 { (set.name) }
        ul { @for fact in set.facts(k) { li { (fact) } } }
        (scores(k, "ranking", set.rankings.named().into_iter()))
        @if let Some(table) = set.style_table() { (text_table(&table)) }
        @if let Some(choice) = &set.choice {
            h3 { "The model's choices" }
            (text_table(&choice.table()))
            ul { @for fact in choice.facts() { li { (fact) } } }
            details {
                summary { "Wrong choices from the selection (" (set.wrong_choices().count()) ")" }
                table {
                    @for (case, choice) in set.wrong_choices() {
                        tr { td title=(case.at) { (excerpt(&case.query, 600)) } td { code { (case.expected()) } } td { (choice) } }
                    }
                }
            }
        }
        div.charts {
            (against_k("Recall against k", &set.rankings))
            (recall_chart("Recall against tokens", &format!("tokens of the tools shown (all of them: {})", set.tokens.all_tools), &[by_tokens]))
        }
        details open {
            summary { "Most confused pairs" }
            table {
                tr { th { "expected" } th { "came first" } th { "times" } }
                @for pair in set.confused.iter().take(10) { tr { td { code { (pair.expected) } } td { code { (pair.won) } } td { (pair.times) } } }
            }
        }
        details open[set.misses.len() <= 30] {
            summary { "Misses (" (set.misses.len()) ")" }
            table.misses {
                tr { th { "query" } th { "expected (rank)" } th { "won instead" } }
                @for miss in &set.misses {
                    tr {
                        td title=(miss.at) { (excerpt(&miss.query, 600)) }
                        td { @for expected in miss.expectations() { div { code { (expected) } } } }
                        td { code { (miss.won.as_deref().unwrap_or("nothing")) } }
                    }
                }
            }
        }
    }
}
