//! One suite, run on both databases. PostgreSQL is found by the `PG*` variables, as
//! `pg_virtualenv cargo test -- --ignored` sets them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use toolsift_config::{Address, Rate};
use toolsift_protocol::tool::{Listing, ToolId};
use toolsift_secrets::Secrets;

use super::{
    database::{Database, Postgres},
    *,
};

/// Text that a database might refuse, or take for SQL.
const ODD: &str = "nul\0 '; -- $1 ? \\x00 \u{ffff}0 天气";

/// An empty database. Each `open` is as another process's.
enum Place {
    File(tempfile::TempDir),
    Server(Box<Address>),
}

impl Place {
    fn sqlite() -> Self {
        Self::File(tempfile::tempdir().unwrap())
    }

    fn postgres() -> Self {
        let [user, host, port] = ["PGUSER", "PGHOST", "PGPORT"]
            .map(|name| std::env::var(name).expect("run this under pg_virtualenv"));
        let address = |database: &str| {
            format!("postgres://{user}@{host}:{port}/{database}").parse::<Address>().unwrap()
        };
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let admin = Database::Postgres(Postgres::connect(&address("postgres")).unwrap());
        admin.execute(&format!("CREATE DATABASE {name} TEMPLATE template0"), &[]).unwrap();
        Self::Server(address(&name).into())
    }

    fn open(&self) -> Arc<Store> {
        match self {
            Self::File(folder) => Store::open_file(&folder.path().join("store.db")),
            Self::Server(address) => Store::open(Some(address)).unwrap(),
        }
    }

    /// What eight processes get from doing `work` at once.
    fn race<T: Send>(&self, work: impl Fn(usize, &Store) -> T + Sync) -> Vec<T> {
        let (work, start) = (&work, &std::sync::Barrier::new(8));
        std::thread::scope(|scope| {
            let run = |n| {
                scope.spawn(move || {
                    start.wait();
                    work(n, &self.open())
                })
            };
            (0..8).map(run).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&super::Place::sqlite()) })*
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(&super::Place::postgres()) })*
        }
    };
}

on_both!(
    all_that_is_stored_comes_back,
    processes_that_start_together_migrate_once,
    a_store_that_a_newer_version_has_migrated_still_works,
    a_store_of_the_first_schema_opens_whole,
    one_claimant_wins_a_key,
    one_transition_wins,
    a_cancelled_job_forwards_nothing,
    a_lapsed_lease_frees_a_key_only_if_nothing_was_sent,
    one_of_several_scripts_makes_an_equal_write,
    a_grant_ends_with_its_time_or_its_tool,
    the_audit_log_is_filtered_and_tallied,
    health_covers_every_process,
    a_whole_refresh_drops_what_it_did_not_see,
    one_job_at_a_time_holds_a_script,
    a_rate_holds_across_processes,
    writers_of_the_same_rows_do_not_deadlock,
    updates_reach_others_once_each,
    a_failed_transaction_leaves_nothing,
    a_call_is_paired_with_the_last_search_before_it,
    what_has_expired_goes,
    a_copy_is_whole_and_can_be_repeated,
);

fn id(tool: &str) -> ToolId {
    ToolId { server: ODD.into(), tool: tool.into() }
}

fn listing(description: &str) -> Listing {
    serde_json::from_value(json!({"description": description, "tools": [{"name": ODD, "inputSchema": {}}]}))
        .unwrap()
}

fn entry(at: i64, tool: &str) -> AuditEntry {
    let odd = || ODD.to_owned();
    AuditEntry {
        id: format!("{}ab", id_prefix(at)),
        at,
        who: odd(),
        name: odd(),
        server: odd(),
        tool: tool.into(),
        arguments: odd(),
        ..AuditEntry::default()
    }
}

/// A call that the job `holder` makes under the key `k`.
fn keyed(holder: usize) -> Run {
    let run = Run::new(RunKind::Call, new_id(), ODD.into(), holder.to_string());
    Run { key: Some("k".into()), identity: "i".into(), request: "f".into(), ..run }
}

