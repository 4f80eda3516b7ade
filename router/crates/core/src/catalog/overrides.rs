//! Which of the config's `tools` entries apply to a tool.

use toolsift_config::{Settings, ToolSettings};
use toolsift_util::Globs;

pub struct Overrides<'a> {
    settings: &'a Settings,
    /// The keys that are globs.
    globs: Globs,
}

impl<'a> Overrides<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let is_glob =
            |key: &&String| !Globs::is_literal(key) && Globs::try_from(vec![key.to_string()]).is_ok();
        let keys: Vec<_> = settings.tools.keys().filter(is_glob).cloned().collect();
        Self { settings, globs: keys.try_into().unwrap_or_default() }
    }

    pub fn of(&self, spellings: &[String]) -> Option<ToolSettings> {
        let joined = |keys: Vec<&str>| {
            keys.into_iter().filter_map(|key| self.settings.tools.get(key)).cloned().reduce(ToolSettings::or)
        };
        let exact = joined(spellings.iter().map(String::as_str).collect());
        exact.into_iter().chain(joined(self.globs.matching(spellings))).reduce(ToolSettings::over)
    }

    /// The keys that apply to none of these names.
    pub fn unmatched(&self, spellings: &[String]) -> impl Iterator<Item = &String> {
        let matched = self.globs.matching(spellings);
        self.settings
            .tools
            .keys()
            .filter(move |key| !matched.contains(&key.as_str()) && !spellings.contains(key))
    }
}
