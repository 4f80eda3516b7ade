//! Lists the files under `data/` for `include_str!`, and gathers the English words that they use.

use std::{collections::BTreeSet, env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let (data, out) = (Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("data"), env::var("OUT_DIR")?);
    let mut lexicon = BTreeSet::new();
    for folder in ["glossary", "phrasebook"] {
        println!("cargo::rerun-if-changed=data/{folder}");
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
    Ok(fs::write(Path::new(&out).join("lexicon.txt"), Vec::from_iter(lexicon).join("\n"))?)
}
