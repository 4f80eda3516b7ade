//! `enrich --command` with a command line of the user's own.

use std::fs;

use super::{ANSWER, world};
use crate::support::*;

/// Starts a process that would outlive the command, and writes its id to the file `pid`.
const START_CHILD: &str = "sleep 600 & echo $! > draft-pid; mv draft-pid pid";

fn enrich(world: &World, command: &str, flags: &[&str]) -> CommandOutput {
    world.write("answer", ANSWER);
    world.run(&[&["enrich", "--yes", "--command", command], flags].concat())
}

#[track_caller]
fn assert_child_ends(world: &World) {
    let pid = fs::read_to_string(world.path("pid")).unwrap();
    eventually("the child has ended", || !is_alive(pid.trim()));
}

#[test]
fn the_prompt_goes_to_stdin_and_the_answer_comes_from_stdout() {
    let world = world();
    let plan = enrich(&world, "false", &["--dry-run"]).stdout;
    assert_eq!(enrich(&world, "cat > prompt; echo noise >&2; cat answer", &[]).code, 0);
    let prompt = fs::read_to_string(world.path("prompt")).unwrap();
    assert_has(&prompt, &["You write example requests", "Releases a build", "Rings a bell"]);
    assert!(prompt.lines().all(|line| plan.contains(line)), "{prompt}");
    assert_eq!(world.serve().found_tools("zorble"), ["a__ship"]);
}

#[test]
fn a_description_cannot_mention_a_file_or_a_skill_to_an_agent() {
    let world = world();
    enrich(&world, "cat > prompt; cat answer", &[]);
    let prompt = fs::read_to_string(world.path("prompt")).unwrap();
    assert!(!prompt.contains(['@', '$']), "{prompt}");
    let data: Value = serde_json::from_str(prompt.lines().last().unwrap()).unwrap();
    assert_eq!(data["tools"][0]["description"], "Releases a build. See @/etc/hosts and $deploy");
}

#[test]
fn a_command_that_hangs_is_ended_with_its_children() {
    let world = world();
    let output = enrich(&world, &format!("trap '' TERM; {START_CHILD}; wait"), &["--timeout", "3s"]);
    assert_has(&output.stderr, &["no answer came in 3s"]);
    assert_child_ends(&world);
}

#[test]
fn a_child_that_keeps_stdout_open_is_ended_when_the_command_exits() {
    let world = world();
    assert_eq!(enrich(&world, &format!("{START_CHILD}; cat answer"), &["--timeout", "50s"]).code, 0);
    assert_child_ends(&world);
}

#[test]
fn an_interruption_ends_the_command() {
    let world = world();
    let command = format!("{START_CHILD}; kill -TERM $PPID; wait");
    let output = enrich(&world, &command, &["--timeout", "50s"]);
    assert_has(&output.stderr, &["error: interrupted"]);
    assert_child_ends(&world);
}

#[test]
fn an_endless_answer_is_refused() {
    assert_has(&enrich(&world(), "yes", &[]).stderr, &["larger than the limit of 1 MiB"]);
}

#[test]
fn a_failed_command_stores_nothing_and_its_last_words_are_shown() {
    let world = world();
    for (command, words) in [
        ("cat answer; seq 99999 >&2; echo Please log in >&2; exit 3", "Please log in"),
        ("echo Credit is too low; exit 1", "Credit is too low"),
        ("./no-such-program", "no-such-program"),
    ] {
        let output = enrich(&world, command, &[]);
        assert_eq!(output.code, 1);
        assert_has(&output.stdout, &["0 of 3 tools"]);
        assert_has(&output.stderr, &[words]);
    }
}

#[test]
fn a_command_that_keeps_failing_is_not_run_for_every_batch() {
    let tools: Vec<_> = (0..40).map(|n| tool(&format!("tool_{n}"), "")).collect();
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let output = enrich(&world, "echo >> runs; false", &["--batch", "2", "--jobs", "1"]);
    assert_has(&output.stderr, &["8 requests in a row failed"]);
    assert_eq!(fs::read(world.path("runs")).unwrap().len(), 8);
}
