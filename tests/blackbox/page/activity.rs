//! The page's Activity screen, which shows the audit log.

use super::Visit;
use crate::support::*;

#[test]
fn activity_shows_exactly_what_the_audit_log_holds() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let row = json!({"website": "https://acme.com", "seats": 500, "owner": "bob@acme.com"});
    let code = json!({"code": "if a:\n    b  =  1"});
    let long = json!({"one": "1  ".repeat(5000), "two": "2  ".repeat(5000)});
    let mut client = world.serve();
    for arguments in [&row, &code, &long] {
        client.call("a__run", arguments.clone());
    }
    client.close();
    let visit = Visit::new(&world);
    let html = visit.html("/activity").replace("&quot;", "\"");
    assert_has(&html, &[&row.to_string(), &code.to_string(), &long.to_string()[..20_000]]);
    let link = html.split('"').find(|part| part.starts_with("/arguments?entry=")).unwrap();
    assert_eq!(visit.html(link), long.to_string());
}

#[test]
fn a_write_shows_as_running_until_its_process_dies() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let visit = Visit::new(&world);
    let mut client = world.serve();
    client.send("tools/call", Client::perform_params(json!({"until": "never"})));
    eventually("the call reaches the server", || world.received("a", "tools/call").len() == 1);
    assert_has(&visit.html("/activity"), &[">running</span>", "Failed 0"]);
    eventually("it has a run", || world.count_rows("runs WHERE updated_at > created_at + 1000") == 1);
    assert_has(&visit.html("/activity?kind=running"), &[">running</span>", "Failed 0"]);
    drop(client);
    eventually("it counts as failed", || visit.html("/activity?kind=failed").contains(">unknown</span>"));
}

#[test]
fn activity_can_be_filtered_by_server_and_outcome() {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirmWrites": true}));
    for name in ["a__run", "a__rnu"] {
        world.run(&["call", name]);
    }
    world.approve("n too risky\n");
    let visit = Visit::new(&world);
    assert_eq!(visit.act("switch-server", "a", "off"), 200);
    assert_has(
        &visit.html("/activity"),
        &["<option value=\"a\">", ">– declined</option>", ">– invalid</option>"],
    );
    assert_has(&visit.html("/activity?server=a&kind=refused"), &["a__rnu", "a__run"]);
    let declined = visit.html("/activity?kind=only-declined");
    assert!(
        declined.contains(">declined</span>")
            && declined.contains("too risky")
            && !declined.contains("a__rnu")
    );
}
