//! One test suite that runs on both SQLite and PostgreSQL. The PostgreSQL tests are ignored by default, and find
//! their server through the `PG*` variables that `pg_virtualenv cargo test --workspace -- --ignored postgres` sets.

use std::collections::BTreeMap;

use serde_json::json;
use toolsift_config::Rate;
use toolsift_protocol::tool::{Listing, ToolId};

use super::{audit::id_prefix, *};

/// A text with characters that a database might reject, or might mistake for SQL.
const ODD: &str = "nul\0 '; -- $1 ? \\x00 \u{ffff}0 天气";

/// A database that starts empty. Each call to `open` simulates another toolsift process that uses the database.
enum TestDb {
    Sqlite(tempfile::TempDir),
    Postgres(PostgresUrl),
}

impl TestDb {
    fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    fn postgres() -> Self {
        let variable = |name| std::env::var(name).expect("run this under pg_virtualenv");
        let [user, host, port] = ["PGUSER", "PGHOST", "PGPORT"].map(variable);
        let address = |name: &str| format!("postgres://{user}@{host}:{port}/{name}").parse().unwrap();
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let admin = Postgres::connect(&address("postgres")).map(Database::Postgres).unwrap();
        admin.execute(&format!("CREATE DATABASE {name} TEMPLATE template0"), &[]).unwrap();
        Self::Postgres(address(&name))
    }

    fn open(&self) -> Arc<Store> {
        match self {
            Self::Sqlite(folder) => Store::open_file(&folder.path().join("store.db")),
            Self::Postgres(address) => Store::open(Some(address)).unwrap(),
        }
    }

    /// Runs `work` on eight threads at once, each with its number and its own store handle, and returns the results.
    fn race<T: Send>(&self, work: impl Fn(usize, &Store) -> T + Sync) -> Vec<T> {
        let start = std::sync::Barrier::new(8);
        let run = &|n| {
            start.wait();
            work(n, &self.open())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|n| scope.spawn(move || run(n))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// Runs `attempt` on eight threads at once, asserts that exactly one returns true, and returns that thread's number.
    fn only_winner(&self, attempt: impl Fn(usize, &Store) -> Result<bool> + Sync) -> usize {
        let has_won = self.race(|n, store| attempt(n, store).unwrap());
        let winners: Vec<_> = (0..has_won.len()).filter(|&n| has_won[n]).collect();
        assert_eq!(winners.len(), 1);
        winners[0]
    }
}

/// Defines a SQLite test and a PostgreSQL test for each of the named functions.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&super::TestDb::sqlite()) })*
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(&super::TestDb::postgres()) })*
        }
    };
}

on_both!(
    all_that_is_stored_comes_back,
    processes_that_start_together_migrate_once,
    a_store_that_a_newer_version_has_migrated_still_works,
    migrating_the_first_schema_loses_nothing,
    one_claimant_wins_a_key,
    one_answer_to_an_approval_request_wins,
    a_call_is_forwarded_or_withdrawn_but_not_both,
    a_cancelled_job_forwards_nothing,
    a_lapsed_lease_frees_a_key_only_if_nothing_was_sent,
    only_one_of_several_scripts_makes_the_same_write,
    a_grant_ends_when_it_expires_or_its_tool_changes,
    the_audit_log_is_filtered_and_tallied,
    health_covers_every_process,
    a_full_registry_refresh_deletes_unseen_servers,
    one_job_at_a_time_holds_a_script,
    a_rate_holds_across_processes,
    writers_of_the_same_rows_do_not_deadlock,
    each_update_reaches_other_processes_once,
    a_failed_transaction_leaves_nothing,
    a_call_is_paired_with_the_last_search_before_it,
    a_call_is_paired_with_the_search_that_it_answers_best,
    a_repeated_request_is_learned_across_processes,
    marks_come_back_newest_first_and_are_announced,
    expired_rows_are_deleted,
    a_copy_is_complete_and_can_be_repeated,
);

fn id(tool: &str) -> ToolId {
    ToolId { server: ODD.into(), tool: tool.into() }
}

fn listing(description: &str) -> Listing {
    serde_json::from_value(json!({"description": description, "tools": [{"name": ODD, "inputSchema": {}}]}))
        .unwrap()
}

