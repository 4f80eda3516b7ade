//! The page's guards, its edits to the config, and its opening by itself. `tests/interop` drives it in a browser.

use std::io::{BufRead, BufReader};

use reqwest::blocking::{RequestBuilder, Response};

use crate::support::*;

/// A page, and a browser that has logged in to it.
struct Visit {
    _process: Option<Process>,
    link: String,
    origin: String,
    cookie: String,
    key: String,
}

fn browser() -> reqwest::blocking::Client {
    // This also chooses the TLS provider.
    http();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

fn header(response: &Response, name: &str) -> String {
    response.headers()[name].to_str().unwrap().to_owned()
}

impl Visit {
    fn new(world: &World) -> Self {
        Self::with_args(world, &[])
    }

    fn with_args(world: &World, args: &[&str]) -> Self {
        let mut child = world
            .command(&["ui", "--no-browser"])
            .args(args)
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let link = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { _process: Some(Process(child)), ..Self::by(&link).0 }
    }

    /// With the path that the link leads to.
    fn by(link: &str) -> (Self, String) {
        let response = browser().get(link).send().unwrap();
        let (cookie, location) = (header(&response, "set-cookie"), header(&response, "location"));
        assert_has(&cookie, &["HttpOnly", "SameSite=Strict"]);
        let (path, key) = location.split_once("#key=").unwrap();
        let [origin, cookie] =
            [link.split_once("/login"), cookie.split_once(';')].map(|parts| parts.unwrap().0.to_owned());
        (Self { _process: None, link: link.into(), origin, cookie, key: key.into() }, path.into())
    }

    /// A request from the page's own script.
    fn get(&self, path: &str) -> RequestBuilder {
        self.navigate(path).header("x-toolsift-key", &self.key)
    }

    /// A request with the cookie alone.
    fn navigate(&self, path: &str) -> RequestBuilder {
        browser().get(format!("{}{path}", self.origin)).header("cookie", &self.cookie)
    }

    fn html(&self, path: &str) -> String {
        self.get(path).send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    fn post(&self, form: &Value, headers: &[(&str, &str)]) -> Response {
        let request = browser().post(format!("{}/act", self.origin)).json(form);
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().unwrap()
    }

    fn credentials(&self) -> [(&str, &str); 3] {
        [("cookie", &self.cookie), ("origin", &self.origin), ("x-toolsift-key", &self.key)]
    }

    fn act(&self, action: &str, subject: &str, choice: &str) -> u16 {
        self.post(&json!({"action": action, "subject": subject, "choice": choice}), &self.credentials())
            .status()
            .as_u16()
    }

    /// The id of the first card whose own starts with `kind`.
    fn first(&self, kind: &str) -> String {
        self.html("/").split_once(&format!("id=\"{kind}-")).unwrap().1.split('"').next().unwrap().to_owned()
    }
}

#[test]
fn only_the_browser_that_used_the_link_sees_and_acts() {
    let world = World::new().one(runner(json!({})), json!({"confirmWrites": true}));
    world.run(&["call", "a__run"]);
    let visit = Visit::new(&world);
    assert!(visit.origin.starts_with("http://127.0.0.1:"));
    let status = |request: RequestBuilder| request.send().unwrap().status().as_u16();
    assert_eq!(status(browser().get(&visit.link)), 401);
    for path in [
        "/",
        "/servers",
        "/search?q=run",
        "/activity",
        &format!("/arguments?request={}", visit.first("call")),
    ] {
        let stranger =
            browser().get(format!("{}{path}", visit.origin)).header("cookie", format!("{}0", visit.cookie));
        let rebound = visit.get(path).header("host", "127.0.0.1.example.test");
        let foreign = visit.get(path).header("origin", "http://127.0.0.1:1");
        let embedded =
            visit.get(path).header("sec-fetch-site", "same-site").header("sec-fetch-dest", "iframe");
        assert_eq!(
            [visit.get(path), stranger, rebound, foreign, embedded].map(status),
            [200, 401, 403, 403, 403],
            "{path}"
        );
    }
    for response in [visit.get("/"), browser().get(&visit.link), visit.get("/none")]
        .map(|request| request.send().unwrap())
    {
        let policy = header(&response, "content-security-policy");
        assert_has(&policy, &["default-src 'none'", "frame-ancestors 'none'"]);
        assert!(!policy.contains("unsafe") && header(&response, "cache-control") == "no-store");
    }

    let yes = json!({"action": "answer", "subject": visit.first("call"), "choice": "always"});
    let [cookie, origin, key] = visit.credentials();
    let forged = [&[origin, key][..], &[cookie, origin], &[cookie, key], &[cookie, key, ("origin", "null")]];
    assert_eq!(forged.map(|headers| visit.post(&yes, headers).status().as_u16()), [401, 401, 403, 403]);
    assert!(world.run(&["call", "a__run"]).code == 1 && !visit.html("/").contains(&visit.key));
    assert_eq!([(); 2].map(|()| visit.post(&yes, &visit.credentials()).status().as_u16()), [200, 409]);
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
}

#[test]
fn the_cookie_alone_reads_nothing() {
    let world = World::new().one(runner(json!({})), json!({"confirmWrites": true}));
    world.run(&["call", "a__run", r#"{"to": "zebra"}"#]);
    let visit = Visit::new(&world);
    let exact = format!("/arguments?request={}", visit.first("call"));
    let frame = visit.navigate("/").send().unwrap().text().unwrap();
    assert!(!frame.contains("zebra") && !frame.contains("a__run") && !frame.contains(&visit.key));
    for path in ["/", "/servers?server=a", "/search?q=run", "/activity", &exact] {
        assert_ne!(visit.html(path), frame);
        assert_eq!(visit.navigate(path).send().unwrap().text().unwrap(), frame);
        assert_eq!(visit.navigate(path).header("x-toolsift-key", "guess").send().unwrap().status(), 401);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, and setpriv and curl"]
fn another_user_cannot_log_in_with_the_link() {
    let world = World::new().one(runner(json!({})), json!({}));
    let mut page =
        Process(world.command(&["ui", "--no-browser"]).stdout(std::process::Stdio::piped()).spawn().unwrap());
    let link = BufReader::new(page.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut as_nobody = std::process::Command::new("setpriv");
    as_nobody.args([
        "--reuid=65534",
        "curl",
        "--noproxy",
        "*",
        "-so",
        "/dev/null",
        "-w",
        "%{http_code}",
        &link,
    ]);
    assert_eq!(Output::of(&mut as_nobody).stdout, "401");
    Visit::by(&link);
}

#[test]
fn activity_shows_exactly_what_the_audit_log_holds() {
    let world = World::new().one(runner(json!({})), json!({}));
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
fn the_page_names_the_real_tool_and_whose_call_waits() {
    let world = World::new();
    let server = world.upstream("a", json!({"tools": [tool("查询天气", "Gives the weather")]}));
    world.configure(json!({"正式库": server}), json!({"confirmWrites": true}));
    let mut client = world.serve();
    client.listed();
    refusal(&client.call("查询天气", json!({})));
    client.close();
    let visit = Visit::new(&world);
    for path in ["/", "/servers?server=正式库", "/search?q=weather", "/activity"] {
        eventually(path, || visit.html(path).contains("查询天气 on 正式库"));
    }
    assert_has(&visit.html("/"), &["From test · ", "toolsift.json"]);
}

#[test]
fn secrets_stay_masked_on_every_screen() {
    const SECRET: &str = "sesame-of-the-server";
    let world = World::new();
    let with_secret = |entry| with(entry, json!({"env": {"API_KEY": SECRET}}));
    let leaky = world.upstream("a", json!({"tools": [tool("run", &format!("Runs with {SECRET}"))]}));
    let dying = world.upstream("d", json!({"die_saying": format!("no licence for {SECRET}")}));
    world
        .configure(json!({"a": with_secret(leaky), "d": with_secret(dying)}), json!({"confirmWrites": true}));
    let visit = Visit::new(&world);
    eventually("the servers are tried", || {
        visit.html("/servers").contains("no licence") && visit.html("/search?q=runs").contains("a__run")
    });
    world.run(&[
        "call",
        "a__run",
        &json!({"note": SECRET, "password": "open sesame", "to": "bob\u{202e}\u{200b}"}).to_string(),
    ]);
    for path in ["/", "/servers", "/servers?server=a", "/search?q=runs", "/activity"] {
        let html = visit.html(path);
        assert!(html.contains("***") && !html.contains("sesame"), "{path}: {html}");
    }
    assert_has(
        &visit.html("/"),
        &["bob\\u202e\\u200b", "See the exact arguments", "which this call would send"],
    );
    let exact = visit.html(&format!("/arguments?request={}", visit.first("call")));
    assert_eq!(exact, r#"{"note":"***","password":"open sesame","to":"bob\u202e\u200b"}"#);
}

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
fn without_a_config_the_page_says_how_to_get_a_server_and_then_follows() {
    let world = World::new();
    let visit = Visit::new(&world);
    for path in ["/", "/servers"] {
        assert_has(&visit.html(path), &["no servers yet", "toolsift install", "toolsift add"]);
    }
    let world = world.one(runner(json!({})), json!({}));
    eventually("the server shows", || visit.html("/servers?server=a").contains("a__run"));
    assert_eq!(world.run(&["ui", "--no-browser", "--config", "missing.json"]).code, 2);
}

#[test]
fn equal_calls_are_counted_and_a_card_takes_one_answer() {
    let world = World::new().one(runner(json!({})), json!({"confirmWrites": true, "callWait": "1h"}));
    let mut client = world.serve();
    (0..3).for_each(|_| _ = client.send("tools/call", Client::script(json!({}))));
    world.await_waiting(3);
    let visit = Visit::new(&world);
    assert_has(&visit.html("/"), &["3 equal calls are waiting"]);
    let card = visit.first("call");
    assert_eq!([(); 2].map(|()| visit.act("answer", &card, "once")), [200, 409]);
    assert_has(&visit.html("/"), &["2 equal calls are waiting"]);

    let card = visit.first("call");
    drop(client);
    let yes = json!({"action": "answer", "subject": card, "choice": "always"});
    assert_eq!(visit.post(&yes, &visit.credentials()).text().unwrap(), "That request has ended.");
    assert_has(&world.run(&["approvals"]).stdout, &["no standing approvals"]);
}

#[test]
fn a_write_shows_as_running_until_its_process_dies() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (visit, mut client) = (Visit::new(&world), world.serve());
    client.send("tools/call", Client::script(json!({"until": "never"})));
    eventually("it has left", || world.received("a", "tools/call").len() == 1);
    assert_has(&visit.html("/activity"), &[">running</span>", "Failed 0"]);
    eventually("it has a run", || world.rows("runs WHERE updated_at > created_at + 1000") == 1);
    assert_has(&visit.html("/activity?kind=running"), &[">running</span>", "Failed 0"]);
    drop(client);
    eventually("it counts as failed", || visit.html("/activity?kind=failed").contains(">unknown</span>"));
}

#[test]
fn a_change_is_shown_by_word_against_the_version_in_use() {
    let world = World::new();
    let version = |description: &str| {
        let schema =
            json!({"type": "object", "properties": {"path": {"type": "string", "description": description}}});
        let world_tools = json!({"tools": [with(tool("run", "Runs"), json!({"inputSchema": schema}))]});
        world.configure(json!({"a": world.upstream("a", world_tools)}), json!({}));
        world.run(&["status"]);
    };
    version("The file to read");
    version("An entirely other text");
    world.approve("y\n");
    version("The file to read");
    version("The file to delete");
    assert_has(
        &Visit::new(&world).html("/").replace("&quot;", "\""),
        &[
            "argument \"path\" › description",
            "- \"The file to <mark>read</mark>\"",
            "+ \"The file to <mark>delete</mark>\"",
        ],
    );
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
fn activity_finds_every_call_by_the_words_of_its_menus() {
    let world = World::new().one(runner(json!({})), json!({"confirmWrites": true}));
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

#[test]
fn short_fields_come_before_a_long_one() {
    let world = World::new().one(runner(json!({})), json!({"confirmWrites": true}));
    world.serve().call("a__run", json!({"content": "line\n".repeat(60_000), "path": "/etc/hosts"}));
    let html = Visit::new(&world).html("/");
    assert!(html.find("/etc/hosts").unwrap() < html.find("line\\n").unwrap());
    assert_has(&html, &["300000 bytes in all", "See the exact arguments"]);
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

#[cfg(target_os = "linux")]
mod on_a_desktop {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Its browser only writes down what it is to open.
    fn desktop(settings: Value) -> World {
        let mut world = World::new()
            .one(runner(json!({})), with(json!({"confirmWrites": true, "callWait": "400ms"}), settings));
        let browser =
            world.write("xdg-open", format!("#!/bin/sh\necho \"$1\" >> '{}'\n", world.path("opened")));
        std::fs::set_permissions(browser, PermissionsExt::from_mode(0o755)).unwrap();
        world.env.extend([("DISPLAY", ":9".into()), ("PATH", world.path(""))]);
        world
    }

    fn opened(world: &World) -> Vec<String> {
        std::fs::read_to_string(world.path("opened")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Each call takes long enough for a page to be opened for the one before.
    fn make_calls(clients: &mut [Client]) -> String {
        let calls = (0..4).map(|n| clients[n % clients.len()].call("a__run", json!({"n": n})));
        calls.collect::<Value>().to_string()
    }

    #[test]
    fn the_page_opens_once_at_the_request_and_the_model_gets_no_link() {
        for capabilities in [json!({}), json!({"elicitation": {}})] {
            let world = desktop(json!({}));
            let mut windows = [(); 2].map(|()| world.start(&[], LEGACY).greet(capabilities.clone()));
            let first = handle(&windows[0].call("a__run", json!({"first": true})));
            eventually("the page opens", || !opened(&world).is_empty());
            let told = make_calls(&mut windows) + &world.stderr();
            let [link] = &opened(&world)[..] else { panic!("{:?}", opened(&world)) };
            assert!(!told.contains("127.0.0.1") && !told.contains(link.split_once('=').unwrap().1), "{told}");
            let (visit, path) = Visit::by(link);
            assert_eq!(visit.act("answer", path.strip_prefix("/?request=").unwrap(), "once"), 200);
            assert_eq!(report(&windows[0].outcome(&first))["arguments"], json!({"first": true}));
        }
    }

    #[test]
    fn a_request_that_a_closed_tab_has_missed_opens_it_later() {
        let world = desktop(json!({}));
        let marker = std::fs::File::create(world.path("page-open")).unwrap();
        let mut client = world.serve();
        marker.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(3)).unwrap();
        client.call("a__run", json!({}));
        eventually("the page opens", || !opened(&world).is_empty());
    }

    #[test]
    fn it_stays_shut_if_told_to_if_it_is_open_and_for_a_host_that_asks() {
        let off = desktop(json!({"openPage": false}));
        make_calls(&mut [off.serve()]);

        let watched = desktop(json!({}));
        let visit = Visit::new(&watched);
        visit.get("/").header("x-toolsift-watching", "1").send().unwrap();
        make_calls(&mut [watched.serve()]);

        let asking = desktop(json!({"callWait": "1h"}));
        let mut client = asking.start(&[], LEGACY).greet(json!({"elicitation": {}}));
        client.call_and_answer(Client::script(json!({})), json!({"action": "accept"}));
        let config = std::fs::read_to_string(asking.path("toolsift.json")).unwrap();
        asking.write("toolsift.json", config.replace("1h", "400ms"));
        eventually("the wait is short", || asking.stderr().contains("config reloaded"));
        make_calls(&mut [client]);

        assert_eq!([off, watched, asking].map(|world| opened(&world).len()), [0; 3]);
    }
}
