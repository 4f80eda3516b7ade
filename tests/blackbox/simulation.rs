//! Two proxies on one store, under a seeded mix of calls, keys, cancellations, crashes, lost
//! sessions and reloads. The upstreams' logs then show whether anything ran twice or against a rule.
//!
//! `errands` does the same for scripts and approvals.
//!
//! A seed fixes the steps, not their timing. `SIMULATION_SEEDS=100` runs more of them.

mod errands;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use crate::support::*;

const STEPS: usize = 400;
const REVISIONS: [&str; 2] = [LEGACY, MODERN];
/// `a` is a child. The others are remote.
const SERVERS: [&str; 5] = ["a", "b", "c", "d", "e"];

struct Action {
    params: Value,
    is_keyed: bool,
    /// It has been sent at a time when the rules allowed it.
    may_run: bool,
    results: Vec<Value>,
}

struct Proxy {
    client: Client,
    /// The ids of requests that await a reply, each with its action's number.
    waiting: Vec<(u64, usize)>,
}

struct Simulation {
    random: fastrand::Rng,
    proxies: Vec<Proxy>,
    remotes: Vec<(Option<Process>, String)>,
    actions: Vec<Action>,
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
        Self { client: world.start(&[], REVISIONS[number]).greet(json!({})), waiting: Vec::new() }
    }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (world, random) = (World::new(), fastrand::Rng::with_seed(seed));
        let remotes = SERVERS[1..].iter().map(|name| world.remote(name, spec(name)));
        let remotes = remotes.map(|(process, url)| (Some(process), url)).collect();
        let mut this =
            Self { random, proxies: Vec::new(), remotes, actions: Vec::new(), denies_toggled: false, world };
        this.write_config();
        this.proxies = (0..2).map(|number| Proxy::start(&this.world, number)).collect();
        this
    }

    /// Every entry gets a new secret half of the time, which restarts its server.
    fn write_config(&mut self) {
        let mut secret = || format!("rotated-secret-{}", self.random.u8(..2));
        let mut servers =
            json!({"a": with(self.world.upstream("a", spec("a")), json!({"env": {"API_KEY": secret()}}))});
        for (name, (_, url)) in SERVERS[1..].iter().zip(&self.remotes) {
            servers[name] = json!({"url": url, "headers": {"X-Api-Key": secret()}});
        }
        let deny = &["*__denied", "*__toggled"][..1 + usize::from(self.denies_toggled)];
        self.world
            .configure(servers, json!({"deny": deny, "confirm": ["*__careful"], "pin": ["*__toggled"]}));
    }

    fn step(&mut self) {
        let number = self.random.usize(..2);
        match self.random.usize(..200) {
            0..110 => self.begin_action(number),
            110..150 => {
                let keyed =
                    self.actions.iter().enumerate().filter(|(_, action)| action.is_keyed).map(|(n, _)| n);
                let recent: Vec<_> = keyed.rev().take(12).collect();
                self.random.choice(recent).into_iter().for_each(|action| self.send(number, action));
            }
            150..165 => {
                let Proxy { client, waiting } = &mut self.proxies[number];
                waiting
                    .pop()
                    .iter()
                    .for_each(|(id, _)| client.notify("notifications/cancelled", json!({"requestId": id})));
            }
            165..168 => self.proxies[number] = Proxy::start(&self.world, number),
            168 => self.restart_remote(),
            169 => self.reload(),
            170..173 => self.collect_replies(number),
            _ => std::thread::sleep(Duration::from_millis(self.random.u64(..60))),
        }
    }

    fn begin_action(&mut self, proxy: usize) {
        let (server, id) = (self.random.choice(SERVERS).unwrap(), self.actions.len());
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
        let (is_keyed, reads_only) = (self.random.bool(), self.random.usize(..12) == 0);
        if is_keyed && !reads_only {
            arguments["idempotency_key"] = id.to_string().into();
        }
        let params = json!({"name": if reads_only { "call_read_only_tool" } else { "call_tool" }, "arguments": arguments});
        self.actions.push(Action { params, is_keyed, may_run: false, results: Vec::new() });
        self.send(proxy, id);
    }

    fn send(&mut self, proxy: usize, number: usize) {
        let (proxy, action) = (&mut self.proxies[proxy], &mut self.actions[number]);
        let tool = action.params["arguments"]["name"].as_str().unwrap();
        let is_allowed = tool.ends_with("write") || (tool.ends_with("toggled") && !self.denies_toggled);
        action.may_run |= is_allowed && action.params["name"] == "call_tool";
        proxy.waiting.push((proxy.client.send("tools/call", action.params.clone()), number));
    }

    /// Fails if a request is never answered.
    fn collect_replies(&mut self, proxy: usize) {
        let Proxy { client, waiting } = &mut self.proxies[proxy];
        for (id, action) in waiting.drain(..) {
            self.actions[action].results.push(client.reply(id)["result"].take());
        }
    }

    fn restart_remote(&mut self) {
        let number = self.random.usize(..self.remotes.len());
        let ((process, url), name) = (&mut self.remotes[number], SERVERS[number + 1]);
        let port = reqwest::Url::parse(url).unwrap().port();
        *process = None;
        *process = Some(self.world.remote(name, with(spec(name), json!({"port": port}))).0);
    }

    fn reload(&mut self) {
        // What was sent while it was denied must be over before it is allowed again.
        if self.denies_toggled {
            (0..2).for_each(|proxy| self.collect_replies(proxy));
        }
        self.denies_toggled ^= true;
        self.write_config();
        for Proxy { client, .. } in &mut self.proxies {
            let is_denied =
                |client: &mut Client| !client.listed().iter().any(|name| name.ends_with("toggled"));
            eventually("the new rules hold", || is_denied(client) == self.denies_toggled);
        }
    }

    /// How many actions ran.
    fn check(mut self) -> usize {
        (0..2).for_each(|proxy| self.collect_replies(proxy));
        self.proxies.drain(..).for_each(|proxy| proxy.client.close());
        let mut runs = HashMap::<_, usize>::new();
        for call in SERVERS.iter().flat_map(|server| self.world.received(server, "tools/call")) {
            *runs.entry(call["params"]["arguments"]["id"].clone()).or_default() += 1;
        }
        let audit = self.world.audit(&["--limit", "10000"]);
        for (id, Action { params, is_keyed, may_run, results }) in self.actions.iter().enumerate() {
            let (runs, story) = (runs.get(&id.into()).copied().unwrap_or(0), json!([params, results]));
            assert!(runs <= usize::from(*may_run), "it ran {runs} times: {story}");
            assert!(
                runs == 0 || audit.iter().any(|entry| entry["arguments"]["id"] == id),
                "not recorded: {story}"
            );
            for result in results.iter().filter(|result| result["content"].is_array()) {
                let denies_it = ["Nothing ran", "did not run", "There is no tool"]
                    .iter()
                    .any(|words| text(result).contains(words));
                if result["isError"].is_null() {
                    assert!(
                        runs == 1 && report(result)["arguments"]["id"] == id,
                        "not its own result: {story}"
                    );
                }
                assert!(!(denies_it && runs == 1 && !is_keyed), "it did run: {story}");
                assert!(
                    !text(result).contains("another tool or other arguments"),
                    "its key was lost: {story}"
                );
            }
        }
        runs.len()
    }
}

/// Runs `simulate` for each seed, a few at a time, since a simulation mostly waits. Fails with every seed that does.
fn for_each_seed(simulate: fn(u64)) {
    let count = std::env::var("SIMULATION_SEEDS").map_or(2, |count| count.parse().unwrap());
    let next = AtomicU64::new(0);
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < count);
        seeds.filter(|seed| std::panic::catch_unwind(|| simulate(*seed)).is_err()).collect::<Vec<_>>()
    };
    let failed: Vec<_> = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(work)).into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
}

#[test]
fn nothing_runs_twice_or_against_a_rule() {
    for_each_seed(|seed| {
        let mut simulation = Simulation::new(seed);
        (0..STEPS).for_each(|_| simulation.step());
        let (sent, ran) = (simulation.actions.len(), simulation.check());
        assert!(ran > sent / 10, "too few to show anything: {ran} of {sent} ran");
    });
}
