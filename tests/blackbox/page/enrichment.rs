//! The Servers screen's offer to have the user's agent write phrasings.

use super::Visit;
use crate::{
    enrich::{agent_has_run, install_agent, world},
    support::*,
};

/// Returns a world whose only agent is Claude Code, and a visit to a page that shows the offer.
fn visit_with_offer() -> (World, Visit) {
    let mut world = world();
    install_agent(&mut world, "claude");
    let visit = Visit::new(&world);
    eventually("the offer shows", || visit.html("/servers").contains("(example requests): 3."));
    (world, visit)
}

#[test]
fn the_offer_says_what_is_sent_to_whom_and_sends_only_when_pressed() {
    let (world, visit) = visit_with_offer();
    assert_has(
        &visit.html("/servers"),
        &["description and parameters", "Write them with claude-code", "Anthropic"],
    );
    assert!(!agent_has_run(&world));
    assert_eq!(visit.act("enrich", "claude-code", ""), 200);
    eventually("they are written", || visit.html("/servers").contains("Stored phrasings for 3 of 3 tools."));
    assert!(!visit.html("/servers").contains("Write them with"));
    assert_eq!(world.serve().found_tools("zorble"), ["a__ship"]);
}

#[test]
fn the_page_runs_only_the_presets_of_installed_agents() {
    let (world, visit) = visit_with_offer();
    for subject in ["codex", "cursor", "claude -p", &world.path("bin/claude")] {
        assert_eq!(visit.act("enrich", subject, ""), 409, "{subject}");
    }
    assert!(!agent_has_run(&world));
}

#[cfg(unix)]
#[test]
fn a_second_press_starts_nothing_and_stop_ends_the_agent() {
    let (world, visit) = visit_with_offer();
    let pid_file = world.path("pid");
    std::fs::write(
        world.path("bin/claude"),
        format!("#!/bin/sh\necho $$ > '{pid_file}'\nexec /bin/sleep 600\n"),
    )
    .unwrap();
    assert_eq!([visit.act("enrich", "claude-code", ""), visit.act("enrich", "claude-code", "")], [200, 409]);
    let pid = || std::fs::read_to_string(&pid_file).unwrap_or_default();
    eventually("the agent runs", || pid().ends_with('\n'));
    assert_eq!(visit.act("stop-enriching", "", ""), 200);
    eventually("the agent has ended", || !is_alive(pid().trim()));
    eventually("the offer is back", || visit.html("/servers").contains("Write them with"));
}

#[cfg(unix)]
#[test]
fn an_agents_failure_is_shown() {
    let (world, visit) = visit_with_offer();
    std::fs::write(world.path("bin/claude"), "#!/bin/sh\necho 'Not <b>logged</b> in'\nexit 1\n").unwrap();
    assert_eq!(visit.act("enrich", "claude-code", ""), 200);
    eventually("the failure shows", || visit.html("/servers").contains("Not &lt;b&gt;logged&lt;/b&gt; in"));
}
