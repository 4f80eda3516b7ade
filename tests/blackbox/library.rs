//! The router as a Rust library. These tests use every public name of the `toolsift` crate.

use std::process::Command;

use toolsift::{Config, Found, FoundTool, Router};

use crate::{search::example_catalog, support::*};

fn world() -> World {
    let tools = [tool("forecast", "Gives the weather forecast for a city"), tool("pay", "Sends money")];
    World::with_model().with_upstream(json!({"tools": tools}), json!({}))
}

/// Returns true in a child process whose `TOOLSIFT_HOME` is a new world. In the parent, runs the test `name`
/// in such a child, asserts that the test passed, and returns false. The library finds its config and store
/// through that variable, which threads of one test process cannot set safely.
fn is_in_child_process(name: &str) -> bool {
    const IS_CHILD: &str = "LIBRARY_TEST";
    if std::env::var_os(IS_CHILD).is_some() {
        return true;
    }
    let world = world();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg(name).env(IS_CHILD, "").env("TOOLSIFT_HOME", world.path(""));
    assert_has(&CommandOutput::capture(&mut child).stdout, &["ok. 1 passed"]);
    false
}

#[test]
fn the_example_in_the_docs_finds_a_tool_and_calls_it() {
    let world = world();
    let mut example = Command::new(upstream_program().with_file_name("search_and_call"));
    example.args([&world.path("toolsift.json"), "is it going to rain", r#"{"city": "Oslo"}"#]);
    let seen = report(&CommandOutput::capture(example.env("TOOLSIFT_HOME", world.path(""))).json());
    assert_eq!([&seen["tool"], &seen["arguments"]], [&json!("forecast"), &json!({"city": "Oslo"})]);
    assert_eq!((world.count_running("a"), world.audit(&[]).len()), (0, 1));
}

#[test]
fn a_dropped_router_stops_its_servers() {
    if !is_in_child_process("a_dropped_router_stops_its_servers") {
        return;
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let router = Router::new(Config::load(Config::default_path()).unwrap()).unwrap();
    let pid = report(&runtime.block_on(router.call("a__pay", json!({}))))["pid"].clone();
    assert!(is_alive(&pid));
    drop(router);
    eventually("the server stops", || !is_alive(&pid));
}

#[test]
fn a_router_searches_a_saved_catalog() {
    if !is_in_child_process("a_router_searches_a_saved_catalog") {
        return;
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let router = Router::from_catalog(example_catalog()).unwrap();
    let search = router.search("will it rain tomorrow", 2);
    let Found { tools, confident, degraded, .. } = runtime.block_on(search).unwrap();
    assert_eq!((tools.len(), confident, degraded), (2, true, None));
    let FoundTool { name, score, definition, .. } = &tools[0];
    assert_eq!(name, "weather__get_forecast");
    assert_eq!(definition["name"], "weather__get_forecast");
    assert!(*score > tools[1].score);
    runtime.block_on(router.shut_down());
}
