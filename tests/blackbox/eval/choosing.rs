//! `eval --choose`, in which a language model chooses from toolsift's selection and from all tools.

use super::{chat_endpoint, zoo};
use crate::support::*;

fn choose(world: &World, url: &str) -> CommandOutput {
    world.run(&["eval", "cases.csv", "--k", "2", "--json", "--choose", "--url", url, "--model", "m"])
}

/// Plays a model that calls the tool for the animal in the request, but only if it is offered few tools. It forgets
/// the pen for otters.
fn easily_distracted(request: &Value) -> (u16, Value) {
    let tools = request["tools"].as_array().unwrap();
    let animal = request["messages"][1]["content"].as_str().unwrap().split(' ').nth(2).unwrap();
    let name = format!("a__count_{}", if tools.len() > 2 { "wolves" } else { animal });
    let arguments = if animal == "otters" { "{}" } else { r#"{"pen": 1}"# };
    let message =
        json!({"content": null, "tool_calls": [{"function": {"name": name, "arguments": arguments}}]});
    (200, json!({"choices": [{"message": message}], "usage": {"prompt_tokens": 10 * tools.len()}}))
}

#[test]
fn choices_and_their_arguments_are_scored_for_both_lists_and_no_tool_is_called() {
    let world = zoo();
    let (_endpoint, url) = chat_endpoint(|request| easily_distracted(&request));
    let set = &choose(&world, &url).json()["sets"][0];
    let figures = |list: &Value| {
        [&list["rightTool"], &list["rightAndValid"]["value"], &list["promptTokens"]]
            .map(|x| x.as_f64().unwrap())
    };
    assert_eq!(figures(&set["choice"]["selection"]), [1.0, 0.875, 20.0]);
    assert_eq!(figures(&set["choice"]["all"]), [0.125, 0.125, 80.0]);
    assert_eq!(set["choice"]["selectionAgainstAll"]["verdict"], "better");
    assert_has(set["cases"][1]["choices"]["selection"]["invalid"].as_str().unwrap(), &["pen"]);
    assert!(world.received("a", "tools/call").is_empty());
}

#[test]
fn a_list_that_the_model_refuses_is_reported_and_not_scored() {
    let world = zoo();
    let (_endpoint, url) = chat_endpoint(|request| match request["tools"].as_array().unwrap().len() {
        ..=2 => easily_distracted(&request),
        _ => (400, json!({"error": {"message": "too many tools"}})),
    });
    let choice = &choose(&world, &url).json()["sets"][0]["choice"];
    assert_has(choice["all"]["error"].as_str().unwrap(), &["too many tools"]);
    assert_eq!([&choice["selection"]["answered"], &choice["all"]["unanswered"]], [8, 8]);
    assert!(choice["all"]["rightTool"].is_null() && choice["selectionAgainstAll"].is_null(), "{choice}");
}

#[test]
fn a_model_that_never_answers_fails_the_run() {
    let (_endpoint, url) = chat_endpoint(|_| (401, json!({})));
    let output = choose(&zoo(), &url);
    assert_has(&output.stderr, &["cannot choose", "TOOLSIFT_ENRICH_KEY"]);
    assert_eq!(output.code, 1);
}

#[test]
fn nothing_leaves_the_machine_unasked() {
    let output = choose(&zoo(), "https://model.invalid/v1");
    assert_has(&output.stderr, &["16 requests", "add --yes"]);
}

#[cfg(unix)]
#[test]
fn a_program_gets_the_tools_in_its_prompt_and_may_choose_none() {
    let world = zoo();
    world.write("cases.csv", "count the otters,a__count_otters\ntell a joke,\n");
    world.write("call", "Sure: ```json\n{\"name\": \"a__count_otters\", \"arguments\": {\"pen\": 2}}\n```");
    let command = r#"cat > prompt; grep -q joke prompt && echo '{"name": null}' || cat call"#;
    let report = world.run(&["eval", "cases.csv", "--json", "--choose", "--command", command]).json();
    assert_eq!(report["sets"][0]["choice"]["all"]["rightAndValid"]["value"], 1.0);
    assert_has(
        &std::fs::read_to_string(world.path("prompt")).unwrap(),
        &["Counts the wolves", "\"required\""],
    );
}

#[cfg(unix)]
#[test]
fn an_unreadable_answer_is_not_scored_and_costs_no_earlier_answer() {
    let command = r#"grep -q 'many penguins' && echo '{"name": null}' || echo 'rate limit reached'"#;
    let report = zoo().run(&["eval", "cases.csv", "--json", "--choose", "--command", command]).json();
    let selection = &report["sets"][0]["choice"]["selection"];
    assert_eq!([&selection["answered"], &selection["unanswered"]], [1, 7]);
    assert_has(selection["error"].as_str().unwrap(), &["rate limit reached"]);
}
