//! A bad file, text or reply is never remembered as a bad model.

use std::{
    fs,
    io::{Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use axum::{
    Json,
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing,
};

use crate::support::*;

const MODEL: &str = "models--sentence-transformers--all-MiniLM-L6-v2";

/// An embedding endpoint that may `refuse` a request's texts, and the settings that name it. Texts
/// about cats point one way, and all others another.
pub fn service(refuse: fn(&[String]) -> Option<Response>) -> (tokio::runtime::Runtime, Value) {
    let embed = async move |Json(body): Json<Value>| {
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
        let item = |(index, text): (usize, &String)| json!({"index": index, "embedding": if text.contains("cat") || text == "pet" { [1, 0] } else { [0, 1] }});
        let data: Value = texts.iter().enumerate().map(item).collect();
        refuse(&texts).unwrap_or_else(|| Json(json!({"data": data})).into_response())
    };
    let (runtime, origin) = mock(axum::Router::new().route("/embeddings", routing::post(embed)));
    (runtime, json!({"url": origin, "model": "zoo"}))
}

/// The English model's folder in the user's cache, and the commit that it holds.
fn cached() -> (PathBuf, String) {
    let variable = |name, rest| Some(PathBuf::from(std::env::var_os(name)?).join(rest));
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
        ("USERPROFILE", ".cache/huggingface/hub"),
    ];
    let folder = places.into_iter().find_map(|(name, rest)| variable(name, rest)).unwrap().join(MODEL);
    let commit = fs::read_to_string(folder.join("refs/main")).unwrap();
    (folder, commit)
}

fn copy(from: &std::path::Path, to: &std::path::Path) {
    if from.is_file() {
        return fs::copy(from, to).map(drop).unwrap();
    }
    fs::create_dir_all(to).unwrap();
    from.read_dir()
        .unwrap()
        .map(Result::unwrap)
        .for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
}

fn search(world: &World) -> Value {
    let tools = [tool("forecast", "Gives the weather for a city"), tool("pay", "Sends money")];
    world.configure(json!({"a": world.upstream("a", json!({"tools": tools}))}), json!({}));
    world.run(&["search", "--json", "will it rain"]).json()
}

#[test]
fn r1_damaged_weights_are_named_and_leave_nothing_behind() {
    let (expected, world, (model, commit)) = (search(&World::with_model()), World::new(), cached());
    copy(&model, &PathBuf::from(world.path("no-models")).join(MODEL));
    let path = world.path(&format!("no-models/{MODEL}/snapshots/{commit}/model.safetensors"));
    let weights = fs::File::options().read(true).write(true).open(path).unwrap();
    let at = |offset| (&weights).seek(SeekFrom::Start(offset)).map(|_| &weights).unwrap();
    let length = weights.metadata().unwrap().len();
    for (offset, byte) in [(length * 3 / 4, 0xff), (length - 4096, 0), (length / 4, 0x3c)] {
        let mut sound = [0; 4096];
        at(offset).read_exact(&mut sound).unwrap();
        at(offset).write_all(&[byte; 4096]).unwrap();
        assert_has(search(&world)["degraded"].as_str().unwrap(), &["model.safetensors is damaged"]);
        assert_has(&world.run(&["status"]).stdout, &["model.safetensors is damaged"]);
        assert_eq!(world.rows("vectors"), 0);
        at(offset).write_all(&sound).unwrap();
    }
    assert_eq!(search(&world), expected);
}

#[test]
fn r2_an_endpoints_limits_cost_only_the_text_that_it_refuses() {
    static WAS_BUSY: AtomicBool = AtomicBool::new(false);
    let (_service, embedding) = service(|texts| match texts {
        _ if !WAS_BUSY.swap(true, Ordering::SeqCst) => {
            Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
        }
        _ if texts.len() > 10 => Some((StatusCode::BAD_REQUEST, "ten at most").into_response()),
        _ if texts.concat().contains("forbidden") => {
            Some((StatusCode::BAD_REQUEST, "content filter").into_response())
        }
        _ => None,
    });
    let others = (0..30).map(|n| tool(&format!("t{n}"), &format!("Files form {n}")));
    let tools: Value =
        others.chain([tool("odd", "Says forbidden things"), tool("feed", "Feeds a cat")]).collect();
    let world = World::new().one(json!({"tools": tools}), json!({"embedding": embedding}));
    assert_eq!([world.first("pet"), world.first("says odd things")], ["a__feed", "a__odd"]);
    assert_has(&world.run(&["status"]).stdout, &["content filter"]);

    let mut client = world.serve();
    eventually("the index is whole", || !client.search("pet").contains("degraded"));
    assert_has(&client.search("forbidden"), &["degraded", "content filter"]);
    assert!(!client.search("a cat").contains("degraded"));
}

#[test]
fn r3_only_404_means_that_a_model_lacks_a_file() {
    static IS_BUSY: AtomicBool = AtomicBool::new(true);
    let (expected, mut world) = (search(&World::with_model()), World::new());
    let hub = async |Path((_, _, file)): Path<(String, String, String)>| {
        let (model, commit) = cached();
        match fs::read(model.join("snapshots").join(&commit).join(&file)) {
            _ if file.contains("Pooling") && IS_BUSY.load(Ordering::SeqCst) => {
                StatusCode::TOO_MANY_REQUESTS.into_response()
            }
            Ok(bytes) => ([("x-repo-commit", commit)], bytes).into_response(),
            Err(_) => StatusCode::NOT_FOUND.into_response(),
        }
    };
    let (_hub, origin) =
        mock(axum::Router::new().route("/{owner}/{name}/resolve/main/{*file}", routing::get(hub)));
    world.env.extend([
        ("HF_HUB_OFFLINE", "0".into()),
        ("HF_ENDPOINT", origin),
        ("NO_PROXY", "127.0.0.1".into()),
    ]);
    assert_has(search(&world)["degraded"].as_str().unwrap(), &["429"]);
    IS_BUSY.store(false, Ordering::SeqCst);
    assert_eq!(search(&world), expected);
}

/// The one file in `folder`.
fn only_file(folder: &str) -> PathBuf {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

fn damage(file: &std::path::Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x40;
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_model_is_packed_once_and_again_if_that_is_damaged_or_cannot_be_kept() {
    let (expected, mut world) = (search(&World::with_model()), World::with_model());
    world.env.push(("HF_ASSETS_CACHE", world.path("assets")));
    let run = |world: &World| {
        assert_eq!(search(world), expected);
        only_file(&world.path("assets/toolsift"))
    };
    let first = run(&world);
    assert_eq!(run(&world), first);
    damage(&first);
    assert_ne!(run(&world), first);
    world.env = vec![("HF_ASSETS_CACHE", world.write("a file", ""))];
    assert_eq!(search(&world), expected);
}

#[test]
fn a_later_start_takes_its_vectors_from_the_kept_graph_if_that_is_sound_and_of_its_model() {
    let ((_service, embedding), world) = (service(|_| None), World::new());
    let others = (0..40).map(|n| tool(&format!("t{n}"), &format!("Files form {n}")));
    let tools: Value = others.chain([tool("feed", "Feeds a cat")]).collect();
    let servers = json!({"a": world.upstream("a", json!({"tools": tools}))});
    // How many texts a start embeds when the store has none, and the graph that it leaves.
    let start = |embedding: &Value| {
        world.configure(servers.clone(), json!({"embedding": embedding, "index": "hnsw"}));
        assert_eq!(world.first("pet"), "a__feed");
        let embedded = world.rows("vectors");
        world.store().execute("DELETE FROM vectors", []).unwrap();
        (embedded, only_file(&world.path("graphs")))
    };
    let (all, graph) = start(&embedding);
    // The one word of a name.
    assert!(all > 100 && start(&embedding) == (1, graph.clone()), "{all}");
    damage(&graph);
    let (again, rebuilt) = start(&embedding);
    assert!(again == all && rebuilt != graph);
    assert_eq!(start(&with(embedding, json!({"documentPrefix": "passage: "}))).0, all);

    // The store keeps its own vectors for as long as the graph stands in for them.
    fs::remove_dir_all(world.path("graphs")).unwrap();
    assert_eq!(world.first("pet"), "a__feed");
    world.store().execute("UPDATE vectors SET used_at = used_at - 30 * 86400000", []).unwrap();
    let _serving = world.serve();
    eventually("they are renewed", || {
        world.rows("vectors WHERE used_at < 1000 * (unixepoch() - 86400)") == 0
    });
}

#[test]
fn a_fault_in_a_model_of_the_user_s_own_is_named_and_never_met_with_a_download() {
    let (_, world, (model, commit)) = (World::with_model(), World::new(), cached());
    let folder = PathBuf::from(world.path("own"));
    copy(&model.join("snapshots").join(commit), &folder);
    let world =
        world.one(json!({"tools": [tool("pay", "Sends money")]}), json!({"embedding": {"model": folder}}));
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
