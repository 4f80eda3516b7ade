//! Runs two proxies on one store, under a seeded mix of calls, idempotency keys, cancellations, crashes, lost
//! sessions and config reloads, both without the daemon and with a daemon that is killed and frozen.
//! The upstreams' logs must show that no call ran twice or against a rule.

use std::{collections::HashMap, time::Duration};

use super::for_each_seed;
use crate::support::*;

const STEPS: usize = 400;
const REVISIONS: [&str; 2] = [LEGACY, MODERN];
/// The names of the upstreams. `a` is a child process on stdio, and the others are on HTTP.
const SERVERS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// One tool call, which may be sent several times if it has an idempotency key.
struct Action {
    params: Value,
    is_keyed: bool,
    /// True if the call was sent at least once while the rules allowed it.
    may_run: bool,
    results: Vec<Value>,
}

struct Proxy {
    client: Client,
    /// The id of each request that awaits a reply, with the index of its action.
    waiting: Vec<(u64, usize)>,
}

/// Whether the proxies are processes of their own, or windows of a daemon.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Alone,
    Daemon,
}

struct Simulation {
    layout: Layout,
    random: fastrand::Rng,
    proxies: Vec<Proxy>,
    /// The process and URL of each HTTP upstream. The process is `None` only during a restart.
    remotes: Vec<(Option<Process>, String)>,
    actions: Vec<Action>,
    /// True while the config denies the tools named `toggled`.
    denies_toggled: bool,
    world: World,
}

fn spec(server: &str) -> Value {
    let tools = ["write", "toggled", "denied", "careful"].map(|name| tool(name, ""));
    let transport = match server {
        "a" => json!({}),
        "b" => json!({"http": "streamable"}),
        "c" => json!({"http": "json", "lost_session_status": 400}),
        "d" => json!({"http": "streamable", "era": "modern"}),
        _ => json!({"http": "sse"}),
    };
    with(json!({"tools": tools}), transport)
}

impl Proxy {
    fn start(world: &World, number: usize) -> Self {
        Self { client: world.start(&[], REVISIONS[number]).handshake(json!({})), waiting: Vec::new() }
    }
}

impl Simulation {
    fn new(seed: u64, layout: Layout) -> Self {
        let world = World::new();
        let random = fastrand::Rng::with_seed(seed);
        let remotes = SERVERS[1..].iter().map(|name| world.remote(name, spec(name)));
        let remotes = remotes.map(|(process, url)| (Some(process), url)).collect();
        let mut this = Self {
            layout,
            random,
            proxies: Vec::new(),
            remotes,
            actions: Vec::new(),
            denies_toggled: false,
            world,
        };
        this.write_config();
        this.proxies = (0..2).map(|number| Proxy::start(&this.world, number)).collect();
        this
    }

    /// Writes the config. Each entry gets one of two secrets at random, and a changed secret restarts its
    /// server.
    fn write_config(&mut self) {
        let mut secret = || format!("rotated-secret-{}", self.random.u8(..2));
        let mut servers =
            json!({"a": with(self.world.upstream("a", spec("a")), json!({"env": {"API_KEY": secret()}}))});
        for (name, (_, url)) in SERVERS[1..].iter().zip(&self.remotes) {
            servers[name] = json!({"url": url, "headers": {"X-Api-Key": secret()}});
        }
        let deny = &["*__denied", "*__toggled"][..1 + usize::from(self.denies_toggled)];
        let settings = json!({
            "deny": deny, "confirm": ["*__careful"], "pin": ["*__toggled"],
            "daemon": self.layout == Layout::Daemon, "servers": {"[abd]": {"instances": "shared"}},
        });
        self.world.configure(servers, settings);
    }

    fn step(&mut self) {
        let number = self.random.usize(..2);
        match self.random.usize(..200) {
            0..110 => self.begin_action(number),
            110..150 => {
                let keyed =
                    self.actions.iter().enumerate().filter(|(_, action)| action.is_keyed).map(|(n, _)| n);
                let recent: Vec<_> = keyed.rev().take(12).collect();
                if let Some(action) = self.random.choice(recent) {
                    self.send(number, action);
                }
            }
            150..165 => {
                let Proxy { client, waiting } = &mut self.proxies[number];
                if let Some((id, _)) = waiting.pop() {
                    client.notify("notifications/cancelled", json!({"requestId": id}));
                }
            }
            165..168 => self.proxies[number] = Proxy::start(&self.world, number),
            168 => self.restart_remote(),
            169 => self.reload(),
            170..173 => self.collect_replies(number),
            173..175 => self.signal_daemon("-KILL"),
            _ => std::thread::sleep(Duration::from_millis(self.random.u64(..60))),
        }
    }