fn entry(at: i64, tool: &str) -> AuditEntry {
    let [who, name, server, arguments] = [ODD; 4].map(String::from);
    let id = format!("{}ab", id_prefix(at));
    AuditEntry { id, at, who, name, server, tool: tool.into(), arguments, ..AuditEntry::default() }
}

/// Returns a call that has the idempotency key `k`, and that the job numbered `holder` holds.
fn keyed(holder: usize) -> Run {
    let run = Run::new(RunKind::Call, new_id(), ODD.into(), holder.to_string());
    Run { key: Some("k".into()), identity: "i".into(), request: "f".into(), ..run }
}

/// Stores a call that waits for approval, and returns the call.
fn waiting(store: &Store, holder: &str) -> Run {
    let run = Run { summary: ODD.into(), ..Run::new(RunKind::Call, new_id(), "ann".into(), holder.into()) };
    store.add_runs(std::slice::from_ref(&run)).unwrap();
    assert!(store.advance(&run, &RunEvent::Ask { card: ODD.into(), arguments: "{}".into() }).unwrap());
    run
}

fn script(key: &str, holder: usize) -> Run {
    let run = Run::new(RunKind::Script, format!("script {key}"), "ann".into(), holder.to_string());
    Run { key: Some(key.into()), state: RunState::Running, ..run }
}

/// Returns a write call that is a step of `script`.
fn write_of(script: &Run) -> Run {
    let run = Run::new(RunKind::Call, new_id(), "ann".into(), script.holder.clone());
    Run { parent: script.id.clone(), key: Some("s".into()), request: "w".into(), details: ODD.into(), ..run }
}

fn end(state: RunState) -> RunEvent {
    RunEvent::End(state, ODD.into())
}

fn grant(id: &str, expires: i64) -> Grant {
    let [id, name, identity, definition] = [id, ODD, "i", "d"].map(String::from);
    Grant { id, name, identity, definition, expires, ..Grant::default() }
}

fn hourly(requests: u32) -> Rate {
    Rate { requests: requests.try_into().unwrap(), period: Duration::from_secs(3600) }
}

fn shown(expires: i64) -> ShownTool {
    ShownTool { who: "ann".into(), id: id("t"), expires }
}

fn hit(query: &str, shortfall: i64, score: i64) -> ShownHit {
    ShownHit { query: query.into(), strength: HitStrength { shortfall, score } }
}

fn mark(tool: &str) -> Mark {
    Mark { id: id(tool), request: request_key(ODD), query: ODD.into() }
}

/// Writes rows into every table that `copy-store` copies. `assert_filled` checks those rows.
fn fill(store: &Store) {
    let entries: Vec<_> = (0..1_200).map(|at| entry(at, "t")).collect();
    store.record(entries.iter()).unwrap();
    store.count_calls(entries.iter().map(|entry| (entry, entry.at < 5))).unwrap();
    store.mark_tried("silent").unwrap();
    store.save_catalog("k", &listing(ODD), &Secrets::default()).unwrap();
    store.accept_new("s", &Secrets::default(), &listing("").tools).unwrap();
    store.save_vectors("m", &[(ODD, [0.5, -0.0].into())], TextKind::Document).unwrap();
    store.learn(&id("t"), ODD).unwrap();
    store.save_result("r", "ann", &["one", ODD], &[]).unwrap();
    store.spend("ann", hourly(1), 1).unwrap();
    store.save_shown(&BTreeMap::from([(shown(i64::MAX), hit(ODD, 0, 0))])).unwrap();
    fill_what_the_first_schema_lacks(store);
}

fn fill_what_the_first_schema_lacks(store: &Store) {
    store.grant(&grant("g", NEVER_EXPIRES), "").unwrap();
    store.database.execute("DELETE FROM audit WHERE outcome = 'granted'", &[]).unwrap();
    store.save_phrasings("k", &vec![vec![ODD.into()]]).unwrap();
    store.save_mark(&mark("t")).unwrap();
    store.learn_if_repeated(&id("once"), ODD).unwrap();
    store.observe(&id("t"), ODD).unwrap();
    store.save_shape("ann", &id("t"), ODD).unwrap();
    let pairs = [("t", 8), (ODD, 4), ("seldom", 3)].map(|(other, times)| ((id("t"), id(other)), times));
    store.count_pairs(&pairs.into()).unwrap();
    waiting(store, "");
    let call = keyed(0);
    assert!(store.claim(&call, None).unwrap() && store.advance(&call, &end(RunState::Done)).unwrap());
    let script = script(ODD, 0);
    store.claim(&script, None).unwrap();
    store.save_steps(&script, &[], &[write_of(&script)], &[]).unwrap();
}

