//! Writes the first lines of a search's reply, which say whether any tool fits and, if none does, why.

use super::directory;
use crate::{
    catalog::Catalog,
    search::{Doubt, Found},
};

pub fn verdict(catalog: &Catalog, found: &Found) -> String {
    if found.confident {
        return "Best match first. To run one, pass its name and arguments to the call tool in brackets.\n"
            .into();
    }
    const NEAREST: &str = "The nearest tools follow. To run one, use the call tool in brackets.\n";
    nothing_fits(catalog, found) + if found.hits.is_empty() { "" } else { NEAREST }
}

pub fn nothing_fits(catalog: &Catalog, found: &Found) -> String {
    let doubt = found.doubt.as_ref().map_or(String::new(), |doubt| format!("{doubt} "));
    let advice = match &found.doubt {
        _ if found.degraded.is_some() || !catalog.has_every_listing() => {
            "The search is incomplete (see the note), so a tool may well exist. Try other words, or again shortly."
        }
        Some(Doubt::Absent(_)) => {
            "If it is only the subject, a tool below may still do; if not, no tool can do it. The user can look for a server with `toolsift find`."
        }
        _ => {
            "Try other words; if none of these servers covers it, no tool can do it. The user can look for a server with `toolsift find`."
        }
    };
    format!("Nothing fits this well. {doubt}{advice}\nServers: {}\n", directory::brief(catalog, 700))
}
