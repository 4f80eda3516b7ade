//! The stores, install receipts and logins that earlier releases wrote still work. `tests/released` holds the
//! files that each release wrote.

use std::fs::read_to_string;

use sha2::{Digest, Sha256};

use crate::support::*;

const RELEASES: [Release; 2] = [Release("a8157d0"), Release("ceb24d0")];
/// The home folder that the releases had when they wrote their files.
const WRITTEN_IN: &str = "/srv/released/";

/// An earlier release, identified by its commit.
#[derive(Clone, Copy)]
struct Release(&'static str);

impl Release {
    fn path(self, name: &str) -> String {
        repository(&format!("tests/released/{}/{name}", self.0))
    }

    fn stored(self, name: &str) -> String {
        read_to_string(self.path(name)).unwrap()
    }

    /// Returns the name and the text of the only file in the release's `folder`.
    fn only_file_in(self, folder: &str) -> (String, String) {
        let mut files = std::fs::read_dir(self.path(folder)).unwrap();
        let name = files.next().unwrap().unwrap().file_name().into_string().unwrap();
        let text = self.stored(&format!("{folder}/{name}"));
        (name, text)
    }

    /// Returns true if the release's store also has data for a second config, `shop.json`: scripts, a job and
    /// a standing approval.
    fn has_shop(self) -> bool {
        self.0 != "a8157d0"
    }

    /// Returns the SQL dump `name`, followed by statements that postpone the expiry of its short-lived rows.
    fn dump(self, name: &str) -> String {
        let tables = ["idempotency", "pages", "jobs", "scripts", "steps", "pairs", "shapes"];
        let extend = |table| format!("UPDATE {table} SET expires = expires * 2;");
        self.stored(name)
            + &tables[..if self.has_shop() { 7 } else { 2 }].iter().map(extend).collect::<String>()
    }
}

fn hash(value: Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

/// Returns a world with the config and the server that the releases used. `store` is a PostgreSQL URL, or
/// `None` for SQLite.
fn world(store: Option<String>) -> World {
    let mut world = World::new();
    let given = |name| read_to_string(repository(&format!("tests/released/{name}"))).unwrap();
    let mut config: Value = serde_json::from_str(&given("toolsift.json")).unwrap();
    config["toolsift"]["store"] = store.into();
    world.write("toolsift.json", config.to_string());
    world.write("upstream.spec", given("upstream.spec"));
    world.env.push(("PATH", upstream_program().parent().unwrap().display().to_string()));
    world
}

#[test]
fn a_released_sqlite_store_opens_with_all_its_data() {
    for release in RELEASES {
        let world = world(None);
        let dump = release.dump("sqlite.sql");
        world.store().execute_batch(&dump).unwrap();
        assert_store_is_intact(release, &world, &dump);
    }
}

#[test]
fn a_released_sqlite_store_is_copied_with_all_its_data() {
    for release in RELEASES {
        let world = world(None);
        let dump = release.dump("sqlite.sql");
        rusqlite::Connection::open(world.path("old.db")).unwrap().execute_batch(&dump).unwrap();
        assert_eq!(world.run(&["copy-store", &world.path("old.db")]).code, 0);
        assert_store_is_intact(release, &world, &dump);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_released_postgres_store_opens_with_all_its_data() {
    let [user, host, port] =
        ["PGUSER", "PGHOST", "PGPORT"].map(|name| std::env::var(name).expect("run this under pg_virtualenv"));
    for release in RELEASES {
        let name = format!("{}_{}", release.0, std::process::id());
        let dump = release.dump("postgres.sql");
        for (database, sql) in [("postgres", &format!("CREATE DATABASE {name}")), (&name, &dump)] {
            let loaded =
                CommandOutput::capture(std::process::Command::new("psql").args([database, "-c", sql]));
            assert_eq!(loaded.code, 0, "{}", loaded.stderr);
        }
        assert_store_is_intact(
            release,
            &world(Some(format!("postgres://{user}@{host}:{port}/{name}"))),
            &dump,
        );
    }
}

/// Returns the id in the first row that the SQL `dump` inserts into `table`.
fn first_id<'a>(dump: &'a str, table: &str) -> &'a str {
    let is_row =
        |line: &&str| line.starts_with("INSERT") && line.split(" VALUES").next().unwrap().contains(table);
    dump.lines().find(is_row).unwrap().split('\'').nth(1).unwrap()
}

/// Asserts that toolsift can use everything in the store that `release` wrote.
fn assert_store_is_intact(release: Release, world: &World, dump: &str) {
    let call = |args: &[&str]| world.run(&[&["call"], args].concat()).json();
    let audit = world.audit(&["--server", "bank"]);
    assert_eq!(
        audit.iter().map(|row| json!([row["name"], row["outcome"]])).collect::<Value>(),
        json!([
            ["bank__balance", "ok"],
            ["bank__note", "ok"],
            ["bank__note", "unknown"],
            ["bank__note", "ok"],
            ["bank__pay", "unconfirmed"],
            ["bank__pay", "unconfirmed"]
        ])
    );
    assert_eq!(audit[1]["arguments"], json!({"text": "paid"}));
    assert_eq!(world.run(&["learned", "--json"]).json()["queries"], json!(["show balance 余额"]));
    let most_used = world.run(&["stats", "--json"]).json()["mostUsed"].clone();
    assert!(
        most_used.as_array().unwrap().contains(&json!({"name": "bank__note", "calls": 3, "failures": 1}))
    );

    // The releases did not store who owns an idempotency key, so a call with an old key is neither run nor
    // replayed.
    for (arguments, key) in [(r#"{"text": "paid"}"#, "done"), (r#"{"do": {"exit": ""}}"#, "lost")] {
        assert_has(
            error_text(&call(&["bank__note", arguments, "--idempotency-key", key])),
            &["toolsift was upgraded"],
        );
    }
    let whole = call(&["read_result", &json!({"id": first_id(dump, "pages"), "tail": 1}).to_string()]);
    assert_eq!(text(&whole), "0123456789".repeat(250));
    assert_eq!(world.received("bank", "started").len(), 0, "the stored catalog was not used");

    #[cfg(unix)]
    assert_has(&world.approve("n\n"), &[r#"{"to":"waiting"}"#]);
    assert_has(error_text(&call(&["bank__pay", r#"{"to": "approved"}"#])), &["needs the user's approval"]);

    // A tool counts as changed only if its definition differs from the one that the release accepted.
    let spec = read_to_string(world.path("upstream.spec")).unwrap();
    world.write("upstream.spec", spec.replace("money", "all"));
    let changed = world.run(&["status", "--json"]).json()["changed"].clone();
    assert_eq!((&changed[0]["name"], &changed[1]), (&json!("bank__pay"), &Value::Null));
    world.write("upstream.spec", spec);

    if release.has_shop() {
        assert_shop_is_intact(release, world, dump);
    }
    assert!(world.received("bank", "tools/call").iter().all(|call| call["params"]["name"] == "balance"));
}

/// Asserts that toolsift can use what `release` stored for its second config, `shop.json`.
fn assert_shop_is_intact(release: Release, world: &World, dump: &str) {
    let read = |path: String| serde_json::from_str::<Value>(&read_to_string(path).unwrap()).unwrap();
    let mut config = read(release.path("shop.json"));
    config["toolsift"]["store"] = read(world.path("toolsift.json"))["toolsift"]["store"].take();
    world.write("toolsift.json", config.to_string());
    let call = |name: &str, arguments: Value| world.run(&["call", name, &arguments.to_string()]).json();

    assert_eq!(world.audit(&["--server", "shop"]).len(), 9);
    assert_eq!(
        report(&call("read_result", json!({"id": first_id(dump, "jobs")})))["arguments"]["text"],
        "slow"
    );
    assert_eq!(world.run(&["search", "--json", "how rich am I"]).json()["tools"][0]["name"], "shop__balance");
    assert_has(&world.run(&["learned"]).stdout, &["used with", "shop__note"]);
    assert_has(text(&call("describe_tools", json!({"names": ["shop__balance"]}))), &["returns:"]);

    let grant = world.run(&["approvals", "--json"]).json();
    assert_eq!((&grant["name"], &grant["lapsed"]), (&json!("shop__pay"), &json!(true)));
    assert_has(error_text(&call("shop__pay", json!({"to": "anyone"}))), &["needs the user's approval"]);

    let [stopped, finished] = ["stopped.js", "finished.js"].map(|name| release.stored(name));
    let keyless = call("run_script", json!({"code": stopped}));
    assert_has(error_text(&keyless), &["shop__note {\"text\":\"first\"} may repeat an earlier write"]);
    for (code, key) in [(&stopped, "stopped"), (&finished, "finished")] {
        let reply = call("run_script", json!({"code": code, "idempotency_key": key}));
        assert_has(error_text(&reply), &["toolsift was upgraded"]);
    }
}

#[test]
fn a_released_installation_is_undone_byte_for_byte() {
    for release in RELEASES {
        assert_undone(release);
    }
}

fn assert_undone(release: Release) {
    let world = World::new();
    let (name, receipt) = release.only_file_in("installs");
    let file_name = |home: &str| format!("{}.json", &hash(json!(format!("{home}host.json")))[..16]);
    let [host, config] = ["host.json", "cursor.json"].map(|name| release.stored(name));
    let written = hash(json!([host, config]));
    // The receipt's name and content are hashes that cover paths. The test first checks the release's hashes,
    // and then computes them again for this world's folder.
    assert!(name == file_name(WRITTEN_IN) && receipt.contains(&written));
    let moved = |text: &str| text.replace(WRITTEN_IN, &world.path("").replace('\\', r"\\"));
    std::fs::create_dir(world.path("installs")).unwrap();
    world.write(
        &format!("installs/{}", file_name(&world.path(""))),
        moved(&receipt).replace(&written, &hash(json!([moved(&host), config]))),
    );
    world.write("cursor.json", config);
    let file = world.write("host.json", moved(&host));

    assert_eq!(world.run(&["uninstall", "cursor", "--file", &file]).code, 0);
    assert_eq!(
        read_to_string(file).unwrap(),
        "{\n  // Mine.\n  \"mcpServers\": {\"bank\": {\"command\": \"upstream\"}}\n}\n"
    );
}

/// Returns a world that holds the release's login, a server that accepts the login's token, and the server's
/// URL.
fn logged_in(release: Release) -> (World, Process, String) {
    const ORIGIN: &str = "http://127.0.0.1:18731";
    let world = World::new();
    let (name, text) = release.only_file_in("logins");
    let file_name = |url: &str| format!("{}.json", hash(json!(url)));
    assert_eq!(name, file_name(&format!("{ORIGIN}/mcp")));
    let token = serde_json::from_str::<Value>(&text).unwrap()["token_response"]["access_token"].clone();
    let authorization = format!("Bearer {}", token.as_str().unwrap());
    let (remote, url) = world.remote("a", runner(json!({"http": "json", "authorization": authorization})));
    let mut login: Value = serde_json::from_str(&text.replace(ORIGIN, url.trim_end_matches("/mcp"))).unwrap();
    login["token_response"]["expires_in"] = u32::MAX.into();
    std::fs::create_dir(world.path("logins")).unwrap();
    world.write(&format!("logins/{}", file_name(&url)), login.to_string());
    (world, remote, url)
}

#[test]
fn a_released_login_goes_to_the_only_entry_with_its_url() {
    for release in RELEASES {
        let (world, _remote, url) = logged_in(release);
        world.configure(json!({"a": {"url": url}}), json!({}));
        assert_eq!(report(&world.run(&["call", "a__run"]).json())["tool"], "run");
        world.configure(json!({"a": {"url": url}, "b": {"url": url}}), json!({}));
        assert_eq!(["a__run", "b__run"].map(|name| world.run(&["call", name]).code), [0, 1]);
    }
}

#[test]
fn a_released_login_that_two_entries_shared_goes_to_neither() {
    for is_disabled in [false, true] {
        let (world, _remote, url) = logged_in(RELEASES[1]);
        world.configure(json!({"a": {"url": url}, "b": {"url": url, "disabled": is_disabled}}), json!({}));
        assert_has(&world.run(&["status", "a"]).stdout, &["toolsift login a"]);
        world.configure(json!({"b": {"url": url}}), json!({}));
        assert_has(&world.run(&["status"]).stdout, &["toolsift login b"]);
    }
}