fn one_job_at_a_time_holds_a_script(db: &TestDb) {
    let store = db.open();
    let first = script("k", db.only_winner(|n, store| store.claim(&script("k", n), None)));
    store.save_steps(&first, &[], &[write_of(&first)], &[]).unwrap();
    store.advance(&first, &end(RunState::Failed)).unwrap();
    let earlier = store.run_with_key(&first).unwrap();
    db.only_winner(|n, store| store.claim(&script("k", 10 + n), earlier.as_ref()));
    assert!(store.save_steps(&first, &[], &[], &[]).is_err());
    assert!(!store.advance(&first, &end(RunState::Done)).unwrap());
    assert_eq!(store.steps(&first.id).unwrap().len(), 1);
}

fn only_one_of_several_scripts_makes_the_same_write(db: &TestDb) {
    let numbered = |n: usize| script(&n.to_string(), n);
    let try_write = |n, store: &Store| {
        let writes = [write_of(&numbered(n))];
        store.claim(&numbered(n), None)?;
        Ok(store.save_steps(&numbered(n), &[], &writes, &writes)?.is_none())
    };
    let store = db.open();
    store.advance(&numbered(db.only_winner(try_write)), &end(RunState::Done)).unwrap();
    assert!(try_write(8, &store).unwrap());
}

fn assert_filled(store: &Store) {
    let newest = store.audit(0, "g").unwrap();
    assert_eq!((newest.len(), newest[0].at, &*newest[0].arguments), (500, 1_199, ODD));
    assert_eq!(store.audit(100, &id_prefix(110)).unwrap().len(), 10);
    assert_eq!(json!(store.usage().unwrap()[&id("t")]), json!({"calls": 1_200, "failures": 5}));
    assert_eq!(store.catalog("silent", &Secrets::default()).unwrap().unwrap().listing, None);
    assert_eq!(store.catalog("k", &Secrets::default()).unwrap().unwrap().listing, Some(listing(ODD)));
    assert_eq!(store.accepted("s").unwrap()[ODD].len(), 1);
    assert_eq!(store.vectors("m", &["other", ODD]).unwrap(), [None, Some([0.5, -0.0].into())]);
    assert_eq!(store.learned_queries().unwrap(), LearnedQueries::from([(id("t"), vec![ODD.into()])]));
    assert_eq!(store.used_with().unwrap(), UsedWith::from([(id("t"), vec![id(ODD)])]));
    assert_eq!(store.observed().unwrap(), [(ODD.to_owned(), id("t"))]);
    assert_eq!(store.phrasings().unwrap()["k"], [[ODD]]);
    let call = store.runs_in(RunKind::Call, RunState::Waiting).unwrap().remove(0);
    let arguments = store.waiting_arguments(&call.id).unwrap().unwrap();
    assert_eq!([call.summary, call.result, arguments], [ODD, ODD, "{}"]);
    assert_eq!(store.grants().unwrap()[0].name, ODD);
    assert_eq!(store.run_with_key(&keyed(1)).unwrap().unwrap().result, ODD);
    assert_eq!(store.result_page("r", "ann", 2).unwrap(), Some((ODD.into(), 2)));
    assert_eq!(store.result_text("r", "ann").unwrap(), Some(format!("one{ODD}")));
    assert_eq!(store.shape("ann", &id("t")).unwrap().unwrap(), ODD);
    assert_eq!(store.steps(&script(ODD, 0).id).unwrap()[0].details, ODD);
    assert!(store.spend("ann", hourly(1), 1).unwrap().is_some());
    assert_eq!(store.take_shown(&shown(i64::MAX)).unwrap().unwrap().query, ODD);
    assert_eq!(store.marks().unwrap(), [mark("t")]);
}

fn count(store: &Store, table: &str) -> i64 {
    store.database.int(&format!("SELECT count(*) FROM {table}"), &[]).unwrap().unwrap()
}

