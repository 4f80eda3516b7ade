//! Writes the first lines of a search's reply, which say whether any tool fits and, if none does, why.

use super::directory;
use crate::{
    catalog::Catalog,
    search::{NoMatchReason, SearchResults},
};

pub const UNSURE: &str = "No sure match, so check that a tool does what is asked.";

pub fn verdict(catalog: &Catalog, found: &SearchResults) -> String {
    if found.is_unsure {
        return format!("{UNSURE} To run one, use the call tool in brackets.\n");
    }
    if found.confident {
        return "Best match first. To run one, pass its name and arguments to the call tool in brackets.\n"
            .into();
    }
    const NEAREST: &str = "The nearest tools follow. To run one, use the call tool in brackets.\n";
    nothing_fits(catalog, found) + if found.hits.is_empty() { "" } else { NEAREST }
}

pub fn nothing_fits(catalog: &Catalog, found: &SearchResults) -> String {
    let doubt = found.no_match_reason.as_ref().map_or(String::new(), |doubt| format!("{doubt} "));
    let advice = match &found.no_match_reason {
        _ if found.degraded.is_some() || !catalog.has_every_listing() => {
            "The search is incomplete (see the note), so a tool may well exist. Try other words, or again shortly."
        }
        // An application's user does not manage toolsift's servers.
        _ if catalog.own_tools().is_some() => "Try other words; if that finds nothing, no tool can do it.",
        Some(NoMatchReason::NoServer(_)) => {
            "If it is only the subject, a tool below may still do; if not, no tool can do it. The user can look for a server with `toolsift find`."
        }
        _ => {
            "Try other words; if none of these servers covers it, no tool can do it. The user can look for a server with `toolsift find`."
        }
    };
    format!("Nothing fits this well. {doubt}{advice}\nServers: {}\n", directory::brief(catalog, 700))
}
