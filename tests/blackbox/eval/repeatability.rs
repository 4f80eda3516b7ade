//! What the figures of `eval` depend on: the cases, the tools and the settings, and not past use.

use super::{configure_zoo, zoo};
use crate::support::*;

/// Returns the first set of a report, without its latency.
fn figures(world: &World, args: &[&str]) -> Value {
    let mut set = world.run(&[&["eval", "--json"], args].concat()).json()["sets"][0].take();
    assert!(set["latencyMs"].take().is_object());
    set
}

#[test]
fn a_first_run_and_a_later_run_give_the_same_report() {
    let world = World::with_model();
    let examples = repository("examples");
    assert_eq!(figures(&world, &[&examples]), figures(&world, &[&examples]));
}

#[test]
fn learned_usage_counts_only_when_asked_for() {
    let world = zoo();
    world.write("cases.csv", "how many black and white horses,a__count_wolves\n");
    let before = figures(&world, &["cases.csv"]);
    let lesson = "INSERT INTO lessons VALUES ('a', 'count_wolves', 'how many black and white horses', 1)";
    world.store().execute(lesson, []).unwrap();
    assert_eq!(figures(&world, &["cases.csv"]), before);
    assert_ne!(before["cases"][0]["ranks"], json!([1]));
    assert_eq!(figures(&world, &["cases.csv", "--with-learned"])["cases"][0]["ranks"], json!([1]));
}

#[test]
fn a_folder_takes_the_settings_of_a_named_config_and_none_of_its_servers() {
    let world = World::with_model();
    configure_zoo(&world, json!({"deny": ["git__*"]}));
    let examples = repository("examples");
    let plain = figures(&world, &[&examples]);
    let configured = figures(&world, &[&examples, "--config", "toolsift.json"]);
    assert!(configured["tools"].as_u64() < plain["tools"].as_u64());
    assert!(world.received("a", "started").is_empty());
}

#[test]
fn a_case_whose_first_hit_is_right_is_no_miss() {
    let world = zoo();
    world.write(
        "cases.csv",
        "count the otters or penguins,a__count_otters a__count_penguins a__count_camels\n",
    );
    let set = figures(&world, &["cases.csv", "--k", "3"]);
    assert!(set["cases"][0]["ranks"][2].as_u64() > Some(3), "{}", set["cases"]);
    assert_eq!(set["misses"], json!([]));
}
