//! The page's Servers screen, and its switches that turn servers and tools on and off.

use super::Visit;
use crate::support::*;

#[test]
fn a_switch_changes_only_its_own_bytes_of_the_config() {
    let world = World::new();
    let names = ["run", "odd*", "odder", "wipe"];
    let entry = world.upstream("a", json!({"tools": names.map(|name| tool(name, ""))}));
    let fields = format!("\"command\": {}, \"args\": {}", entry["command"], entry["args"]);
    let config = format!(
        "\u{feff}{{\r\n\t// mine\r\n\t\"mcpServers\": {{\r\n\t\t\"a\": {{\r\n\t\t\t{fields} // why\r\n\t\t}},\r\n\t\t\"b\": {{ {fields} }},\r\n\
         \t\t\"c\": {{ \"enabled\": true /* too */, {fields} }}\r\n\t}},\r\n\t\"toolsift\": {{ \"deny\": [/* never */ \"*wipe\"] }}\r\n}}"
    );
    let path = world.write("toolsift.json", &config);
    world.run(&["status"]);
    let visit = Visit::new(&world);
    let offered = || {
        let servers = world.run(&["list", "--json"]).json()["servers"].take();
        servers
            .as_array()
            .unwrap()
            .iter()
            .map(|server| server["tools"].as_array().unwrap().len())
            .sum::<usize>()
    };
    let odd = world.run(&["list", "--json"]).json()["servers"][0]["tools"][1]["name"].take();
    let servers = ["a", "b", "c"].map(|name| ("switch-server", name, 6));
    for (action, subject, left) in servers.into_iter().chain([("switch-tool", odd.as_str().unwrap(), 8)]) {
        assert_eq!((visit.act(action, subject, "off"), offered()), (200, left), "{subject}");
        eventually("it is switched on", || visit.act(action, subject, "on") == 200);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), config);
    }
    assert_eq!([visit.act("switch-tool", "a__wipe", "on"), visit.act("switch-server", "z", "off")], [409; 2]);
    world.write("toolsift.json", "{ \"mcpServers\": ");
    assert_eq!(visit.act("switch-server", "a", "off"), 409);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "{ \"mcpServers\": ");
}

#[test]
fn without_a_config_the_page_explains_how_to_add_a_server_and_then_shows_it() {
    let world = World::new();
    let visit = Visit::new(&world);
    for path in ["/", "/servers"] {
        assert_has(&visit.html(path), &["no servers yet", "toolsift install", "toolsift add"]);
    }
    let _world = world.with_upstream(runner(json!({})), json!({}));
    eventually("the server shows", || visit.html("/servers?server=a").contains("a__run"));
}

#[test]
fn a_missing_config_file_is_a_usage_error() {
    let world = World::new();
    assert_eq!(world.run(&["ui", "--no-browser", "--config", "missing.json"]).code, 2);
}

#[test]
fn a_server_whose_variable_only_the_host_has_shows_its_true_state() {
    let mut world = World::new();
    let entry =
        with(world.upstream("a", runner(json!({}))), json!({"env": {"STAGE": "${ONLY_IN_THE_HOST}"}}));
    world.configure(json!({"a": entry}), json!({}));
    let early = Visit::new(&world);
    assert_has(&early.html("/servers"), &["not started yet", "ONLY_IN_THE_HOST"]);
    world.env.push(("ONLY_IN_THE_HOST", "test".into()));
    let mut host = world.serve();
    report(&host.perform(json!({})));
    world.env.pop();
    for visit in [early, Visit::new(&world)] {
        eventually("it shows as running, with its tool", || {
            let html = visit.html("/servers?server=a");
            html.contains(">running<") && html.contains("a__run") && !html.contains("Last error")
        });
    }
}

#[test]
fn an_empty_list_of_tools_says_why() {
    let world = World::new();
    let empty = world.upstream("empty", json!({"tools": []}));
    let servers = json!({"a": world.upstream("a", runner(json!({}))), "empty": empty, "off": with(empty.clone(), json!({"disabled": true})),
        "broken": world.upstream("broken", json!({"die_saying": "no"}))});
    world.configure(servers, json!({}));
    world.run(&["status"]);
    let visit = Visit::new(&world);
    for (query, why) in [
        ("server=empty", "has no tools"),
        ("server=off", "is off"),
        ("server=broken", "has not listed"),
        ("server=other", "no such server"),
        ("server=a&q=zebra", "in its name"),
    ] {
        assert_has(&visit.html(&format!("/servers?{query}")), &[why]);
    }
}

#[test]
fn the_switches_of_a_toml_config_say_that_they_cannot_edit_it() {
    let world = World::new();
    let entry = world.upstream("a", runner(json!({})));
    let config = world.write(
        "config.toml",
        format!("[mcp_servers.a]\ncommand = {}\nargs = {}\n", entry["command"], entry["args"]),
    );
    let visit = Visit::with_args(&world, &["--config", &config]);
    assert_has(&visit.html("/servers"), &["cannot edit a TOML config", " disabled"]);
    let off = json!({"action": "switch-server", "subject": "a", "choice": "off"});
    assert_has(&visit.post(&off, &visit.credentials()).text().unwrap(), &["TOML"]);
}

#[test]
fn the_page_shows_the_daemon_as_it_is() {
    let world = World::new().with_upstream(runner(json!({})), json!({"daemon": true}));
    let visit = Visit::new(&world);
    assert_has(&visit.html("/servers"), &["Daemon", "not running"]);
    world.run(&["call", "a__run", "--session", "<b>web"]);
    let pid = format!("pid {}", world.daemons()[0]["pid"]);
    assert_has(&visit.html("/servers"), &[&pid, "shell session &lt;b&gt;web"]);
    world.run(&["daemon", "stop"]);
    assert_has(&visit.html("/servers"), &["not running"]);
}
