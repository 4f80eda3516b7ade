//! One skill on disk, and the reading of its files.

use std::{
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use toolsift_util::{limits, text};
use walkdir::WalkDir;

use crate::{MAIN_FILE, frontmatter};

/// The most bytes of a body that are kept for the search index.
const BODY_BYTES: usize = 16 << 10;
const NAME_BYTES: usize = 200;
const DESCRIPTION_BYTES: usize = 4 << 10;
/// The file in which a skill tells Codex that only the user may invoke it.
pub(crate) const CODEX_POLICY: &str = "agents/openai.yaml";

#[derive(Debug, PartialEq)]
pub struct LocalSkill {
    pub name: String,
    pub description: String,
    /// The start of the body.
    pub body: String,
    /// True if a model may neither find nor read the skill.
    pub is_only_for_user: bool,
    /// The skill's `SKILL.md`, by the path at which it was found.
    pub path: PathBuf,
    /// The folder that holds the skill's folder, starting at the library's folder, such as `skills/writing`.
    pub place: String,
    /// The skill's folder, with links resolved. Every file that is read must be inside it.
    folder: PathBuf,
}

impl LocalSkill {
    /// Loads the skill whose `SKILL.md` is at `path`.
    pub(crate) fn load(path: &Path, place: String) -> Result<Self> {
        let given_folder = path.parent().context("it has no folder")?;
        let folder = dunce::canonicalize(given_folder)?;
        let text = decode(read_inside(&folder, Path::new(path.file_name().unwrap_or_default()))?)?;
        let (fields, body) = frontmatter::split(&text)?;
        let field = |key: &str| match fields.get(key)? {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            // `description: [Drafts a post]` is a list by accident.
            Value::Array(items) => Some(Vec::from_iter(items.iter().filter_map(Value::as_str)).join(", ")),
            _ => None,
        };
        let field = |key| field(key).filter(|text| !text.trim().is_empty());
        let folder_name = || given_folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let description = field("description").or_else(|| first_paragraph(body)).context("it is empty")?;
        let description = Vec::from_iter([description].into_iter().chain(field("when_to_use"))).join(" ");
        Ok(Self {
            name: text::excerpt(&field("name").unwrap_or_else(folder_name), NAME_BYTES),
            description: text::excerpt(&description, DESCRIPTION_BYTES),
            body: body[..body.floor_char_boundary(BODY_BYTES)].to_owned(),
            is_only_for_user: frontmatter::is_only_for_user(&fields) || forbids_codex(&folder),
            path: path.to_owned(),
            place,
            folder,
        })
    }

    /// Reads the skill's `SKILL.md` as it is now.
    pub fn read_main(&self) -> Result<String> {
        let text = decode(read_inside(&self.folder, Path::new(self.path.file_name().unwrap_or_default()))?)?;
        ensure!(!frontmatter::is_only_for_user(&frontmatter::split(&text)?.0), "it is no longer for models");
        Ok(text)
    }

    /// Reads one of the skill's other files, by its path within the skill.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        read_inside(&self.folder, Path::new(&file.replace('\\', "/")))
    }

    /// Returns the paths of the skill's other files that can be read, within the skill.
    pub fn files(&self) -> Vec<String> {
        let is_own = |entry: &walkdir::DirEntry| {
            !is_hidden(entry.file_name()) && entry.file_name() != "node_modules" && !holds_skill(entry.path())
        };
        let entries =
            WalkDir::new(&self.folder).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_own);
        let relative = |entry: walkdir::DirEntry| {
            let path = entry.path().strip_prefix(&self.folder).ok()?;
            let is_readable = !entry.file_type().is_dir() && resolve(&self.folder, path).is_ok();
            let name = path.to_str()?.replace('\\', "/");
            (is_readable && !name.eq_ignore_ascii_case(MAIN_FILE)).then_some(name)
        };
        entries.flatten().take(limits::SKILL_FILES).filter_map(relative).collect()
    }
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// The names are compared exactly, because some file systems would take a document called `skill.md` for a skill.
fn holds_skill(folder: &Path) -> bool {
    folder.join(MAIN_FILE).exists()
        && folder
            .read_dir()
            .is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() == MAIN_FILE))
}

/// Returns the real path of `file` in the skill's `folder`. Fails unless it is one of the skill's own files.
fn resolve(folder: &Path, file: &Path) -> Result<PathBuf> {
    const OUTSIDE: &str = "it leads outside the skill's folder";
    // The path is checked before the disk is, so that no error reveals whether a file outside exists.
    ensure!(file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)), OUTSIDE);
    let real = dunce::canonicalize(folder.join(file)).context("there is no such file")?;
    let Ok(inside) = real.strip_prefix(folder) else { bail!(OUTSIDE) };
    ensure!(!inside.iter().any(is_hidden), "hidden files are not read, because they may hold secrets");
    // The inner skill has rules of its own, and may be denied or only for the user.
    let mut between =
        real.ancestors().skip(1).take_while(|parent| *parent != folder && parent.starts_with(folder));
    ensure!(!between.any(holds_skill), "it belongs to another skill inside this one");
    ensure!(real.is_file(), "it is not a file");
    Ok(real)
}

fn read_inside(folder: &Path, file: &Path) -> Result<Vec<u8>> {
    let limit = limits::SKILL_FILE_BYTES;
    let mut bytes = Vec::new();
    std::fs::File::open(resolve(folder, file)?)?.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    text::decode_file(&bytes)
        .map_err(|line| anyhow::anyhow!("line {line} is not UTF-8 text; save the file as UTF-8"))
}

/// Returns the first paragraph of `body` that is not a heading, or else its first heading.
fn first_paragraph(body: &str) -> Option<String> {
    let is_prose = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    let paragraph: Vec<_> = body.lines().skip_while(|line| !is_prose(line)).take_while(is_prose).collect();
    let text = if paragraph.is_empty() { body.replace('#', "") } else { paragraph.join(" ") };
    Some(text).filter(|text| !text.trim().is_empty())
}

fn forbids_codex(folder: &Path) -> bool {
    let policy = read_inside(folder, Path::new(CODEX_POLICY))
        .ok()
        .filter(|bytes| bytes.len() <= limits::FRONTMATTER_BYTES);
    let policy = policy.and_then(|bytes| serde_saphyr::from_slice::<Value>(&bytes).ok());
    policy.is_some_and(|policy| policy["policy"]["allow_implicit_invocation"] == false)
}
