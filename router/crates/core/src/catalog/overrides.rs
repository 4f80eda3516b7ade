//! Finds the per-tool overrides, from the config's `tools` object, that apply to a tool.

use toolsift_config::{Settings, ToolSettings};
use toolsift_util::Globs;

pub struct Overrides<'a> {
    settings: &'a Settings,
    /// The keys of the config's `tools` object that are glob patterns and not exact names.
    globs: Globs,
}

impl<'a> Overrides<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let is_glob =
            |key: &&String| !Globs::is_literal(key) && Globs::try_from(vec![key.to_string()]).is_ok();
        let keys: Vec<_> = settings.tools.keys().filter(is_glob).cloned().collect();
        Self { settings, globs: keys.try_into().unwrap_or_default() }
    }

    /// Merges all overrides that match one of a tool's names. An override with an exact name takes precedence
    /// over an override with a glob.
    pub fn for_tool(&self, spellings: &[String]) -> Option<ToolSettings> {
        let merge = |keys: Vec<&str>| {
            keys.into_iter()
                .filter_map(|key| self.settings.tools.get(key))
                .cloned()
                .reduce(ToolSettings::merge)
        };
        let exact = merge(spellings.iter().map(String::as_str).collect());
        exact.into_iter().chain(merge(self.globs.matching(spellings))).reduce(ToolSettings::with_fallback)
    }

    /// Returns the keys of the config's `tools` object that match none of these tool names.
    pub fn unmatched(&self, spellings: &[String]) -> impl Iterator<Item = &String> {
        let matched = self.globs.matching(spellings);
        let keys = self.settings.tools.keys();
        keys.filter(move |key| !matched.contains(&key.as_str()) && !spellings.contains(key))
    }
}