fn all_that_is_stored_comes_back(db: &TestDb) {
    fill(&db.open());
    assert_filled(&db.open());
}

fn processes_that_start_together_migrate_once(db: &TestDb) {
    let counts = db.race(|_, store| (count(store, "schema_versions") as usize, count(store, "clock")));
    assert_eq!(counts, [(schema::VERSION, 1); 8]);
}

fn migrating_the_first_schema_loses_nothing(db: &TestDb) {
    let first = db.open();
    fill(&first);
    for undo in [
        "DROP TABLE observed",
        "DROP INDEX own_tool_vectors",
        "DROP TABLE phrasings",
        "DROP TABLE runs",
        "DROP TABLE marks",
        "DROP TABLE unconfirmed_lessons",
        "ALTER TABLE shown DROP COLUMN shortfall",
        "ALTER TABLE shown DROP COLUMN score",
        "DROP TABLE written_entries",
        "ALTER TABLE catalogs DROP COLUMN replaced",
        "CREATE TABLE approvals (fingerprint TEXT, state TEXT, who TEXT, name TEXT, arguments TEXT, expires BIGINT)",
        "CREATE TABLE idempotency (token TEXT, key TEXT, fingerprint TEXT, attempt TEXT, state TEXT, alive_at BIGINT, expires BIGINT, result TEXT)",
        "INSERT INTO idempotency VALUES ('ann', 'k', 'f', 'a', 'running', 1, 9000000000000, '')",
        "DROP TABLE shapes",
        "DROP TABLE pairs",
        "DROP TABLE grants",
        "DROP TABLE running",
        "DROP TABLE registries",
        "DROP TABLE registry_entries",
        "ALTER TABLE catalogs DROP COLUMN error",
        "ALTER TABLE catalogs DROP COLUMN failed_at",
        "ALTER TABLE audit DROP COLUMN script",
        "DROP INDEX vectors_by_use",
        "ALTER TABLE vectors DROP COLUMN used_at",
        "ALTER TABLE vectors DROP COLUMN is_query",
        "DELETE FROM schema_versions WHERE version > 1",
    ] {
        first.database.execute(undo, &[]).unwrap();
    }
    let migrated = db.open();
    // The first schema did not record which server a call with an idempotency key went to.
    let old = migrated.run_with_key(&Run { owner: "ann".into(), ..keyed(1) }).unwrap().unwrap();
    assert_eq!((old.state, &*old.identity), (RunState::Unknown, "unrecorded"));
    fill_what_the_first_schema_lacks(&migrated);
    assert_filled(&migrated);
}

fn a_store_that_a_newer_version_has_migrated_still_works(db: &TestDb) {
    let older = db.open();
    let newer = db.open();
    let execute = |sql: &str| newer.database.execute(sql, &[]).unwrap();
    fill(&older);
    for table in schema::DATA_TABLES {
        execute(&format!("ALTER TABLE {table} ADD COLUMN later BIGINT NOT NULL DEFAULT 0"));
        execute(&format!("DELETE FROM {table}"));
    }
    execute("INSERT INTO schema_versions VALUES (999)");
    fill(&older);
    assert_filled(&db.open());
}

fn one_claimant_wins_a_key(db: &TestDb) {
    let claims: Vec<_> = (0..8).map(keyed).collect();
    let first = db.only_winner(|n, store| store.claim(&claims[n], None));
    assert!(db.open().advance(&claims[first], &RunEvent::Withdraw).unwrap());
    db.only_winner(|n, store| store.claim(&keyed(10 + n), None));
}

fn one_answer_to_an_approval_request_wins(db: &TestDb) {
    let store = db.open();
    let run = waiting(&store, "job");
    let answers = [RunEvent::Approve, RunEvent::Decline];
    let winner = db.only_winner(|n, store| store.advance(&run, &answers[n % 2](n.to_string())));
    assert_eq!(store.run_with_id(&run.id).unwrap().unwrap().result, winner.to_string());
}

