//! Applies the config's rules to tools, resources and prompts: `allow`, `deny`, `confirm`, `pin`, `hide` and
//! read-only access.
//!
//! The top-level rules are applied when the catalog is built, and a profile's rules when a client's view is
//! made. Both sets of rules are held as a [`Profile`], so the same code applies both.

use toolsift_config::{Profile, Settings};
use toolsift_util::text::did_you_mean;

use super::{Catalog, Overrides, Server, Tool, WithheldReason};

/// Copies the config's top-level rules into a profile that includes every server.
pub fn top_level(settings: &Settings) -> Profile {
    Profile {
        pin: Some(settings.pin.clone()),
        allow: settings.allow.clone(),
        deny: settings.deny.clone(),
        hide: settings.hide.clone(),
        confirm: settings.confirm.clone(),
        confirm_writes: settings.confirm_writes,
        read_only: settings.read_only,
        ..Profile::default()
    }
}

/// Returns true if the profile lists `server`, or has no list of servers.
pub fn includes_server(rules: &Profile, server: &Server) -> bool {
    rules.servers.as_ref().is_none_or(|servers| servers.contains(&server.name))
}

/// Returns true if `rules` and the filters in the server's entry permit a tool, resource or prompt.
/// `original` is the server's own name for the item, and `spellings` are the names that a rule can use.
fn permits(rules: &Profile, server: &Server, original: &str, spellings: &[String]) -> bool {
    includes_server(rules, server)
        && server.entry.as_ref().is_none_or(|entry| entry.filters.offers(original))
        && rules.allow.as_ref().is_none_or(|allow| allow.matches(spellings))
        && !rules.deny.matches(spellings)
}

impl Tool {
    /// Returns true if the host's rules in the server's entry ask the user before a call of this tool.
    pub(crate) fn host_would_ask(&self) -> bool {
        let Some(entry) = &self.server.entry else { return false };
        let name = &self.definition.name;
        entry.filters.asks_always(name) || (entry.filters.asks_before_writes(name) && !self.is_read_only())
    }

    /// Sets the tool's `pinned` and `confirm` flags from `rules` and from the server's own settings. Returns
    /// the reason if the tool must be kept from clients.
    pub(super) fn apply_rules(&mut self, rules: &Profile, spellings: &[String]) -> Option<WithheldReason> {
        let is_read_only = self.is_read_only();
        let original = &self.definition.name;
        self.pinned =
            self.skill.is_none() && rules.pin.as_ref().map_or(self.pinned, |pin| pin.matches(spellings));
        self.confirm |= rules.confirm.matches(spellings)
            || (rules.confirm_writes && !is_read_only)
            || self.definition.needs_user
            || self.host_would_ask();
        let is_hidden = self.skill.is_some() && rules.hide.matches(spellings);
        if is_hidden || !permits(rules, &self.server, original, spellings) {
            return Some(WithheldReason::Denied);
        }
        (!is_read_only && (rules.read_only || self.server.settings.read_only))
            .then_some(WithheldReason::ReadOnly)
    }
}

impl Catalog {
    /// Returns the top-level rules, and then the rules of this view's profile if the view has one.
    fn rule_sets(&self) -> impl Iterator<Item = &Profile> {
        std::iter::once(&*self.top_level_rules).chain(self.profile())
    }

    /// Returns true if a `hide` rule matches a resource or prompt, which keeps the item from hosts as well as
    /// from models.
    pub fn hides(&self, spellings: &[String]) -> bool {
        self.rule_sets().any(|rules| rules.hide.matches(spellings))
    }

    /// Returns true if a `hide` or `deny` rule matches one of `spellings`.
    pub(super) fn hides_or_denies(&self, spellings: &[String]) -> bool {
        self.hides(spellings) || self.rule_sets().any(|rules| rules.deny.matches(spellings))
    }

    /// Returns true if the rules let a model read a resource or prompt of `server`.
    pub(super) fn permits_reading(&self, server: &Server, original: &str, spellings: &[String]) -> bool {
        !self.hides(spellings) && self.rule_sets().all(|rules| permits(rules, server, original, spellings))
    }

    /// Returns true if the user must approve each time that a model reads a resource or prompt.
    pub(super) fn confirms_reading(&self, spellings: &[String]) -> bool {
        self.rule_sets().any(|rules| rules.confirm.matches(spellings))
    }

    /// Returns a warning for each rule and each per-tool override in the config that matches none of the
    /// names in `spellings`.
    pub(super) fn find_unmatched_rules(&self, overrides: &Overrides, spellings: &[String]) -> Vec<String> {
        let warning = |key: &str, rule: &str| {
            let hint = did_you_mean(rule, spellings.iter().map(String::as_str));
            format!("\"{rule}\" in {key} matches no tool{hint}")
        };
        let profiles =
            self.settings.profiles.iter().map(|(name, rules)| (format!("profiles.{name}."), rules));
        let mut warnings = Vec::new();
        for (path, rules) in std::iter::once((String::new(), &*self.top_level_rules)).chain(profiles) {
            let Profile { pin, allow, deny, confirm, hide, .. } = rules;
            let lists = [pin.as_ref(), allow.as_ref(), Some(deny), Some(confirm), Some(hide)];
            for (key, globs) in ["pin", "allow", "deny", "confirm", "hide"].into_iter().zip(lists) {
                let unmatched = globs.iter().flat_map(|globs| globs.unmatched(spellings.iter()));
                warnings.extend(unmatched.map(|rule| warning(&format!("{path}{key}"), rule)));
            }
        }
        warnings.extend(overrides.unmatched(spellings).map(|name| warning("tools", name)));
        warnings
    }
}
