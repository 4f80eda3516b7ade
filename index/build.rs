//! Prepares the files under `data/` for the crate: lists them for `include_str!`, collects their English
//! words into a spelling lexicon, and hashes the adapter into `ADAPTER_VERSION`.
//!
//! `ADAPTER_VERSION` is part of the default model's id, so a new adapter invalidates stored vectors.

use std::{collections::BTreeSet, env, error::Error, fs, path::Path};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    let data = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("data");
    let out = env::var("OUT_DIR")?;
    let mut lexicon = BTreeSet::new();
    println!("cargo::rerun-if-changed=data");
    for folder in ["glossary", "phrasebook"] {
        let files = fs::read_dir(data.join(folder))?.map(|entry| Ok(entry?.path()));
        let mut list = String::new();
        for path in files.collect::<std::io::Result<BTreeSet<_>>>()? {
            if path.extension().is_some_and(|extension| extension == "tsv") {
                list += &format!("include_str!({path:?}),");
                let text = fs::read_to_string(path)?.to_lowercase();
                let words = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 2);
                lexicon.extend(words.map(str::to_owned));
            }
        }
        fs::write(Path::new(&out).join(format!("{folder}.rs")), format!("&[{list}]"))?;
    }
    let hash = Sha256::digest(fs::read(data.join("adapter.safetensors"))?);
    let version: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    println!("cargo::rustc-env=ADAPTER_VERSION={version}");
    Ok(fs::write(Path::new(&out).join("lexicon.txt"), Vec::from_iter(lexicon).join("\n"))?)
}