fn a_call_is_forwarded_or_withdrawn_but_not_both(db: &TestDb) {
    let store = db.open();
    for _ in 0..5 {
        let run = waiting(&store, "job");
        assert!(!store.advance(&run, &RunEvent::Forward).unwrap());
        assert!(store.advance(&run, &RunEvent::Approve(String::new())).unwrap());
        assert!(store.advance(&run, &RunEvent::Proceed).unwrap());
        db.only_winner(|n, store| {
            store.advance(&run, if n == 0 { &RunEvent::Forward } else { &RunEvent::Withdraw })
        });
    }
}

fn a_cancelled_job_forwards_nothing(db: &TestDb) {
    let store = db.open();
    let job =
        Run { state: RunState::Running, ..Run::new(RunKind::Job, "1".into(), "ann".into(), "1".into()) };
    let call = keyed(1);
    let script = script("k", 1);
    store.add_runs(&[job.clone(), call.clone(), script.clone()]).unwrap();
    let asking = waiting(&store, "1");
    assert!(store.advance(&job, &end(RunState::Cancelled)).unwrap());
    assert!(!store.advance(&call, &RunEvent::Forward).unwrap());
    assert!(!store.advance(&asking, &RunEvent::Approve(String::new())).unwrap());
    assert!(store.save_steps(&script, &[], &[write_of(&script)], &[]).is_err());
}

fn a_lapsed_lease_frees_a_key_only_if_nothing_was_sent(db: &TestDb) {
    let store = db.open();
    let state_after_lapse = || {
        store.database.execute("UPDATE runs SET updated_at = updated_at - 60000", &[]).unwrap();
        store.run_with_key(&keyed(0)).unwrap().map(|run| run.state)
    };
    let [first, second] = [1, 2].map(keyed);
    assert!(store.claim(&first, None).unwrap());
    assert_eq!(state_after_lapse(), None);
    assert!(!store.advance(&first, &RunEvent::Forward).unwrap());
    assert!(store.claim(&second, None).unwrap() && store.advance(&second, &RunEvent::Forward).unwrap());
    assert_eq!(state_after_lapse(), Some(RunState::Unknown));
    store.renew_leases(&[second.into()]).unwrap();
    assert_eq!(store.run_with_key(&first).unwrap().unwrap().state, RunState::Running);
}

fn a_grant_ends_when_it_expires_or_its_tool_changes(db: &TestDb) {
    let store = db.open();
    let grants = [grant("over", now() - 1), grant("live", now() + 600_000), grant("changed", NEVER_EXPIRES)];
    grants.iter().try_for_each(|grant| store.grant(grant, "")).unwrap();
    let [over, live, changed] = &grants;
    let applies = |grant: &Grant| store.grant_covering(grant).unwrap().is_some();
    let other = Grant { definition: "other".into(), ..changed.clone() };
    assert_eq!([over, live, changed, &other, changed].map(applies), [false, true, true, false, true]);
    store.revoke_changed(&["i"], |grant| grant.id == "changed").unwrap();
    assert_eq!([live, changed].map(applies), [true, false]);
    db.only_winner(|_, store| store.revoke(live, ""));
    let ended = AuditFilter { outcomes: vec![AuditOutcome::Revoked], ..AuditFilter::default() };
    assert_eq!(store.filtered_audit(&ended, "g", 10).unwrap().len(), 2);
}

fn the_audit_log_is_filtered_and_tallied(db: &TestDb) {
    let store = db.open();
    let rows = [(5, "a_B", ""), (10, "A_b", ""), (11, "a_b", "s"), (20, "a_b", ""), (21, "axb", "")];
    let entries = rows.map(|(at, name, script)| AuditEntry {
        name: name.into(),
        script: script.into(),
        ..entry(at, "t")
    });
    store.record(entries.iter()).unwrap();
    let filter = AuditFilter { since: 10, name: "a_B".into(), who: ODD.into(), ..AuditFilter::default() };
    let times = |before: &str| {
        Vec::from_iter(store.filtered_audit(&filter, before, 2).unwrap().iter().map(|entry| entry.at))
    };
    assert_eq!([times("g"), times(&entries[2].id)], [vec![20, 11], vec![10]]);
    let tallies = store.tally_audit(&filter, 10).unwrap();
    let mut counts = Vec::from_iter(tallies.iter().map(|tally| (tally.period, tally.entries, tally.direct)));
    counts.sort_unstable();
    assert_eq!(counts, [(0, 2, 1), (1, 1, 1)]);
    assert_eq!(store.audit_stamp().unwrap().len(), 5);
}

