//! Simulates agents in two projects, with two access tokens, that keep resending scripts and keyed calls,
//! edited or not. Meanwhile a user answers approval requests and the proxies are killed. The upstreams' logs
//! must show that no write ran twice, that every write reported as completed did run, and that no write
//! skipped its approval.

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
const ASSIGNMENTS: usize = 8;
const ATTEMPTS: usize = 8;
const KILLS: usize = 4;

/// A set of writes that an agent must make. Each write has a unique argument `n`, from `100 * number` upward.
struct Assignment {
    number: usize,
    /// The statements of the assignment's script. If there are none, the assignment is a single keyed call.
    statements: Vec<String>,
    /// The argument `n` of each write in `statements`.
    writes: Vec<usize>,
    has_key: bool,
}

/// What toolsift told one agent about one assignment.
struct AgentLog {
    assignment: usize,
    project: usize,
    /// The argument `n` of each write that a reply reported as completed.
    completed: Vec<usize>,
    /// Every request and reply, for the message of a failed assertion.
    transcript: Vec<Value>,
}

struct Simulation {
    world: World,
    /// The process and URL of each project's proxy.
    proxies: Mutex<Vec<(Process, String)>>,
}

impl Assignment {
    fn new(number: usize, random: &mut Rng) -> Self {
        let has_key = random.bool();
        let mut assignment = Self { number, statements: Vec::new(), writes: Vec::new(), has_key };
        for _ in 0..random.usize(..5) {
            let mut write = || {
                let n = 100 * number + 1 + assignment.writes.len();
                let tool = if random.usize(..5) == 0 { "careful" } else { "write" };
                // Only keyed scripts send the time, because without a key a write with another time counts as
                // new.
                let time = if has_key && random.bool() { "at: Date.now(), " } else { "" };
                let effect = if random.usize(..30) == 0 {
                    "exit: 'crash'".into()
                } else {
                    format!("sleep: {}", random.u64(..40))
                };
                assignment.writes.push(n);
                format!("call('a__{tool}', {{n: {n}, {time}do: {{{effect}}}}})")
            };
            let statement = match (write(), number + assignment.statements.len()) {
                (one, turn) if turn % 3 == 0 => format!("await {one};"),
                (one, turn) if turn % 3 == 1 => format!("await Promise.all([{one}, {}]);", write()),
                (one, _) => format!(
                    "for (let i = 0; ; i++) try {{ await {one}; break }} catch (e) {{ if (i == 2) throw e }}"
                ),
            };
            assignment.statements.push(statement);
        }
        assignment
    }

    /// Returns the tool call for one version of the assignment, whose script ends with the statement `end`.
    /// Each version has different reads, and versions from 2 on start with an extra write.
    fn request(&self, version: usize, key: Option<&str>, end: &str) -> Value {
        let first = 100 * self.number;
        if self.statements.is_empty() {
            let name = if self.has_key { "a__careful" } else { "a__write" };
            return json!({"name": name, "arguments": {"n": first, "do": {"sleep": 30}}, "idempotency_key": first.to_string()});
        }
        let read = format!("await call('a__read', {{version: {version}}});");
        let new_write =
            if version > 1 { format!("await call('a__write', {{n: {first}}});") } else { String::new() };
        let mut code = format!("{new_write} {read} {} {end}", self.statements.join(&read));
        if version % 2 == 1 {
            code = code.replace(&format!("n: {},", first + 1), &format!("n: '{}',", first + 1));
        }
        json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": key}})
    }
}

/// Returns the text between the last `marker` and the following `end`.
fn after<'a>(text: &'a str, marker: &str, end: &str) -> Option<&'a str> {
    text.rsplit_once(marker)?.1.split(end).next()
}

