//! Finds the skills below some folders, and notices when they change.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use toolsift_util::limits;
use walkdir::{DirEntry, WalkDir};

use crate::{LocalSkill, MAIN_FILE, skill::CODEX_POLICY};

/// The folders that hold other people's files, or copies, and are not searched. Codex keeps its built-in skills in
/// `.system`.
const SKIPPED: [&str; 6] = [".git", "node_modules", ".venv", "__pycache__", ".Trash", ".system"];

const MAIN_FILE_SPELLINGS: [&str; 4] = [MAIN_FILE, "skill.md", "Skill.md", "SKILL.MD"];

/// When a file or folder last changed, and its size. None if it does not exist.
type Stamp = Option<(SystemTime, u64)>;

#[derive(Default)]
pub struct Library {
    /// The folders that were searched.
    pub folders: Vec<PathBuf>,
    pub skills: Vec<Arc<LocalSkill>>,
    /// A message for each file or folder that could not be loaded, with its path and the cause.
    pub faults: Vec<String>,
    /// Each folder and file that the library depends on, with its stamp from before it was read.
    stamps: Vec<(PathBuf, Stamp)>,
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.modified().ok()?, file.len()))
}

impl Library {
    /// Loads the skills at any depth below `folders`. A skill that cannot be loaded costs no other. Blocks.
    pub fn scan(folders: &[PathBuf]) -> Self {
        let mut library = Self { folders: folders.to_vec(), ..Self::default() };
        let mut visited = HashSet::new();
        for folder in folders {
            library.watch(folder);
            library.scan_folder(folder, &mut visited);
        }
        library
    }

    /// Returns true if a scan would now give another result. A folder's stamp changes when an entry is added or removed.
    pub fn is_stale(&self) -> bool {
        self.stamps.iter().any(|(path, then)| stamp(path) != *then)
    }

    fn watch(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), stamp(path)));
    }

    fn fault(&mut self, path: &Path, cause: impl std::fmt::Display) {
        self.faults.push(format!("{}: {cause:#}", path.display()));
    }

    /// `visited` has the real path of each folder that has been searched. Links to folders are followed, because people
    /// install skills that way, and a folder that is reached twice counts once. A link inside a skill is not followed.
    fn scan_folder(&mut self, root: &Path, visited: &mut HashSet<PathBuf>) {
        let mut entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        let mut folder_count = 0;
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    if let Some((path, cause)) = error.path().zip(error.io_error()) {
                        self.watch(path);
                        self.fault(path, cause);
                    }
                    continue;
                }
            };
            if !entry.file_type().is_dir() {
                // Inside another skill, a `skill.md` is a document of that skill.
                let name = entry.file_name();
                if name == MAIN_FILE || (name.eq_ignore_ascii_case(MAIN_FILE) && !is_in_skill(&entry, 2)) {
                    self.add(&entry, root);
                }
            } else if is_skipped(&entry)
                || (entry.path_is_symlink() && is_in_skill(&entry, 1))
                || !dunce::canonicalize(entry.path()).is_ok_and(|real| visited.insert(real))
            {
                entries.skip_current_dir();
            } else {
                self.watch(entry.path());
                folder_count += 1;
            }
            if folder_count > limits::SKILL_FOLDERS || self.skills.len() > limits::LOCAL_SKILLS {
                self.skills.truncate(limits::LOCAL_SKILLS);
                let (folders, skills) = (limits::SKILL_FOLDERS, limits::LOCAL_SKILLS);
                return self.fault(
                    root,
                    format!(
                        "it is past the limit of {skills} skills or {folders} folders; the rest is left out"
                    ),
                );
            }
        }
    }

    fn add(&mut self, main_file: &DirEntry, root: &Path) {
        let path = main_file.path();
        self.watch(path);
        let policy = path.with_file_name(CODEX_POLICY);
        if policy.exists() {
            self.watch(&policy);
        }
        let holder = path.ancestors().nth(2).filter(|holder| holder.starts_with(root)).unwrap_or(root);
        let place = root.parent().and_then(|above| holder.strip_prefix(above).ok()).unwrap_or(holder);
        match LocalSkill::load(path, place.to_string_lossy().replace('\\', "/")) {
            Ok(skill) => self.skills.push(skill.into()),
            Err(cause) => self.fault(path, cause),
        }
    }
}

/// Returns true if a skill's folder is at least `levels` above `entry`, within the folder that is being searched.
fn is_in_skill(entry: &DirEntry, levels: usize) -> bool {
    let mut folders = entry.path().ancestors().take(entry.depth() + 1).skip(levels);
    folders.any(|folder| MAIN_FILE_SPELLINGS.iter().any(|name| folder.join(name).exists()))
}

fn is_skipped(folder: &DirEntry) -> bool {
    folder.depth() > 0 && SKIPPED.iter().any(|name| folder.file_name() == *name)
}