fn a_full_registry_refresh_deletes_unseen_servers(db: &TestDb) {
    let store = db.open();
    let row = |name: &str| (name.to_owned(), Some(name.to_owned()));
    let page = [row("a"), row("b"), row("b"), ("a".into(), None)];
    store.save_registry_page("r", &page, &RegistryState::default()).unwrap();
    assert_eq!(store.registry_entries("r").unwrap(), ["b"]);
    store.database.execute("UPDATE registry_entries SET seen_at = 1", &[]).unwrap();
    let completed = RegistryState { whole_at: Some(2), ..RegistryState::default() };
    store.save_registry_page("r", &[row(ODD)], &completed).unwrap();
    assert_eq!(store.registry_entries("r").unwrap(), [ODD]);
    assert_eq!(store.registry_state("r").unwrap().whole_at, Some(2));
}

fn health_covers_every_process(db: &TestDb) {
    let one = db.open();
    let other = db.open();
    one.save_running(&["k".into()]).unwrap();
    other.save_running(&["k".into()]).unwrap();
    one.save_failure("k", ODD, 1).unwrap();
    one.save_failure("never", ODD, 1).unwrap();
    let running_and_failing = |key: &str| {
        let health = other.health().unwrap().remove(key).unwrap();
        assert_eq!(health.last_error, Some((ODD.into(), 1)));
        (health.running, health.is_failing)
    };
    assert_eq!(running_and_failing("k"), (2, true));
    one.save_catalog("k", &listing(""), &Secrets::default()).unwrap();
    one.save_running(&[]).unwrap();
    assert_eq!(["k", "never"].map(running_and_failing), [(1, false), (0, true)]);
}

fn a_rate_holds_across_processes(db: &TestDb) {
    let is_allowed = |store: &Store| store.spend("ann", hourly(25), 1).unwrap().is_none();
    let allowed = db.race(|_, store| (0..10).filter(|_| is_allowed(store)).count());
    assert_eq!(allowed.iter().sum::<usize>(), 25);
}

fn writers_of_the_same_rows_do_not_deadlock(db: &TestDb) {
    db.race(|n, store| {
        let mut entries: Vec<_> = (0..200).map(|tool| entry(0, &tool.to_string())).collect();
        fastrand::Rng::with_seed(n as u64).shuffle(&mut entries);
        store.count_calls(entries.iter().map(|entry| (entry, false))).unwrap();
        let vectors: Vec<_> = entries.iter().map(|entry| (&*entry.tool, [1.0].into())).collect();
        store.save_vectors("m", &vectors, TextKind::Document).unwrap();
        (0..10).try_for_each(|query| store.learn(&id("t"), &format!("{n} {query}"))).unwrap();
    });
    let store = db.open();
    assert!(store.usage().unwrap().values().all(|usage| usage.calls == 8));
    assert_eq!(["usage", "vectors", "lessons"].map(|table| count(&store, table)), [200, 200, 16]);
}

fn each_update_reaches_other_processes_once(db: &TestDb) {
    let writer = db.open();
    let reader = db.open();
    let save = |description| writer.save_catalog("k", &listing(description), &Secrets::default()).unwrap();
    save("first");
    save("second");
    let (updates, version) = reader.updates_since(0).unwrap();
    assert_eq!((updates, writer.updates_since(0).unwrap().0), (vec![Update::Catalog("k".into())], vec![]));
    save("second");
    writer.learn(&id("t"), "query").unwrap();
    let expected = (vec![Update::LearnedQueries(id("t"))], reader.version().unwrap());
    assert_eq!(reader.updates_since(version).unwrap(), expected);
}

fn a_failed_transaction_leaves_nothing(db: &TestDb) {
    let store = db.open();
    let insert = |database: &Database| database.execute("INSERT INTO rates VALUES ('same', 1)", &[]);
    assert!(store.database.transaction(|database| insert(database).and_then(|_| insert(database))).is_err());
    assert_eq!((count(&store, "rates"), store.since_outage()), (0, Duration::MAX));
}