fn ask() -> Event {
    Event::Ask { card: ODD.into(), arguments: "{}".into() }
}

fn waiting(store: &Store, holder: &str) -> Run {
    let run = Run { summary: ODD.into(), ..Run::new(RunKind::Call, new_id(), "ann".into(), holder.into()) };
    store.add_runs(std::slice::from_ref(&run)).unwrap();
    assert!(store.advance(&run, &ask()).unwrap());
    run
}

fn script(key: &str, holder: usize) -> Run {
    let run = Run::new(RunKind::Script, format!("script {key}"), "ann".into(), holder.to_string());
    Run { key: Some(key.into()), state: State::Running, ..run }
}

fn write_of(script: &Run) -> Run {
    let run = Run::new(RunKind::Call, new_id(), "ann".into(), script.holder.clone());
    Run { parent: script.id.clone(), key: Some("s".into()), request: "w".into(), details: ODD.into(), ..run }
}

fn end(state: State) -> Event {
    Event::End(state, ODD.into())
}

fn the_only<T>(winners: Vec<Option<T>>) -> T {
    let mut winners: Vec<_> = winners.into_iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    winners.remove(0)
}

fn grant(id: &str, expires: i64) -> Grant {
    Grant {
        id: id.into(),
        name: ODD.into(),
        identity: "i".into(),
        definition: "d".into(),
        expires,
        ..Grant::default()
    }
}

fn hourly(requests: u32) -> Rate {
    Rate { requests: requests.try_into().unwrap(), period: Duration::from_secs(3600) }
}

fn shown(expires: i64) -> Shown {
    Shown { who: "ann".into(), id: id("t"), expires }
}

fn fill(store: &Store) {
    let entries: Vec<_> = (0..1_200).map(|at| entry(at, "t")).collect();
    store.record(entries.iter()).unwrap();
    store.count_calls(entries.iter().map(|entry| (entry, entry.at < 5))).unwrap();
    store.note_tried("silent").unwrap();
    store.save_catalog("k", &listing(ODD), &Secrets::default()).unwrap();
    store.accept_new("s", &Secrets::default(), &listing("").tools).unwrap();
    store.save_vectors("m", &[(ODD, [0.5, -0.0].into())], false).unwrap();
    store.learn(&id("t"), ODD).unwrap();
    store.keep_result("r", "ann", &["one", ODD], &[]).unwrap();
    store.spend("ann", hourly(1), 1).unwrap();
    store.note_shown(&BTreeMap::from([(shown(i64::MAX), ODD.into())])).unwrap();
    fill_what_the_first_schema_lacks(store);
}

fn fill_what_the_first_schema_lacks(store: &Store) {
    store.grant(&grant("g", NEVER), "").unwrap();
    store.database.execute("DELETE FROM audit WHERE outcome = 'granted'", &[]).unwrap();
    store.save_phrasings("k", &vec![vec![ODD.into()]]).unwrap();
    store.save_shape("ann", &id("t"), ODD).unwrap();
    let pairs = [("t", 8), (ODD, 4), ("seldom", 3)].map(|(other, times)| ((id("t"), id(other)), times));
    store.count_pairs(&pairs.into()).unwrap();
    waiting(store, "");
    let (call, script) = (keyed(0), script(ODD, 0));
    assert!(store.claim(&call, None).unwrap() && store.advance(&call, &end(State::Done)).unwrap());
    store
        .claim(&script, None)
        .and_then(|_| store.save_steps(&script, &[], &[write_of(&script)], &[]))
        .unwrap();
}

