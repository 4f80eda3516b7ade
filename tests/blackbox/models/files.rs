//! Model files that are damaged, missing or temporarily unavailable.

use std::{
    fs,
    io::{Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use axum::{extract::Path, http::StatusCode, response::IntoResponse, routing};

use super::{MODEL, REVISION, cached_model, search_for_rain};
use crate::support::*;

/// Copies the default model to `folder`, without its optional files.
fn copy_required_files(folder: &std::path::Path) {
    fs::create_dir_all(folder).unwrap();
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        fs::copy(cached_model().join(file), folder.join(file)).unwrap();
    }
}

#[test]
fn damaged_weights_are_reported_and_no_vectors_are_stored() {
    let expected = search_for_rain(&World::with_model());
    let world = World::new();
    let folder = PathBuf::from(world.path(&format!("no-models/{MODEL}/snapshots/{REVISION}")));
    copy_required_files(&folder);
    let path = folder.join("model.safetensors");
    let weights = fs::File::options().read(true).write(true).open(path).unwrap();
    let seek_to = |offset| (&weights).seek(SeekFrom::Start(offset)).map(|_| &weights).unwrap();
    let length = weights.metadata().unwrap().len();
    for (offset, byte) in [(length * 3 / 4, 0xff), (length - 4096, 0), (length / 4, 0x3c)] {
        let mut original = [0; 4096];
        seek_to(offset).read_exact(&mut original).unwrap();
        seek_to(offset).write_all(&[byte; 4096]).unwrap();
        assert_has(search_for_rain(&world)["degraded"].as_str().unwrap(), &["model.safetensors is damaged"]);
        assert_has(&world.run(&["status"]).stdout, &["model.safetensors is damaged"]);
        assert_eq!(world.count_rows("vectors"), 0);
        seek_to(offset).write_all(&original).unwrap();
    }
    assert_eq!(search_for_rain(&world), expected);
}

#[test]
fn only_a_404_from_the_hub_means_that_a_model_lacks_a_file() {
    static IS_BUSY: AtomicBool = AtomicBool::new(true);
    let expected = search_for_rain(&World::with_model());
    let mut world = World::new();
    let hub =
        async |Path((_, _, file)): Path<(String, String, String)>| match fs::read(cached_model().join(&file))
        {
            _ if file.contains("Pooling") && IS_BUSY.load(Ordering::SeqCst) => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response()
            }
            Ok(bytes) => ([("x-repo-commit", REVISION)], bytes).into_response(),
            Err(_) => StatusCode::NOT_FOUND.into_response(),
        };
    let route = format!("/{{owner}}/{{name}}/resolve/{REVISION}/{{*file}}");
    let (_hub, origin) = mock(axum::Router::new().route(&route, routing::get(hub)));
    world.env.extend([
        ("HF_HUB_OFFLINE", "0".into()),
        ("HF_ENDPOINT", origin),
        ("NO_PROXY", "127.0.0.1".into()),
    ]);
    assert_has(search_for_rain(&world)["degraded"].as_str().unwrap(), &["429"]);
    IS_BUSY.store(false, Ordering::SeqCst);
    assert_eq!(search_for_rain(&world), expected);
}

#[test]
fn a_fault_in_a_local_model_folder_is_reported_without_suggesting_a_download() {
    // The test copies the default model, so the model must be in the user's cache first.
    World::with_model();
    let world = World::new();
    let folder = PathBuf::from(world.path("own"));
    copy_required_files(&folder);
    let world = world.with_upstream(
        json!({"tools": [tool("pay", "Sends money")]}),
        json!({"embedding": {"model": folder}}),
    );
    let fault = |words: &[&str]| {
        let found = world.run(&["search", "--json", "pay a bill"]);
        assert_has(found.json()["degraded"].as_str().unwrap(), words);
        assert!(!(found.stdout + &found.stderr).contains("download"));
    };
    fs::write(folder.join("tokenizer.json"), "{").unwrap();
    fault(&["cannot read", "own", "tokenizer.json"]);
    fs::write(folder.join("model.safetensors"), [0; 8192]).unwrap();
    fault(&["model.safetensors is damaged", "Replace it"]);
    fs::write(folder.join("model.safetensors"), "version https://git-lfs.github.com/spec/v1").unwrap();
    fault(&["git lfs pull"]);
    fs::remove_file(folder.join("tokenizer.json")).unwrap();
    fault(&["has no tokenizer.json"]);
}