/// Returns the argument `n` of each write that `text` quotes.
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
        // The log's path is relative, so each project's server writes its log in that project's folder.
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

    /// Sends `call` to a project's sidecar and returns the result, or `None` if the proxy was killed first.
    fn post(&self, project: usize, token: &str, call: &Value) -> Option<Value> {
        let url = self.proxies.lock().unwrap()[project].1.replace("/mcp", "/v1/call");
        let response =
            http().post(url).bearer_auth(token).timeout(TIMEOUT).json(&json!({"calls": [call]})).send();
        assert!(!response.as_ref().is_err_and(|error| error.is_timeout()), "no answer to {call}");
        Some(response.ok()?.json::<Value>().ok()?["results"][0].take())
    }

    /// Plays one agent, which resends its assignment until the assignment succeeds or the attempts run out.
    fn act(&self, assignment: &Assignment, project: usize, token: &str, mut random: Rng) -> AgentLog {
        let mut log = AgentLog {
            assignment: assignment.number,
            project,
            completed: Vec::new(),
            transcript: Vec::new(),
        };
        let mut key = assignment.has_key.then(|| format!("errand-{}", assignment.number));
        let mut version = 0;
        let mut has_bug = true;
        for _ in 0..ATTEMPTS {
            version += usize::from(random.bool());
            // A finished script without a key runs again in full by design, so the bug is fixed only once
            // there is a key.
            has_bug &= key.is_none() || random.bool();
            let forgets_key = has_bug && !assignment.has_key && random.bool();
            let end = if has_bug { "throw 'a bug'" } else { "return 'done'" };
            let request = assignment.request(version, key.as_deref().filter(|_| !forgets_key), end);
            let reply = self.post(project, token, &request);
            log.transcript.push(json!([token, request, reply]));
            let Some(reply) = reply else { continue };
            let reply_text = texts(&reply);
            if reply["isError"] != true {
                log.completed.extend(&assignment.writes);
                if assignment.statements.is_empty() || version > 1 {
                    log.completed.push(100 * assignment.number);
                }
                break;
            }
            let completed = after(&reply_text, "Writes that completed", "Writes that").unwrap_or_default();
            log.completed.extend(numbers(completed.split("Reused").next().unwrap()));
            key = after(&reply_text, "\"idempotency_key\": \"", "\"").map(str::to_owned).or(key);
        }
        log
    }

    /// Kills and restarts proxies. Each kill comes just as a server gets a call, or up to 40 ms later, while
    /// the proxy stores the result or begins the next step.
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

    /// Plays the user, who approves most requests. Returns the argument `n` of each approved write.
    fn answer_approvals(&self, mut random: Rng, is_over: impl Fn() -> bool) -> Vec<usize> {
        let mut approved = Vec::new();
        while !is_over() {
            std::thread::sleep(Duration::from_millis(300));
            let approves = random.usize(..4) > 0;
            let shown = self.world.approve(&if approves { "y\n" } else { "n\n" }.repeat(50));
            if approves {
                approved.extend(numbers(&shown));
            }
        }
        approved
    }

    fn check(&self, all: &[AgentLog], approved: &[usize]) {
        for (project, assignment) in all.iter().map(|log| (log.project, log.assignment)) {
            let agents: Vec<_> =
                all.iter().filter(|log| (log.project, log.assignment) == (project, assignment)).collect();
            let transcript = json!(agents.iter().map(|log| &log.transcript).collect::<Vec<_>>());
            let received = self.received(project);
            for n in 100 * assignment..100 * assignment + 10 {
                let runs: Vec<_> =
                    received.iter().filter(|call| call["params"]["arguments"]["n"] == n).collect();
                let reports = agents.iter().filter(|log| log.completed.contains(&n)).count();
                assert!(runs.len() <= agents.len(), "write {n} ran twice: {transcript:#}");
                assert!(
                    runs.len() >= reports,
                    "write {n} was reported as done, and is missing: {transcript:#}"
                );
                let needs_approval = runs.iter().any(|call| call["params"]["name"] == "careful");
                assert!(
                    !needs_approval || approved.contains(&n),
                    "write {n} ran without approval: {transcript:#}"
                );
            }
        }
        assert!(all.iter().any(|log| !log.completed.is_empty()), "too little ran to show anything");
    }
}

#[test]
fn no_write_runs_twice_and_none_that_was_reported_is_missing() {
    super::for_each_seed(|seed| {
        let simulation = &Simulation::new();
        let mut random = Rng::with_seed(seed);
        let assignments: Vec<_> =
            (0..ASSIGNMENTS).map(|number| Assignment::new(number, &mut random)).collect();
        let working = &AtomicUsize::new(2 * ASSIGNMENTS);
        let is_over = || working.load(Ordering::SeqCst) == 0;
        std::thread::scope(|scope| {
            let mut agents = Vec::new();
            for assignment in &assignments {
                // Two agents get each assignment. The two differ in their project, their token or both.
                for place in random.choose_multiple(0..4, 2) {
                    let random = random.fork();
                    agents.push(scope.spawn(move || {
                        let act = std::panic::AssertUnwindSafe(|| {
                            simulation.act(assignment, place / 2, TOKENS[place % 2], random)
                        });
                        let log = std::panic::catch_unwind(act);
                        working.fetch_sub(1, Ordering::SeqCst);
                        log.unwrap()
                    }));
                }
            }
            let killer = random.fork();
            scope.spawn(move || simulation.kill_at_random_steps(killer, is_over));
            let approved = simulation.answer_approvals(random.fork(), is_over);
            let log: Vec<_> = agents.into_iter().map(|agent| agent.join().unwrap()).collect();
            simulation.check(&log, &approved);
        });
    });
}
