//! Ranking by meaning, with the real default model.

use std::{io::Write, net::TcpListener, process::Stdio};

use super::example_catalog;
use crate::support::*;

#[test]
fn a_search_finds_a_tool_that_shares_no_word_with_the_query() {
    let world = World::with_model();
    let found = world
        .run(&["search", "--catalog", &example_catalog(), "--json", "--explain", "will it rain tomorrow"])
        .json();
    let best = &found["tools"][0];
    assert_eq!(
        (&best["name"], &best["explain"]["matched"], &found["confident"]),
        (&json!("weather__get_forecast"), &json!([]), &json!(true))
    );
    let signals: f64 =
        best["explain"]["signals"].as_object().unwrap().values().map(|part| part.as_f64().unwrap()).sum();
    assert!((signals - best["score"].as_f64().unwrap()).abs() < 1e-3);
}

#[test]
fn the_search_command_reads_queries_from_stdin() {
    let world = World::with_model();
    let mut piped = world
        .command(&["search", "--catalog", &example_catalog(), "--json", "--limit", "2", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    piped
        .stdin
        .take()
        .unwrap()
        .write_all("\u{feff}erase a folder\r\n\nwho wrote this line\n".as_bytes())
        .unwrap();
    let lines = String::from_utf8(piped.wait_with_output().unwrap().stdout).unwrap();
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (lines.len(), &lines[0]["query"], lines[1]["tools"].as_array().unwrap().len()),
        (2, &json!("erase a folder"), 2)
    );
}

#[test]
fn the_reply_says_when_no_tool_fits() {
    let tools = [
        tool("read_file", "Reads a file"),
        tool("git_log", "Shows the commit history"),
        tool("list_directory", "Lists files in order of name"),
    ];
    let world = World::with_model().with_upstream(json!({"tools": tools}), json!({}));
    assert_eq!(world.run(&["search", "--json", "Order a pizza"]).json()["confident"], false);
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("open a document").contains("degraded"));
    assert_has(&client.search("Order a pizza"), &["Nothing fits this well", "Servers: a (", "a__read_file"]);
    assert!(!client.search("open a document").contains("Nothing fits"));
}

#[test]
fn words_alone_rank_while_the_model_cannot_be_downloaded() {
    let tools: Vec<_> = (0..2000).map(|n| tool(&format!("tool_{n}"), &format!("Handles case{n}"))).collect();
    // The first model hub accepts connections and never answers. The second hub refuses connections.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (endpoint, reason) in
        [(silent.local_addr().unwrap().to_string(), "downloading"), ("127.0.0.1:1".into(), "cannot download")]
    {
        let mut world = World::new().with_upstream(json!({"tools": tools}), json!({}));
        world.env.extend([
            ("HF_HUB_OFFLINE", "0".into()),
            ("HF_ENDPOINT", format!("http://{endpoint}")),
            ("NO_PROXY", "127.0.0.1".into()),
        ]);
        let mut client = world.serve();
        assert_eq!(client.found_tools("case1234")[0], "a__tool_1234");
        eventually("the reply gives the reason", || client.search("case1").contains(reason));
        assert_has(&client.search("case1"), &["Ranking is degraded"]);
    }
}

#[test]
fn the_hnsw_graph_ranks_like_the_exact_scan() {
    let world = World::with_model();
    let catalog: Value = serde_json::from_str(&std::fs::read_to_string(example_catalog()).unwrap()).unwrap();
    let servers = catalog["servers"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, server)| (name.clone(), world.upstream(name, json!({"tools": server["tools"]}))));
    let servers: Value = servers.collect();
    let [exact, graph] = ["exact", "hnsw"].map(|index| {
        world.configure(servers.clone(), json!({"index": index}));
        world.run(&["search", "--json", "tell my team that the build broke"]).json()["tools"]
            .as_array()
            .unwrap()
            .clone()
    });
    assert_eq!([exact.len(), graph.len()], [10; 2]);
    for (exact, graph) in exact.iter().zip(&graph) {
        // The graph keeps vectors in 16 bits, which can change the last digit of a score.
        let difference = exact["score"].as_f64().unwrap() - graph["score"].as_f64().unwrap();
        assert!(exact["name"] == graph["name"] && difference.abs() < 2e-4, "{exact} is not {graph}");
    }
}
