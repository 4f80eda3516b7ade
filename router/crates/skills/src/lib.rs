//! Finds and reads Agent Skills on disk. Nothing here runs anything from a skill. Start reading at [`Library::scan`].
//!
//! - A *skill* is a folder with a `SKILL.md`, which holds instructions for one kind of task, and maybe other files.
//! - The *frontmatter* is the YAML at the start of a `SKILL.md`, and the *body* is the Markdown after it.
//! - A *library* is all the skills below some folders.

mod frontmatter;
mod library;
mod skill;

pub use frontmatter::{Frontmatter, is_only_for_user, split};
pub use library::Library;
pub use skill::LocalSkill;

/// The name of a skill's main file.
pub const MAIN_FILE: &str = "SKILL.md";
