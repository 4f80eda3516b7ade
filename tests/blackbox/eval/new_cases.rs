//! `eval --draft` and `eval --export`, which write cases for a person to correct.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use super::{chat_endpoint, configure_zoo, zoo};
use crate::support::*;

/// Plays a model that writes questions for each tool, one of which starts like a formula and one of which gives the
/// tool's name away.
fn write_questions(request: &Value) -> (u16, Value) {
    let data: Value = serde_json::from_str(request["messages"][1]["content"].as_str().unwrap()).unwrap();
    let questions = |tool: &Value| {
        let name = tool["name"].as_str().unwrap();
        let animal = name.trim_start_matches("count_");
        let styled = json!({"agent": format!("=tally {animal}"), "person": format!("run {name}"), "translated": format!("数一下\"{animal}\",\n好吗")});
        (name.to_owned(), styled)
    };
    let answer = match data["tools"].as_array() {
        Some(tools) => tools.iter().map(questions).collect(),
        None => json!({"unserved": ["tell me a joke"]}),
    };
    (200, json!({"choices": [{"message": {"content": format!("Here you are: {answer}")}}]}))
}

fn draft(world: &World, url: &str, flags: &[&str]) -> CommandOutput {
    world.run(&[&["eval", "--draft", "draft.csv", "--url", url, "--model", "m"], flags].concat())
}

#[test]
fn a_draft_is_a_file_of_marked_cases_that_eval_reads_and_its_writer_sees_no_example() {
    let world = zoo();
    configure_zoo(&world, json!({"tools": {"a__count_otters": {"examples": ["zorble"]}}}));
    let requests = Arc::new(Mutex::new(String::new()));
    let log = requests.clone();
    let (_endpoint, url) = chat_endpoint(move |request| {
        *log.lock().unwrap() += &request.to_string();
        write_questions(&request)
    });
    assert_has(&draft(&world, &url, &[]).stdout, &["17 model-labelled cases for 8 of 8 tools"]);
    assert!(!requests.lock().unwrap().contains("zorble"));
    let sheet = fs::read_to_string(world.path("draft.csv")).unwrap();
    assert!(
        sheet.starts_with(
            "\u{feff}query,tool,style,source\n'=tally penguins,a__count_penguins,agent,model-labelled\n"
        ),
        "{sheet}"
    );

    let set = &world.run(&["eval", "draft.csv", "--json"]).json()["sets"][0];
    assert_eq!([&set["answerable"], &set["modelLabelled"], &set["noFit"]["cases"]], [16, 17, 1]);
    assert_eq!(
        [&set["cases"][0]["query"], &set["cases"][1]["query"]],
        ["=tally penguins", "数一下\"penguins\", 好吗"]
    );
}

#[test]
fn a_draft_never_replaces_a_file_and_a_failed_draft_leaves_none() {
    let world = zoo();
    let (_endpoint, url) = chat_endpoint(|_| (200, json!({"choices": [{"message": {"content": "No."}}]})));
    assert_eq!(draft(&world, &url, &["--max-tools", "2"]).code, 1);
    assert!(!fs::exists(world.path("draft.csv")).unwrap());

    world.write("draft.csv", "corrected");
    assert_has(&draft(&world, &url, &[]).stderr, &["exists already"]);
    assert_eq!(fs::read_to_string(world.path("draft.csv")).unwrap(), "corrected");
}

#[test]
fn an_export_has_each_search_with_the_call_that_followed_even_if_the_ranking_was_wrong() {
    let world = zoo();
    let mut client = world.serve();
    for (query, animal) in [
        ("count the otters", "otters"),
        ("count the camels", "wolves"),
        ("my password is hunter2!", "zebras"),
    ] {
        client.search(query);
        client.call(&format!("a__count_{animal}"), json!({"pen": 1}));
    }
    client.close();
    assert_eq!(world.run(&["eval", "--export", "real.csv"]).code, 0);
    let sheet = fs::read_to_string(world.path("real.csv")).unwrap();
    let rows: Vec<_> = sheet.lines().skip(1).collect();
    assert_eq!(
        rows,
        [
            "count the otters,a__count_otters,real,called next",
            "count the camels,a__count_wolves,real,called next"
        ]
    );

    world.run(&["learned", "--reset"]);
    assert!(!world.store_holds("count the camels"));
}
