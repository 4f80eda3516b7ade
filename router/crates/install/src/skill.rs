//! Puts toolsift's Agent Skill, which teaches an agent the shell commands, where a host finds it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toolsift_hosts::{Host, places};
use toolsift_util::{files, sha256_hex};

const SKILL: &str = include_str!("../SKILL.md");
/// The start of the last line of an installed skill. A hash of the text above follows, which shows whether the
/// user has edited the file.
const SEAL: &str = "<!-- Written by toolsift install: ";

/// The place of toolsift's `SKILL.md` for one host.
pub struct SkillFile(PathBuf);

impl SkillFile {
    /// Returns the file for `host`, or else the one in `~/.agents/skills`, which several hosts read.
    pub fn of(host: Option<Host>) -> Result<Self> {
        let folder = match host {
            Some(host) => {
                let skills = host.skills.with_context(|| format!("{host} is not known to read skills"))?;
                (skills.folders)().remove(0)
            }
            None => places::shared_skills_folder(),
        };
        Ok(Self(folder.join("toolsift").join("SKILL.md")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Fails if the file exists, and is not as `install` wrote it.
    pub fn ensure_replaceable(&self) -> Result<()> {
        let path = self.0.display();
        ensure!(
            !self.0.exists() || self.is_unedited(),
            "{path} is not as toolsift wrote it; move it away first"
        );
        Ok(())
    }

    fn is_unedited(&self) -> bool {
        let text = files::read_exactly(&self.0).unwrap_or_default();
        text.rsplit_once(SEAL).is_some_and(|(body, _)| text == sealed(body))
    }

    /// Writes the skill. `configs` are the toolsift configs that the agent may use, each with the project that it
    /// belongs to, if any. The skill names them, unless the only one is the default config.
    pub fn write(&self, configs: &[(&Path, Option<&Path>)]) -> Result<()> {
        self.ensure_replaceable()?;
        let mut text = format!("{SKILL}\n");
        if configs != [(&*toolsift_platform::environment().default_config, None)] {
            text += "## Config\n\nGive every command `--config FILE`. Each of these files has its own servers:\n\n";
            for (config, project) in configs {
                let scope = project
                    .map_or("in any folder".into(), |folder| format!("only in `{}`", folder.display()));
                text += &format!("- `{}`, {scope}\n", std::path::absolute(config)?.display());
            }
            text += "\n";
        }
        files::replace(&self.0, sealed(&text))
    }

    /// Deletes the file if it is as `install` wrote it, and returns true if it did.
    pub fn remove(&self) -> Result<bool> {
        if !self.is_unedited() {
            return Ok(false);
        }
        std::fs::remove_file(&self.0).with_context(|| format!("cannot delete {}", self.0.display()))?;
        // The folder stays if the user has put other files in it.
        let _ = std::fs::remove_dir(self.0.with_file_name(""));
        Ok(true)
    }
}

fn sealed(body: &str) -> String {
    format!("{body}{SEAL}{} -->\n", &sha256_hex(body)[..12])
}
