//! Agents in two projects, with two tokens, send scripts and keyed calls again and again, edited or not, while a
//! person answers approvals and the proxies are killed. Only the upstreams' logs judge: no write ran twice, none that
//! was reported as done is missing, and none that needs a yes ran without one.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;

use crate::support::*;

const PROJECTS: [&str; 2] = ["shop", "bank"];
const TOKENS: [&str; 2] = ["anns", "bobs"];
const ERRANDS: usize = 8;
const ATTEMPTS: usize = 8;
const KILLS: usize = 4;

/// Some writes to make. Each has a number of its own, below 100 times one more than the errand's.
struct Errand {
    number: usize,
    /// The statements of its script, or none for a single keyed call.
    statements: Vec<String>,
    writes: Vec<usize>,
    has_key: bool,
}

/// What one agent was told of an errand.
struct Told {
    errand: usize,
    project: usize,
    completed: Vec<usize>,
    story: Vec<Value>,
}

struct Simulation {
    world: World,
    proxies: Mutex<Vec<(Process, String)>>,
}

impl Errand {
    fn new(number: usize, random: &mut Rng) -> Self {
        let has_key = random.bool();
        let mut errand = Self { number, statements: Vec::new(), writes: Vec::new(), has_key };
        for _ in 0..random.usize(..5) {
            let mut write = || {
                let (n, tool) = (
                    100 * number + 1 + errand.writes.len(),
                    if random.usize(..5) == 0 { "careful" } else { "write" },
                );
                // Without a key, a write with a new time in it is a new write.
                let time = if has_key && random.bool() { "at: Date.now(), " } else { "" };
                let effect = if random.usize(..30) == 0 {
                    "exit: 'crash'".into()
                } else {
                    format!("sleep: {}", random.u64(..40))
                };
                errand.writes.push(n);
                format!("call('a__{tool}', {{n: {n}, {time}do: {{{effect}}}}})")
            };
            let statement = match (write(), number + errand.statements.len()) {
                (one, turn) if turn % 3 == 0 => format!("await {one};"),
                (one, turn) if turn % 3 == 1 => format!("await Promise.all([{one}, {}]);", write()),
                (one, _) => format!(
                    "for (let i = 0; ; i++) try {{ await {one}; break }} catch (e) {{ if (i == 2) throw e }}"
                ),
            };
            errand.statements.push(statement);
        }
        errand
    }

    /// Each `edition` has other reads, and the later ones make a new write first.
    fn request(&self, edition: usize, key: Option<&str>, has_bug: bool) -> Value {
        let first = 100 * self.number;
        if self.statements.is_empty() {
            let name = if self.has_key { "a__careful" } else { "a__write" };
            return json!({"name": name, "arguments": {"n": first, "do": {"sleep": 30}}, "idempotency_key": first.to_string()});
        }
        let read = format!("await call('a__read', {{edition: {edition}}});");
        let new_write =
            if edition > 1 { format!("await call('a__write', {{n: {first}}});") } else { String::new() };
        let end = if has_bug { "throw 'a bug'" } else { "return 'done'" };
        let mut code = format!("{new_write} {read} {} {end}", self.statements.join(&read));
        if edition % 2 == 1 {
            code = code.replace(&format!("n: {},", first + 1), &format!("n: '{}',", first + 1));
        }
        json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": key}})
    }
}

/// The text after `marker`, up to the next `end`.
fn after<'a>(text: &'a str, marker: &str, end: &str) -> Option<&'a str> {
    text.rsplit_once(marker)?.1.split(end).next()
}

/// The `n` of each write that `text` quotes.
fn numbers(text: &str) -> Vec<usize> {
    text.split("{\"n\":")
        .skip(1)
        .filter_map(|rest| rest.split([',', '}']).next()?.trim_matches('"').parse().ok())
        .collect()
}

