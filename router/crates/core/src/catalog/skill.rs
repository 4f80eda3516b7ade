//! A skill in the catalog: where it comes from, and the text by which it is found.

use std::sync::Arc;

use toolsift_protocol::tool::ServedSkill;
use toolsift_skills::LocalSkill;
use toolsift_util::text::excerpt;

use super::Tool;

const SOURCE_BYTES: usize = 80;

pub enum Skill {
    Local(Arc<LocalSkill>),
    Served {
        skill: Arc<ServedSkill>,
        /// The URI of the skill's folder as clients see it. It is an alias if an earlier server uses the real one.
        root: String,
        /// True if the skill has changed or is dynamic, and the config holds changes back.
        is_held: bool,
    },
}

impl Skill {
    /// Returns the start of the skill's instructions. A served skill has none here, because the extension forbids
    /// fetching its files before they are needed.
    pub(crate) fn body(&self) -> &str {
        match self {
            Self::Local(skill) => &skill.body,
            Self::Served { .. } => "",
        }
    }

    /// Returns the path or the URI of the skill's `SKILL.md`, after the word for which of the two it is.
    pub fn location(&self) -> (&'static str, String) {
        match self {
            Self::Local(skill) => ("path", skill.path.display().to_string()),
            Self::Served { root, .. } => ("uri", format!("{root}{}", toolsift_skills::MAIN_FILE)),
        }
    }
}

impl Tool {
    /// Returns the start of this skill's description. The skill's own name comes first if the exposed name has lost it,
    /// as happens to a Chinese name.
    pub fn skill_summary(&self, bytes: usize) -> String {
        let name = &self.definition.name;
        match self.name.ends_with(name.as_str()) {
            true => excerpt(self.description(), bytes),
            false => excerpt(&format!("{name}: {}", self.description()), bytes),
        }
    }

    /// Returns where this skill comes from, such as "server github". Returns None for anything but a skill.
    pub fn skill_source(&self) -> Option<String> {
        Some(match self.skill.as_deref()? {
            Skill::Local(skill) => format!("the local folder {}", excerpt(&skill.place, SOURCE_BYTES)),
            Skill::Served { .. } => format!("server {}", excerpt(&self.server.name, SOURCE_BYTES)),
        })
    }
}
