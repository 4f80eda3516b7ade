//! A skill's entry in a server's `skills/list`.

use std::{collections::HashSet, sync::Arc};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::to_raw_value};
use toolsift_util::limits;

use super::{Definition, definition::SKILL_FIELD};

pub(super) const MAIN_FILE: &str = "SKILL.md";

/// A skill that a server offers through the Skills extension.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct ServedSkill {
    /// The URI of the skill's folder, with a closing slash.
    pub root: String,
    pub name: String,
    pub description: String,
    /// Every file of the skill. None if the skill is dynamic, so that its files have no digests.
    pub files: Option<Vec<SkillFile>>,
    /// The entry in the form in which a change is detected and reviewed, as a tool's is. It is named after the skill
    /// and not after its URI, so a skill that moves counts as changed.
    pub definition: Arc<Definition>,
}

#[derive(Deserialize)]
pub struct SkillFile {
    pub uri: String,
    pub digest: String,
    pub size: u64,
}

/// Returns true if `path`, which is part of a URI, cannot lead out of the folder that it starts in.
pub fn is_plain_path(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    !path.contains(['?', '#'])
        && decoded.split(['/', '\\']).all(|segment| !["", ".", ".."].contains(&segment))
}

fn is_digest(text: &str) -> bool {
    let is_hexadecimal =
        |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && is_hexadecimal(digits))
}

impl ServedSkill {
    /// Returns the entry exactly as the server listed it.
    pub fn entry(&self) -> Value {
        self.definition.to_object().shift_remove(SKILL_FIELD).unwrap_or_default()
    }

    /// Returns the URI of the skill's `SKILL.md`.
    pub fn uri(&self) -> String {
        format!("{}{MAIN_FILE}", self.root)
    }

    /// Returns the path of `file` within the skill, as a person would write it.
    pub fn path_of(&self, file: &SkillFile) -> String {
        percent_decode_str(&file.uri[self.root.len()..]).decode_utf8_lossy().into_owned()
    }
}

impl TryFrom<Value> for ServedSkill {
    type Error = &'static str;

    fn try_from(entry: Value) -> Result<Self, Self::Error> {
        let uri = entry["uri"].as_str().unwrap_or_default();
        let is_folder = |root: &&str| {
            let path =
                root.split_once(':').and_then(|(_, path)| path.trim_start_matches('/').strip_suffix('/'));
            path.is_some_and(is_plain_path)
        };
        let root = uri
            .strip_suffix(MAIN_FILE)
            .filter(is_folder)
            .ok_or("its URI is not that of a SKILL.md in a folder")?;
        let field = |key| entry["frontmatter"][key].as_str().filter(|text| !text.is_empty());
        let (name, description) =
            field("name").zip(field("description")).ok_or("it lacks a name or a description")?;
        let files = match &entry["resources"] {
            dynamic if dynamic == "dynamic" => None,
            list => Some(Vec::<SkillFile>::deserialize(list).map_err(|_| "its list of files is malformed")?),
        };
        if let Some(files) = &files {
            if files.len() > limits::SKILL_FILES {
                return Err("it is past the limit of 4096 files");
            }
            if !files.iter().all(|file| file.uri.strip_prefix(root).is_some_and(is_plain_path)) {
                return Err("it lists a file outside its folder");
            }
            if !files.iter().all(|file| is_digest(&file.digest)) {
                return Err("a digest is not sha256: with 64 hexadecimal digits");
            }
            let uris: HashSet<_> = files.iter().map(|file| file.uri.as_str()).collect();
            if uris.len() < files.len() {
                return Err("it lists a file twice");
            }
            if !uris.contains(uri) {
                return Err("it does not list its SKILL.md");
            }
        }
        let definition = to_raw_value(
            &json!({"name": format!("skill {name}"), "description": description, SKILL_FIELD: entry}),
        );
        let definition = Definition::parse(&definition.unwrap_or_default()).map_err(|_| "it is too large")?;
        Ok(Self {
            root: root.to_owned(),
            name: name.to_owned(),
            description: description.to_owned(),
            files,
            definition: definition.into(),
        })
    }
}

impl Serialize for ServedSkill {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entry().serialize(serializer)
    }
}

impl PartialEq for ServedSkill {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}

impl std::fmt::Debug for ServedSkill {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.uri())
    }
}
