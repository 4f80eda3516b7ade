//! Brings `data/phrasebook.vectors` up to date with the phrasebook and the adapter. The default model must be
//! on disk.

use std::{error::Error, path::Path};

use toolsift_index::{
    embed::{DEFAULT_MODEL, LocalModel},
    phrasebook_vectors,
};

fn main() -> Result<(), Box<dyn Error>> {
    let model = LocalModel::new(DEFAULT_MODEL, None).load()?;
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/phrasebook.vectors");
    Ok(std::fs::write(path, phrasebook_vectors(&*model)?)?)
}