fn one_job_at_a_time_holds_a_script(place: &Place) {
    let store = place.open();
    let winner = |round: usize, earlier: Option<&Run>| {
        let claim = |n, store: &Store| {
            Some(script("k", 10 * round + n)).filter(|run| store.claim(run, earlier).unwrap())
        };
        the_only(place.race(claim))
    };
    let first = winner(1, None);
    store.save_steps(&first, &[], &[write_of(&first)], &[]).unwrap();
    store.advance(&first, &end(State::Failed)).unwrap();
    let second = winner(2, store.run_with_key(&first).unwrap().as_ref());
    assert!(
        store.save_steps(&first, &[], &[], &[]).is_err()
            && !store.advance(&first, &end(State::Done)).unwrap()
    );
    assert_eq!(store.steps(&second.id).unwrap().len(), 1);
}

fn one_of_several_scripts_makes_an_equal_write(place: &Place) {
    let begin = |n: usize, store: &Store| {
        let script = script(&n.to_string(), n);
        let writes = [write_of(&script)];
        store.claim(&script, None).unwrap();
        store.save_steps(&script, &[], &writes, &writes).unwrap().is_none().then_some(script)
    };
    let (store, first) = (place.open(), the_only(place.race(begin)));
    store.advance(&first, &end(State::Done)).unwrap();
    assert!(begin(8, &store).is_some());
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
    assert_eq!(store.lessons().unwrap(), Lessons::from([(id("t"), vec![ODD.into()])]));
    assert_eq!(store.used_with().unwrap(), UsedWith::from([(id("t"), vec![id(ODD)])]));
    assert_eq!(store.phrasings().unwrap()["k"], [[ODD]]);
    let call = store.runs_in(RunKind::Call, State::Waiting).unwrap().remove(0);
    assert_eq!(
        [call.summary, call.result, store.waiting_arguments(&call.id).unwrap().unwrap()],
        [ODD, ODD, "{}"]
    );
    assert_eq!(store.grants().unwrap()[0].name, ODD);
    assert_eq!(store.run_with_key(&keyed(1)).unwrap().unwrap().result, ODD);
    assert_eq!(store.result_page("r", "ann", 2).unwrap(), Some((ODD.into(), 2)));
    assert_eq!(store.result_text("r", "ann").unwrap(), Some(format!("one{ODD}")));
    assert_eq!(store.shape("ann", &id("t")).unwrap().unwrap(), ODD);
    assert_eq!(store.steps(&script(ODD, 0).id).unwrap()[0].details, ODD);
    assert!(store.spend("ann", hourly(1), 1).unwrap().is_some());
    assert_eq!(store.take_shown(&shown(i64::MAX)).unwrap().unwrap(), ODD);
}

fn count(store: &Store, table: &str) -> i64 {
    store.database.query(&format!("SELECT count(*) FROM {table}"), &[], |row| row.int(0)).unwrap()[0]
}

fn all_that_is_stored_comes_back(place: &Place) {
    fill(&place.open());
    assert_filled(&place.open());
}

fn processes_that_start_together_migrate_once(place: &Place) {
    let counts = place.race(|_, store| (count(store, "schema_versions") as usize, count(store, "clock")));
    assert_eq!(counts, [(schema::VERSION, 1); 8]);
}