impl Simulation {
    fn new() -> Self {
        let world = World::new();
        let schema = json!({"inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}});
        let tools = [
            with(tool("write", ""), schema.clone()),
            with(tool("careful", ""), schema),
            read_only(tool("read", "")),
        ];
        // Each project's server logs into the folder that it starts in.
        let server = world.upstream("a", json!({"tools": tools, "log": "a.log"}));
        world.configure(
            json!({"a": server}),
            with(two_tokens(), json!({"scripts": true, "confirm": ["a__careful"], "callWait": "1h"})),
        );
        let start = |project| {
            std::fs::create_dir(world.path(project)).unwrap();
            world.serve_http_in(project, &[])
        };
        Self { proxies: Mutex::new(PROJECTS.map(start).into()), world }
    }

    fn received(&self, project: usize) -> Vec<Value> {
        self.world.received(&format!("{}/a", PROJECTS[project]), "tools/call")
    }

    /// None if the proxy was killed before it answered.
    fn post(&self, project: usize, token: &str, call: &Value) -> Option<Value> {
        let url = self.proxies.lock().unwrap()[project].1.replace("/mcp", "/v1/call");
        let response =
            http().post(url).bearer_auth(token).timeout(PATIENCE).json(&json!({"calls": [call]})).send();
        assert!(!response.as_ref().is_err_and(|error| error.is_timeout()), "no answer to {call}");
        Some(response.ok()?.json::<Value>().ok()?["results"][0].take())
    }

    fn act(&self, errand: &Errand, project: usize, token: &str, mut random: Rng) -> Told {
        let mut told = Told { errand: errand.number, project, completed: Vec::new(), story: Vec::new() };
        let mut key = errand.has_key.then(|| format!("errand-{}", errand.number));
        let (mut edition, mut has_bug) = (0, true);
        for _ in 0..ATTEMPTS {
            edition += usize::from(random.bool());
            // A script with no key that has finished runs afresh by design, so only one with a key is mended.
            has_bug &= key.is_none() || random.bool();
            let forgets_key = has_bug && !errand.has_key && random.bool();
            let request = errand.request(edition, key.as_deref().filter(|_| !forgets_key), has_bug);
            let reply = self.post(project, token, &request);
            told.story.push(json!([token, request, reply]));
            let Some(reply) = reply else { continue };
            let said = texts(&reply);
            if reply["isError"] != true {
                told.completed.extend(&errand.writes);
                told.completed
                    .extend((errand.statements.is_empty() || edition > 1).then_some(100 * errand.number));
                break;
            }
            told.completed.extend(numbers(
                after(&said, "Writes that completed", "Writes that")
                    .unwrap_or_default()
                    .split("Reused")
                    .next()
                    .unwrap(),
            ));
            key = after(&said, "\"idempotency_key\": \"", "\"").map(str::to_owned).or(key);
        }
        told
    }

    /// Kills a proxy as its server gets a call, or a moment later, which is while the result is stored or the next step begins.
    fn kill_at_random_steps(&self, mut random: Rng, is_over: impl Fn() -> bool) {
        for _ in 0..KILLS {
            let project = random.usize(..2);
            let due = self.received(project).len() + random.usize(1..25);
            poll("the step comes", Duration::from_millis(2), || {
                is_over() || self.received(project).len() >= due
            });
            std::thread::sleep(Duration::from_millis(random.u64(..2) * random.u64(..40)));
            let mut proxies = self.proxies.lock().unwrap();
            let _ = proxies[project].0.0.kill();
            proxies[project] = self.world.serve_http_in(PROJECTS[project], &[]);
        }
    }

    /// Gives the writes that were shown to someone who said yes.
    fn answer_approvals(&self, mut random: Rng, is_over: impl Fn() -> bool) -> Vec<usize> {
        let mut approved = Vec::new();
        while !is_over() {
            std::thread::sleep(Duration::from_millis(300));
            let says_yes = random.usize(..4) > 0;
            let shown = self.world.approve(&if says_yes { "y\n" } else { "n\n" }.repeat(50));
            approved.extend(numbers(&shown).into_iter().filter(|_| says_yes));
        }
        approved
    }

    fn judge(&self, all: &[Told], approved: &[usize]) {
        for (project, errand) in all.iter().map(|told| (told.project, told.errand)) {
            let agents: Vec<_> =
                all.iter().filter(|told| (told.project, told.errand) == (project, errand)).collect();
            let story = json!(agents.iter().map(|told| &told.story).collect::<Vec<_>>());
            let received = self.received(project);
            for n in 100 * errand..100 * errand + 10 {
                let runs: Vec<_> =
                    received.iter().filter(|call| call["params"]["arguments"]["n"] == n).collect();
                let reports = agents.iter().filter(|told| told.completed.contains(&n)).count();
                assert!(runs.len() <= agents.len(), "write {n} ran twice: {story:#}");
                assert!(runs.len() >= reports, "write {n} was reported as done, and is missing: {story:#}");
                let needs_yes = runs.iter().any(|call| call["params"]["name"] == "careful");
                assert!(!needs_yes || approved.contains(&n), "write {n} ran without a yes: {story:#}");
            }
        }
        assert!(all.iter().any(|told| !told.completed.is_empty()), "too little ran to show anything");
    }
}

#[test]
fn no_write_runs_twice_and_none_that_was_reported_is_missing() {
    super::for_each_seed(|seed| {
        let (simulation, mut random) = (&Simulation::new(), Rng::with_seed(seed));
        let errands: Vec<_> = (0..ERRANDS).map(|number| Errand::new(number, &mut random)).collect();
        let working = &AtomicUsize::new(2 * ERRANDS);
        let is_over = || working.load(Ordering::SeqCst) == 0;
        std::thread::scope(|scope| {
            let mut agents = Vec::new();
            for errand in &errands {
                // Two agents get each errand. They differ in their project, their token or both.
                for place in random.choose_multiple(0..4, 2) {
                    let random = random.fork();
                    agents.push(scope.spawn(move || {
                        let act = std::panic::AssertUnwindSafe(|| {
                            simulation.act(errand, place / 2, TOKENS[place % 2], random)
                        });
                        let told = std::panic::catch_unwind(act);
                        working.fetch_sub(1, Ordering::SeqCst);
                        told.unwrap()
                    }));
                }
            }
            let killer = random.fork();
            scope.spawn(move || simulation.kill_at_random_steps(killer, is_over));
            let approved = simulation.answer_approvals(random.fork(), is_over);
            let told: Vec<_> = agents.into_iter().map(|agent| agent.join().unwrap()).collect();
            simulation.judge(&told, &approved);
        });
    });
}