fn a_call_is_paired_with_the_last_search_before_it(db: &TestDb) {
    let store = db.open();
    let time = now() + 600_000;
    let searches = [(1, "expired"), (time - 2, "earlier"), (time - 1, "last"), (time + 1, "after")];
    store.save_shown(&searches.map(|(expires, query)| (shown(expires), hit(query, 0, 0))).into()).unwrap();
    let queries = [1, time, time].map(|expires| store.take_shown(&shown(expires)).unwrap());
    assert_eq!(queries, [None, Some(hit("last", 0, 0)), None]);
}

fn a_call_is_paired_with_the_search_that_it_answers_best(db: &TestDb) {
    let store = db.open();
    let time = now() + 600_000;
    let searches = [
        (shown(1), hit("expired", 0, 999)),
        (shown(time - 3), hit("best", 0, 800)),
        (shown(time - 2), hit("first among weak hits", 0, 500)),
        (shown(time - 1), hit("behind another tool", 100, 900)),
    ];
    store.save_shown(&searches.into()).unwrap();
    let taken = [time, time].map(|expires| store.take_shown(&shown(expires)).unwrap());
    assert_eq!(taken, [Some(hit("best", 0, 800)), None]);
}

fn a_repeated_request_is_learned_across_processes(db: &TestDb) {
    for (tool, query) in [("t", "Show it"), ("other", "show it"), ("t", "hide it"), ("t", "show  it")] {
        db.open().learn_if_repeated(&id(tool), query).unwrap();
    }
    assert_eq!(
        db.open().learned_queries().unwrap(),
        LearnedQueries::from([(id("t"), vec!["show  it".into()])])
    );
}

fn marks_come_back_newest_first_and_are_announced(db: &TestDb) {
    let writer = db.open();
    let reader = db.open();
    for tool in ["b", "a", "c", "b"] {
        writer.save_mark(&mark(tool)).unwrap();
    }
    assert_eq!(reader.marks().unwrap(), ["b", "c", "a"].map(mark));
    let (updates, version) = reader.updates_since(0).unwrap();
    assert_eq!(updates, [Update::Marks]);
    writer.forget_mark(&id("c"), &request_key(ODD)).unwrap();
    assert_eq!(reader.marks().unwrap(), ["b", "a"].map(mark));
    assert_eq!(reader.updates_since(version).unwrap().0, [Update::Marks]);
}

fn expired_rows_are_deleted(db: &TestDb) {
    let store = db.open();
    store.record((0..2_500).map(|at| entry(at, "t")).collect::<Vec<_>>().iter()).unwrap();
    // Both scripts get an expired step. A step must survive the sweep if its script has not expired.
    for (key, life) in [("expired", -1), ("kept", 600_000)] {
        let script = Run { ttl_ms: life, ..script(key, 0) };
        store.add_runs(&[Run { ttl_ms: -1, ..write_of(&script) }, script]).unwrap();
    }
    assert!(store.run_with_key(&script("expired", 0)).unwrap().is_none());
    store.sweep().and_then(|_| store.forget_audit_before(2_400)).unwrap();
    assert_eq!((count(&store, "runs"), count(&store, "audit")), (2, 100));
    assert_eq!(store.steps("script kept").unwrap().len(), 1);
}

fn a_copy_is_complete_and_can_be_repeated(db: &TestDb) {
    let source_db = TestDb::sqlite();
    let source = source_db.open();
    let target = db.open();
    fill(&source);
    assert_eq!(count(&source, "sqlite_schema WHERE type = 'table'") as usize, schema::DATA_TABLES.len() + 7);
    for is_repeat in [false, true] {
        for table in target.copy_from(source.location.as_ref()).unwrap() {
            let rows = count(&source, &table.table) as u64;
            let expected = if is_repeat { (0, rows) } else { (rows, 0) };
            assert!(rows > 0 && (table.copied, table.present) == expected, "{table:?}");
        }
    }
    assert_filled(&target);
}

#[test]
fn sqlite_records_without_waiting_unless_another_process_is_writing() {
    let db = TestDb::sqlite();
    let store = db.open();
    let other = db.open();
    let entry = AuditEntry::now();
    let while_writing = other.database.transaction(|_| Ok(store.try_record(&AuditEntry::now())));
    assert!(!while_writing.unwrap() && store.try_record(&entry));
    let stored = other.audit(0, "g").unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|stored| &stored.id)), [&entry.id]);
}
