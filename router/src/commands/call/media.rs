//! Saves the images, audio and other binary files of a result, which are of no use as base64 in a terminal.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Value, json};
use toolsift_protocol::wire::{self, Json, Payload};
use toolsift_util::{files, limits, sha256_hex};

/// How long a file stays in the default folder.
const KEEP: Duration = Duration::from_secs(24 * 60 * 60);
const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// The file extension of each common MIME type. A server chooses neither a file's name nor any other extension.
#[rustfmt::skip]
const EXTENSIONS: [(&str, &str); 12] = [
    ("image/png", "png"), ("image/jpeg", "jpg"), ("image/jpg", "jpg"), ("image/gif", "gif"), ("image/webp", "webp"),
    ("image/svg+xml", "svg"), ("audio/mpeg", "mp3"), ("audio/wav", "wav"), ("audio/ogg", "ogg"), ("video/mp4", "mp4"),
    ("application/pdf", "pdf"), ("application/zip", "zip"),
];

/// An existing folder for saved files, by its absolute path.
pub struct MediaFolder(PathBuf);

impl MediaFolder {
    pub fn create(path: &Path) -> Result<Self> {
        let created = std::fs::create_dir_all(path).and_then(|()| std::path::absolute(path));
        created.map(Self).with_context(|| format!("cannot create the folder {}", path.display()))
    }

    /// Returns `media` in toolsift's data folder, after deleting the old files there.
    fn default() -> Result<Self> {
        let folder = Self::create(&toolsift_platform::data_folder().join("media"))?;
        for file in folder.0.read_dir()?.flatten() {
            let modified = file.metadata().and_then(|file| file.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP)) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        Ok(folder)
    }

    /// Decodes `data`, and writes it to a file that is named after its content.
    fn write(&self, data: &str, mime_type: &str) -> Result<PathBuf> {
        let unwrapped: Vec<_> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let bytes = ANY_PADDING.decode(unwrapped).context("its data is not base64")?;
        let extension = EXTENSIONS.iter().find(|(known, _)| mime_type.eq_ignore_ascii_case(known));
        let name =
            format!("{}.{}", &sha256_hex(&bytes)[..16], extension.map_or("bin", |(_, extension)| extension));
        let path = self.0.join(name);
        files::replace(&path, bytes).map(|()| path)
    }

    /// Returns `result` with a `path` in place of the data of each block that has been saved. Structured content
    /// that repeats such data gets the path too. All else stays as the server wrote it.
    pub fn with_paths(&self, result: &Payload) -> Payload {
        let content = result.raw("content").unwrap_or_default();
        let mut changed = result.clone();
        let Ok(mut blocks) = wire::parse_top_level::<Vec<Json>>(content, limits::JSON_VALUES) else {
            return changed;
        };
        let mut paths = HashMap::new();
        for raw in &mut blocks {
            let mut block = raw.to_value().unwrap_or_default();
            match save(&block, Some(self)) {
                Some(Ok(path)) => {
                    let path = json!(path.display().to_string());
                    let holder = if block["data"].is_string() { &mut block } else { &mut block["resource"] };
                    let data = holder.as_object_mut().and_then(|fields| {
                        fields.insert("path".into(), path.clone());
                        fields.shift_remove("data").or_else(|| fields.shift_remove("blob"))
                    });
                    paths.extend(data.map(|data| (data.to_string(), path.to_string())));
                    *raw = Json::new(&block);
                }
                Some(Err(error)) => eprintln!("warning: a file is printed and not saved: {error:#}"),
                None => {}
            }
        }
        changed.set("content", &blocks);
        if let Some(structured) = result.structured() {
            let replaced = paths
                .iter()
                .fold(structured.text().to_owned(), |text, (data, path)| text.replace(data, path));
            changed.set("structuredContent", Json::parse(&replaced).as_ref().unwrap_or(structured));
        }
        changed
    }
}

/// Saves the data of a content block in `folder`, or else in the default folder, and returns the file's path.
/// Returns `None` if the block has no binary data.
pub fn save(block: &Value, folder: Option<&MediaFolder>) -> Option<Result<PathBuf>> {
    let data =
        block["data"].as_str().or(block["resource"]["blob"].as_str()).filter(|data| !data.is_empty())?;
    let mime_type = block["mimeType"].as_str().or(block["resource"]["mimeType"].as_str()).unwrap_or_default();
    Some(match folder {
        Some(folder) => folder.write(data, mime_type),
        None => MediaFolder::default().and_then(|folder| folder.write(data, mime_type)),
    })
}