fn a_store_of_the_first_schema_opens_whole(place: &Place) {
    let first = place.open();
    fill(&first);
    for undo in [
        "DROP TABLE phrasings",
        "DROP TABLE runs",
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
    let migrated = place.open();
    // Nothing tells which server an old key's write went to.
    let old = migrated.run_with_key(&Run { owner: "ann".into(), ..keyed(1) }).unwrap().unwrap();
    assert_eq!((old.state, &*old.identity), (State::Unknown, "unrecorded"));
    fill_what_the_first_schema_lacks(&migrated);
    assert_filled(&migrated);
}

fn a_store_that_a_newer_version_has_migrated_still_works(place: &Place) {
    let (older, newer) = (place.open(), place.open());
    fill(&older);
    for table in schema::DATA {
        newer
            .database
            .execute(&format!("ALTER TABLE {table} ADD COLUMN later BIGINT NOT NULL DEFAULT 0"), &[])
            .unwrap();
        newer.database.execute(&format!("DELETE FROM {table}"), &[]).unwrap();
    }
    newer.database.execute("INSERT INTO schema_versions VALUES (999)", &[]).unwrap();
    fill(&older);
    assert_filled(&place.open());
}

fn one_claimant_wins_a_key(place: &Place) {
    let winner = |round: usize| {
        the_only(place.race(|n, store| Some(keyed(round + n)).filter(|run| store.claim(run, None).unwrap())))
    };
    let first = winner(0);
    assert!(place.open().advance(&first, &Event::Withdraw).unwrap());
    winner(10);
}

fn one_transition_wins(place: &Place) {
    let store = place.open();
    let run = waiting(&store, "job");
    let answer = |n: usize| {
        if n.is_multiple_of(2) { Event::Approve(n.to_string()) } else { Event::Decline(n.to_string()) }
    };
    let winner = the_only(place.race(|n, store| store.advance(&run, &answer(n)).unwrap().then_some(n)));
    assert_eq!(store.run_with_id(&run.id).unwrap().unwrap().result, winner.to_string());

    for _ in 0..5 {
        let run = waiting(&store, "job");
        assert!(!store.advance(&run, &Event::Forward).unwrap());
        assert!([answer(0), Event::Proceed].iter().all(|event| store.advance(&run, event).unwrap()));
        let event = |n| if n == 0 { Event::Forward } else { Event::Withdraw };
        the_only(place.race(|n, store| store.advance(&run, &event(n)).unwrap().then_some(n)));
    }
}

fn a_cancelled_job_forwards_nothing(place: &Place) {
    let store = place.open();
    let job = Run { state: State::Running, ..Run::new(RunKind::Job, "1".into(), "ann".into(), "1".into()) };
    let (call, script) = (keyed(1), script("k", 1));
    store.add_runs(&[job.clone(), call.clone(), script.clone()]).unwrap();
    let asking = waiting(&store, "1");
    assert!(store.advance(&job, &end(State::Cancelled)).unwrap());
    assert!(!store.advance(&call, &Event::Forward).unwrap());
    assert!(!store.advance(&asking, &Event::Approve(String::new())).unwrap());
    assert!(store.save_steps(&script, &[], &[write_of(&script)], &[]).is_err());
}

fn a_lapsed_lease_frees_a_key_only_if_nothing_was_sent(place: &Place) {
    let store = place.open();
    let state_after_silence = || {
        store.database.execute("UPDATE runs SET updated_at = updated_at - 60000", &[]).unwrap();
        store.run_with_key(&keyed(0)).unwrap().map(|run| run.state)
    };
    let (first, second) = (keyed(1), keyed(2));
    assert!(store.claim(&first, None).unwrap());
    assert_eq!(state_after_silence(), None);
    assert!(!store.advance(&first, &Event::Forward).unwrap());
    assert!(store.claim(&second, None).unwrap() && store.advance(&second, &Event::Forward).unwrap());
    assert_eq!(state_after_silence(), Some(State::Unknown));
    store.renew(&[second.into()]).unwrap();
    assert_eq!(store.run_with_key(&first).unwrap().unwrap().state, State::Running);
}

fn a_grant_ends_with_its_time_or_its_tool(place: &Place) {
    let store = place.open();
    let [over, live, changed] =
        [grant("over", now() - 1), grant("live", now() + 600_000), grant("changed", NEVER)];
    [&over, &live, &changed].into_iter().for_each(|grant| store.grant(grant, "").unwrap());
    let stands = |grant: &Grant| store.standing(grant).unwrap().is_some();
    let other = Grant { definition: "other".into(), ..changed.clone() };
    assert_eq!([&over, &live, &changed, &other, &changed].map(stands), [false, true, true, false, true]);
    store.revoke_changed("i", |grant| grant.id == "changed").unwrap();
    assert_eq!([&live, &changed].map(stands), [true, false]);
    assert_eq!(
        place.race(|_, store| store.revoke(&live, "").unwrap()).iter().filter(|stood| **stood).count(),
        1
    );
    let ended = AuditFilter { outcomes: vec![Outcome::Revoked], ..AuditFilter::default() };
    assert_eq!(store.filtered_audit(&ended, "g", 10).unwrap().len(), 2);
}

fn the_audit_log_is_filtered_and_tallied(place: &Place) {
    let store = place.open();
    let named = |at, name: &str, script: &str| AuditEntry {
        name: name.into(),
        script: script.into(),
        ..entry(at, "t")
    };
    let entries = [
        named(5, "a_B", ""),
        named(10, "A_b", ""),
        named(11, "a_b", "s"),
        named(20, "a_b", ""),
        named(21, "axb", ""),
    ];
    store.record(entries.iter()).unwrap();
    let filter = AuditFilter { since: 10, name: "a_B".into(), who: ODD.into(), ..AuditFilter::default() };
    let times = |before: &str| {
        Vec::from_iter(store.filtered_audit(&filter, before, 2).unwrap().iter().map(|entry| entry.at))
    };
    assert_eq!([times("g"), times(&entries[2].id)], [vec![20, 11], vec![10]]);
    let mut tallies = Vec::from_iter(
        store.tally_audit(&filter, 10).unwrap().iter().map(|t| (t.period, t.entries, t.direct)),
    );
    tallies.sort_unstable();
    assert_eq!((tallies, store.audit_stamp().unwrap().len()), (vec![(0, 2, 1), (1, 1, 1)], 5));
}

fn a_whole_refresh_drops_what_it_did_not_see(place: &Place) {
    let (store, row) = (place.open(), |name: &str| (name.to_owned(), Some(name.to_owned())));
    store
        .save_registry_page(
            "r",
            &[row("a"), row("b"), row("b"), ("a".into(), None)],
            &RegistryState::default(),
        )
        .unwrap();
    assert_eq!(store.registry_entries("r").unwrap(), ["b"]);
    store.database.execute("UPDATE registry_entries SET seen_at = 1", &[]).unwrap();
    store
        .save_registry_page(
            "r",
            &[row(ODD)],
            &RegistryState { whole_at: Some(2), ..RegistryState::default() },
        )
        .unwrap();
    assert_eq!(
        (store.registry_entries("r").unwrap(), store.registry_state("r").unwrap().whole_at),
        (vec![ODD.into()], Some(2))
    );
}

fn health_covers_every_process(place: &Place) {
    let (one, other) = (place.open(), place.open());
    [&one, &other].into_iter().for_each(|store| store.note_running(&["k".into()]).unwrap());
    ["k", "never"].into_iter().for_each(|key| one.note_failure(key, ODD, 1).unwrap());
    let state = |key: &str| {
        other
            .health()
            .unwrap()
            .remove(key)
            .map(|health| (health.running, health.is_failing, health.last_error))
    };
    assert_eq!(state("k"), Some((2, true, Some((ODD.into(), 1)))));
    one.save_catalog("k", &listing(""), &Secrets::default()).and_then(|()| one.note_running(&[])).unwrap();
    assert_eq!(
        [state("k"), state("never")],
        [Some((1, false, Some((ODD.into(), 1)))), Some((0, true, Some((ODD.into(), 1))))]
    );
}

fn a_rate_holds_across_processes(place: &Place) {
    let allowed = place
        .race(|_, store| (0..10).filter(|_| store.spend("ann", hourly(25), 1).unwrap().is_none()).count());
    assert_eq!(allowed.iter().sum::<usize>(), 25);
}

fn writers_of_the_same_rows_do_not_deadlock(place: &Place) {
    place.race(|n, store| {
        let mut entries: Vec<_> = (0..200).map(|tool| entry(0, &tool.to_string())).collect();
        fastrand::Rng::with_seed(n as u64).shuffle(&mut entries);
        store.count_calls(entries.iter().map(|entry| (entry, false))).unwrap();
        store
            .save_vectors(
                "m",
                &entries.iter().map(|entry| (&*entry.tool, [1.0].into())).collect::<Vec<_>>(),
                false,
            )
            .unwrap();
        (0..10).for_each(|query| store.learn(&id("t"), &format!("{n} {query}")).unwrap());
    });
    let store = place.open();
    assert!(store.usage().unwrap().values().all(|usage| usage.calls == 8));
    assert_eq!(["usage", "vectors", "lessons"].map(|table| count(&store, table)), [200, 200, 16]);
}

fn updates_reach_others_once_each(place: &Place) {
    let (writer, reader) = (place.open(), place.open());
    let save = |description| writer.save_catalog("k", &listing(description), &Secrets::default()).unwrap();
    ["first", "second"].into_iter().for_each(save);
    let (updates, version) = reader.updates_since(0).unwrap();
    assert_eq!((updates, writer.updates_since(0).unwrap().0), (vec![Update::Catalog("k".into())], vec![]));
    save("second");
    writer.learn(&id("t"), "query").unwrap();
    assert_eq!(
        reader.updates_since(version).unwrap(),
        (vec![Update::Lessons(id("t"))], reader.version().unwrap())
    );
}

fn a_failed_transaction_leaves_nothing(place: &Place) {
    let store = place.open();
    let insert = |database: &Database| database.execute("INSERT INTO rates VALUES ('same', 1)", &[]);
    assert!(store.database.transaction(|database| insert(database).and_then(|_| insert(database))).is_err());
    assert_eq!((count(&store, "rates"), store.since_outage()), (0, Duration::MAX));
}

fn a_call_is_paired_with_the_last_search_before_it(place: &Place) {
    let (store, time) = (place.open(), now() + 600_000);
    let searches = [(1, "expired"), (time - 2, "earlier"), (time - 1, "last"), (time + 1, "after")];
    store.note_shown(&searches.map(|(expires, query)| (shown(expires), query.into())).into()).unwrap();
    assert_eq!(
        [1, time, time].map(|expires| store.take_shown(&shown(expires)).unwrap()),
        [None, Some("last".into()), None]
    );
}

fn what_has_expired_goes(place: &Place) {
    let store = place.open();
    store.record((0..2_500).map(|at| entry(at, "t")).collect::<Vec<_>>().iter()).unwrap();
    // A step lasts as long as its script, whatever its own time.
    for (key, life) in [("expired", -1), ("kept", 600_000)] {
        let script = Run { life, ..script(key, 0) };
        store.add_runs(&[Run { life: -1, ..write_of(&script) }, script]).unwrap();
    }
    assert!(store.run_with_key(&script("expired", 0)).unwrap().is_none());
    store.sweep().and_then(|_| store.forget_audit_before(2_400)).unwrap();
    assert_eq!((count(&store, "runs"), count(&store, "audit")), (2, 100));
    assert_eq!(store.steps("script kept").unwrap().len(), 1);
}

fn a_copy_is_whole_and_can_be_repeated(place: &Place) {
    let (origin, target) = (Place::sqlite(), place.open());
    let source = origin.open();
    fill(&source);
    assert_eq!(count(&source, "sqlite_schema WHERE type = 'table'") as usize, schema::DATA.len() + 7);
    for repeat in [false, true] {
        for table in target.copy_from(source.place.as_ref()).unwrap() {
            let rows = count(&source, &table.table) as u64;
            assert!(
                rows > 0 && (table.copied, table.present) == if repeat { (0, rows) } else { (rows, 0) },
                "{table:?}"
            );
        }
    }
    assert_filled(&target);
}

#[test]
fn a_file_takes_a_record_at_once_unless_someone_is_writing() {
    let place = Place::sqlite();
    let (store, other, entry) = (place.open(), place.open(), AuditEntry::now());
    let while_writing = other.database.transaction(|_| Ok(store.record_at_once(&AuditEntry::now())));
    assert!(!while_writing.unwrap() && store.record_at_once(&entry));
    let stored = other.audit(0, "g").unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|stored| &stored.id)), [&entry.id]);
}
