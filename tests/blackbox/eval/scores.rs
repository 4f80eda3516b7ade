//! The scores and reports of `eval`.

use crate::support::*;

#[test]
fn ranking_quality_does_not_regress_on_the_example_set() {
    let world = World::with_model();
    let run = |least: &str| world.run(&["eval", &repository("examples"), "--json", "--fail-under", least]);
    let output = run("ndcg@5=0.88");
    assert_eq!(output.code, 0, "{}", output.stderr);
    let set = &output.json()["sets"][0];
    let ndcg = |ranking: &str| set["rankings"][ranking]["ndcg@5"]["value"].as_f64().unwrap();
    assert!(
        ndcg("fused") > ndcg("words") + 0.2 && ndcg("fused") >= ndcg("meaning") - 0.02,
        "{}",
        set["rankings"]
    );
    assert!(
        set["noFit"]["caught"].as_f64() >= Some(0.75)
            && set["noFit"]["wronglyFlagged"].as_f64() <= Some(0.06),
        "{}",
        set["noFit"]
    );
    assert!(set["tokens"]["topK"][4].as_f64().unwrap() < set["tokens"]["allTools"].as_f64().unwrap() / 5.0);
    assert_eq!([run("hit@1=1").code, run("hit@2=1").code], [1, 2]);
}

/// Returns a world and the path of its file of two cases. The second case has HTML in its query, and its call
/// fails.
fn world_with_cases() -> (World, String) {
    let world = World::with_model().with_upstream(
        json!({"tools": [tool("run", "Runs a script"), tool("other", "<script>Bakes bread")]}),
        json!({}),
    );
    let cases = [
        json!({"query": "run a script", "relevant": ["run"], "arguments": {}}),
        json!({"query": "<script>alert(1)</script> bake \"bread\"", "relevant": ["run"], "arguments": {"do": {"error": {"code": 1, "message": "<b>no"}}}}),
    ];
    let cases = world.write("cases.jsonl", cases.map(|case| case.to_string()).join("\n"));
    (world, cases)
}

#[test]
fn eval_reports_confused_tools_without_calling_any() {
    let (world, cases) = world_with_cases();
    let set = &world.run(&["eval", "--json", &cases]).json()["sets"][0];
    assert_eq!(
        (&set["confused"], world.received("a", "tools/call").len()),
        (&json!([{"expected": "a__run", "won": "a__other", "times": 1}]), 0)
    );
}

#[test]
fn the_call_flag_runs_the_expected_tools_and_the_html_report_escapes_their_text() {
    let (world, cases) = world_with_cases();
    assert_has(
        &world.run(&["eval", "--call", "--html", &world.path("page.html"), &cases]).stdout,
        &["Calls: 1 of 2 succeeded"],
    );
    assert!(world.received("a", "tools/call").iter().all(|call| call["params"]["name"] == "run"));
    let page = std::fs::read_to_string(world.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script") && !page.contains("<b>"));
}
