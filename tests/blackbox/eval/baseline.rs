//! `eval --baseline`, which compares two runs case by case.

use super::{ANIMALS, configure_zoo, zoo};
use crate::support::*;

fn save_baseline(world: &World) {
    world.write("baseline.json", world.run(&["eval", "cases.csv", "--json"]).stdout);
}

fn compare(world: &World, flags: &[&str]) -> CommandOutput {
    world.run(&[&["eval", "cases.csv", "--baseline", "baseline.json"], flags].concat())
}

/// Takes away the tools for the first `count` animals.
fn deny(world: &World, count: usize) {
    let denied: Vec<_> = ANIMALS[..count].iter().map(|animal| format!("a__count_{animal}")).collect();
    configure_zoo(world, json!({"deny": denied}));
}

#[test]
fn a_run_fails_only_if_enough_cases_got_worse() {
    let world = zoo();
    save_baseline(&world);
    deny(&world, 2);
    let few = compare(&world, &[]);
    assert_has(
        &few.stdout,
        &["too few cases to tell", "worse: how many otters", "was: rank 1; now: no such tool"],
    );
    assert_eq!(few.code, 0);

    deny(&world, 7);
    let many = compare(&world, &["--json", "--html", "report.html"]);
    assert_has(&many.stderr, &["ndcg@5 went from 1.000 to 0.125, which is significantly worse (p = 0.016)"]);
    assert_eq!((many.code, many.json()["baseline"]["worse"].as_array().unwrap().len()), (1, 7));
    assert_has(
        &std::fs::read_to_string(world.path("report.html")).unwrap(),
        &["Worse (7)", "<td>1.000</td><td>0.125</td>"],
    );
}

#[test]
fn a_better_run_passes_and_lists_its_gains() {
    let world = zoo();
    deny(&world, 7);
    save_baseline(&world);
    deny(&world, 0);
    let output = compare(&world, &[]);
    assert_has(
        &output.stdout,
        &["The baseline is from: eval cases.csv", "significantly better", "better: how many otters"],
    );
    assert_eq!(output.code, 0);
}

#[test]
fn cases_are_paired_by_their_text_and_not_by_their_place() {
    let world = zoo();
    save_baseline(&world);
    let cases = std::fs::read_to_string(world.path("cases.csv"))
        .unwrap()
        .replace("a__count_wolves", "a__count_otters");
    world.write("cases.csv", Vec::from_iter(cases.lines().rev()).join("\n"));
    let comparison = &compare(&world, &["--json"]).json()["baseline"];
    let counts = ["paired", "onlyInBaseline", "onlyInThisRun"].map(|field| comparison[field].as_u64());
    assert_eq!((counts, &comparison["worse"]), ([Some(7), Some(1), Some(1)], &json!([])));
}

#[test]
fn a_baseline_that_cannot_be_compared_is_an_error_and_not_a_pass() {
    let world = zoo();
    for (content, complaint) in [
        ("== cases.csv", "is not a report"),
        (r#"{"k": 5, "sets": [{"name": "cases.csv"}]}"#, "does not list its cases"),
        (r#"{"k": 5, "sets": [{"cases": []}]}"#, "no case with the same query"),
    ] {
        world.write("baseline.json", content);
        let output = compare(&world, &[]);
        assert_has(&output.stderr, &[complaint]);
        assert_eq!(output.code, 2);
    }
}
