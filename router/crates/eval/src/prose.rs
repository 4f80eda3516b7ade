//! The sentences that the terminal and the page share.

use super::{Miss, SetReport};

impl SetReport {
    pub fn facts(&self, k: usize) -> Vec<String> {
        let Self { tools, answerable, no_fit, latency_ms, tokens, .. } = self;
        let percent = |share: Option<f64>| format!("{:.1}%", 100.0 * share.unwrap_or(0.0));
        let top_k = tokens.top_k.get(k - 1).copied().unwrap_or(0.0);
        let mut facts = vec![
            format!(
                "{tools} tools; {answerable} queries that a tool answers, and {} that none does.",
                no_fit.cases
            ),
            match no_fit.caught {
                Some(_) => format!(
                    "\"Nothing fits\" catches {} of the latter, and flags {} of the former.",
                    percent(no_fit.caught),
                    percent(no_fit.wrongly_flagged)
                ),
                None => format!("\"Nothing fits\" wrongly flags {}.", percent(no_fit.wrongly_flagged)),
            },
            format!("A default reply names a right tool for {}.", percent(self.named_in_reply)),
            format!("Latency: p50 {:.1} ms, p95 {:.1} ms.", latency_ms.p50, latency_ms.p95),
            format!(
                "Tokens: {} for every tool; {top_k:.0} for the best {k}; {:.0} for the meta-tools and one search.",
                tokens.all_tools, tokens.search_mode
            ),
        ];
        if let Some(calls) = &self.calls {
            facts.push(format!("Calls: {} of {} succeeded.", calls.succeeded, calls.made));
            facts.extend(calls.failures.iter().map(|failure| format!("Failed: {failure}")));
        }
        facts.extend(self.learning.as_ref().map(|gains| {
            format!(
                "Learning moves hit@1 by {:+.1} points: {:+.1} for used tools, {:+.1} for the others.",
                gains.all, gains.used_tools, gains.unused_tools
            )
        }));
        facts.extend(self.unknown_labels.iter().map(|label| format!("Not scored: {label}")));
        facts
    }
}

impl Miss {
    /// Each expected tool, with its rank.
    pub fn expectations(&self) -> impl Iterator<Item = String> {
        self.expected.iter().zip(&self.ranks).map(|(name, rank)| {
            rank.map_or_else(|| format!("{name} (not found)"), |rank| format!("{name} ({rank})"))
        })
    }
}