    fn begin_action(&mut self, proxy: usize) {
        let server = self.random.choice(SERVERS).unwrap();
        let id = self.actions.len();
        let tool = self
            .random
            .choice(["write", "write", "write", "toggled", "toggled", "denied", "careful"])
            .unwrap();
        let ended = json!({"code": -32000, "message": "session not found"});
        let script = match self.random.usize(..30) {
            0 if server == "a" => json!({"exit": "session not found"}),
            1 | 2 => json!({"lose_session": true}),
            3 => json!({"status": self.random.choice([400, 401, 404, 500]), "error": ended}),
            4 => {
                json!({"status": self.random.choice([307, 400, 401, 404, 502]), "body": "session not found"})
            }
            5 => json!({"raw": r#"{"resultType": "input_required"}"#}),
            _ => json!({"sleep": self.random.u64(..40)}),
        };
        let mut arguments =
            json!({"name": format!("{server}__{tool}"), "arguments": {"id": id, "do": script}});
        let is_keyed = self.random.bool();
        let reads_only = self.random.usize(..12) == 0;
        if is_keyed && !reads_only {
            arguments["idempotency_key"] = id.to_string().into();
        }
        let params = json!({"name": if reads_only { "call_read_only_tool" } else { "call_tool" }, "arguments": arguments});
        self.actions.push(Action { params, is_keyed, may_run: false, results: Vec::new() });
        self.send(proxy, id);
    }

    fn send(&mut self, proxy: usize, number: usize) {
        let proxy = &mut self.proxies[proxy];
        let action = &mut self.actions[number];
        let tool = action.params["arguments"]["name"].as_str().unwrap();
        let is_allowed = tool.ends_with("write") || (tool.ends_with("toggled") && !self.denies_toggled);
        action.may_run |= is_allowed && action.params["name"] == "call_tool";
        proxy.waiting.push((proxy.client.send("tools/call", action.params.clone()), number));
    }

    /// Waits for all replies that a proxy owes. Panics if a request is never answered.
    fn collect_replies(&mut self, proxy: usize) {
        let Proxy { client, waiting } = &mut self.proxies[proxy];
        for (id, action) in waiting.drain(..) {
            self.actions[action].results.push(client.reply(id)["result"].take());
        }
    }

    fn signal_daemon(&self, name: &str) {
        for daemon in self.world.daemons() {
            signal(&daemon["pid"], name);
        }
    }

    fn restart_remote(&mut self) {
        let number = self.random.usize(..self.remotes.len());
        let (process, url) = &mut self.remotes[number];
        let name = SERVERS[number + 1];
        let port = reqwest::Url::parse(url).unwrap().port();
        *process = None;
        *process = Some(self.world.remote(name, with(spec(name), json!({"port": port}))).0);
    }

    fn reload(&mut self) {
        // Calls sent under the deny rule must finish before the rule is lifted, or they could rightly run.
        if self.denies_toggled {
            for proxy in 0..2 {
                self.collect_replies(proxy);
            }
        }
        self.denies_toggled ^= true;
        self.write_config();
        for Proxy { client, .. } in &mut self.proxies {
            let is_denied =
                |client: &mut Client| !client.listed_tools().iter().any(|name| name.ends_with("toggled"));
            eventually("the new rules hold", || is_denied(client) == self.denies_toggled);
        }
    }

    /// Closes the proxies, checks every action against the upstreams' logs, and returns how many actions ran.
    fn check(mut self) -> usize {
        for proxy in 0..2 {
            self.collect_replies(proxy);
        }
        for proxy in self.proxies.drain(..) {
            proxy.client.close();
        }
        let mut runs = HashMap::<_, usize>::new();
        for call in SERVERS.iter().flat_map(|server| self.world.received(server, "tools/call")) {
            *runs.entry(call["params"]["arguments"]["id"].clone()).or_default() += 1;
        }
        let audit = self.world.audit(&["--limit", "10000"]);
        for (id, Action { params, is_keyed, may_run, results }) in self.actions.iter().enumerate() {
            let runs = runs.get(&id.into()).copied().unwrap_or(0);
            let transcript = json!([params, results]);
            assert!(runs <= usize::from(*may_run), "it ran {runs} times: {transcript}");
            assert!(
                runs == 0 || audit.iter().any(|entry| entry["arguments"]["id"] == id),
                "not recorded: {transcript}"
            );
            for result in results.iter().filter(|result| result["content"].is_array()) {
                let reports_no_run = ["Nothing ran", "did not run", "There is no tool"]
                    .iter()
                    .any(|words| text(result).contains(words));
                if result["isError"].is_null() {
                    assert!(
                        runs == 1 && report(result)["arguments"]["id"] == id,
                        "not its own result: {transcript}"
                    );
                }
                assert!(!(reports_no_run && runs == 1 && !is_keyed), "it did run: {transcript}");
                assert!(
                    !text(result).contains("another tool or other arguments"),
                    "its key was lost: {transcript}"
                );
            }
        }
        runs.len()
    }
}

fn simulate(seed: u64, layout: Layout) {
    let mut simulation = Simulation::new(seed, layout);
    // Windows take seconds to give up on a frozen daemon, so each simulation freezes it only once.
    let freeze_at = simulation.random.usize(STEPS / 2..STEPS);
    for step in 0..STEPS {
        if step == freeze_at && cfg!(unix) {
            // A window that has lost several daemons goes on alone, so a new window makes sure that one runs.
            simulation.proxies[0] = Proxy::start(&simulation.world, 0);
            simulation.signal_daemon("-STOP");
        }
        simulation.step();
    }
    let sent = simulation.actions.len();
    let ran = simulation.check();
    assert!(ran > sent / 10, "too few to show anything: {ran} of {sent} ran");
}

#[test]
fn nothing_runs_twice_or_against_a_rule() {
    for_each_seed(|seed| simulate(seed, Layout::Alone));
}

#[test]
fn nothing_runs_twice_or_against_a_rule_while_the_daemon_is_killed_and_frozen() {
    for_each_seed(|seed| simulate(seed, Layout::Daemon));
}
