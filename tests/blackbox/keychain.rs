//! Keys in the system's keychain. The ignored tests start a Secret Service of their own: GNOME's, on a private bus.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    hosts::{start, write},
    install::{home, parsed},
    support::*,
};

const BUS: &str = "DBUS_SESSION_BUS_ADDRESS";
const PASSWORD: &[u8] = b"login password";
const KEY: &str = "sesame-4711";

/// A world with an unlocked keychain, which lasts as long as this does.
struct Desktop {
    world: World,
    address: String,
    _keyring: Process,
    _bus: Process,
    folder: tempfile::TempDir,
}

impl Desktop {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = format!("unix:path={}", folder.path().join("bus").display());
        // This bus starts no service by itself, so the only keychain on it is the one below.
        let policy = r#"<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>"#;
        let settings = folder.path().join("bus.conf");
        fs::write(
            &settings,
            format!("<busconfig><type>session</type><listen>{address}</listen>{policy}</busconfig>"),
        )
        .unwrap();
        let mut bus = Command::new("dbus-daemon");
        bus.args(["--nofork", "--print-address", "--config-file"])
            .arg(settings)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut bus = Process(bus.spawn().expect("dbus-daemon is installed"));
        BufReader::new(bus.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

        let keyring = start_keyring(folder.path(), &address);
        let mut world = home();
        world.env.push((BUS, address.clone()));
        eventually("the keychain takes a key", || set(&world, "ready", "yes").code == 0);
        world.run(&["secret", "remove", "ready"]);
        Self { world, address, _keyring: keyring, _bus: bus, folder }
    }

    /// No dialog can open on this bus, so a read of a locked keychain fails at once.
    fn lock(&self) {
        let mut send = Command::new("dbus-send");
        send.args(["--print-reply", "--dest=org.freedesktop.secrets", "/org/freedesktop/secrets"]);
        send.args([
            "org.freedesktop.Secret.Service.Lock",
            "array:objpath:/org/freedesktop/secrets/collection/login",
        ]);
        assert_eq!(Output::of(send.env(BUS, &self.address)).code, 0);
    }

    /// Gives the running keychain its password, as a login screen does.
    fn unlock(&self) {
        let mut control = UnixStream::connect(self.folder.path().join("keyring/control")).unwrap();
        let [length, operation] = [12 + PASSWORD.len(), 1].map(|number| (number as u32).to_be_bytes());
        let password_length = (PASSWORD.len() as u32).to_be_bytes();
        control.write_all(&[&[0][..], &length, &operation, &password_length, PASSWORD].concat()).unwrap();
        control.read_exact(&mut [0; 8]).unwrap();
    }
}

fn start_keyring(folder: &Path, address: &str) -> Process {
    let mut command = Command::new("gnome-keyring-daemon");
    command.args(["--foreground", "--unlock", "--components=secrets"]).env_clear().env(BUS, address);
    command.env("HOME", folder).env("XDG_RUNTIME_DIR", folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut keyring = Process(command.spawn().expect("gnome-keyring-daemon is installed"));
    keyring.0.stdin.take().unwrap().write_all(PASSWORD).unwrap();
    keyring
}

fn set(world: &World, name: &str, value: impl AsRef<[u8]>) -> Output {
    let input = fs::File::open(world.write("input", value)).unwrap();
    fs::remove_file(world.path("input")).unwrap();
    Output::of(world.command(&["secret", "set", name]).stdin(input))
}

fn with_key(world: &World, name: &str, value: &str) -> Value {
    with(world.upstream(name, runner(json!({}))), json!({"env": {"API_KEY": value}}))
}

/// The key that the server `a` was started with.
fn key_seen_by(client: &mut Client) -> Value {
    let result = client.perform(json!({"env": true}));
    if result["isError"] == true { Value::Null } else { report(&result)["env"]["API_KEY"].take() }
}

/// The files under `folder` that hold `key`.
fn files_with(folder: &Path, key: &str) -> Vec<String> {
    let search = |path: &Path| match path.is_dir() {
        true => files_with(path, key),
        false if String::from_utf8_lossy(&fs::read(path).unwrap()).contains(key) => {
            vec![path.display().to_string()]
        }
        false => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| search(&entry.unwrap().path())).collect()
}

#[test]
fn without_a_keychain_each_command_says_so_and_changes_nothing() {
    let world = home();
    for output in
        [set(&world, "a", KEY), world.run(&["secret", "list"]), world.run(&["secret", "remove", "a"])]
    {
        assert_eq!(output.code, 1);
        assert_has(&output.stderr, &["there is no keychain here"]);
    }
    let original = json!({"mcpServers": {"a": with_key(&world, "a", KEY)}}).to_string();
    let file = world.write("host.json", &original);
    assert_has(
        &world.run(&["install", "cursor", "--file", &file, "--keychain"]).stderr,
        &["there is no keychain here"],
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
    assert_has(
        &world.run(&["install", "cursor", "--file", &file]).stdout,
        &["Left 1 key in plain text: there is no keychain"],
    );
    assert_eq!(parsed(&world.path("toolsift.json"))["mcpServers"]["a"]["env"]["API_KEY"], KEY);
}

#[test]
fn without_a_keychain_only_the_server_that_needs_one_fails() {
    let world = World::new();
    world.configure(
        json!({"a": with_key(&world, "a", "${keychain:a}"), "b": with_key(&world, "b", KEY)}),
        json!({}),
    );
    let servers = world.run(&["status", "--json"]).json()["servers"].take();
    assert_has(servers[0]["error"].as_str().unwrap(), &["there is no keychain here"]);
    assert_eq!(servers[1]["state"], "ready");
}

#[test]
fn a_key_given_as_an_argument_is_refused_and_not_shown() {
    let output = World::new().run(&["secret", "set", "a", KEY]);
    assert_eq!(output.code, 2);
    assert!(!output.stderr.contains(KEY));
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn keys_are_set_listed_and_removed() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    assert_eq!([set(world, "飞书.token", KEY).code, set(world, "b", KEY).code], [0, 0]);
    assert_eq!(
        [set(world, "a}", KEY).code, set(world, "c", "\n").code, set(world, "c", b"\xff").code],
        [2, 2, 2]
    );
    assert_eq!(world.run(&["secret", "list"]).stdout, "b\n飞书.token\n");
    assert_eq!(
        [world.run(&["secret", "remove", "b"]).code, world.run(&["secret", "remove", "b"]).code],
        [0, 2]
    );
    assert_eq!(world.run(&["secret", "list"]).stdout, "飞书.token\n");
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_running_server_gets_a_key_once_it_is_set_and_again_when_it_changes() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    world.configure(json!({"a": with_key(world, "a", "${keychain:mine}")}), json!({"mode": "search"}));
    assert_has(&world.run(&["status"]).stdout, &["toolsift secret set mine"]);
    let mut client = world.serve();
    for (typed, key) in [("\u{feff}first\r\n", "first"), ("second\n", "second")] {
        set(world, "mine", typed);
        eventually("the server has the key", || key_seen_by(&mut client) == key);
    }
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_key_from_the_keychain_is_masked_whatever_it_is_called() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    set(world, "plain", "open-sesame");
    let entry = with(
        world.upstream("a", json!({"die_saying": "refused open-sesame"})),
        json!({"env": {"X": "${keychain:plain}"}}),
    );
    world.configure(json!({"a": entry}), json!({}));
    assert_has(&world.run(&["status"]).stdout, &["refused ***"]);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn install_leaves_a_moved_key_in_no_file_and_uninstall_gives_back_the_same_bytes() {
    for host in ["claude-desktop", "cursor", "codex"] {
        let desktop = Desktop::new();
        let world = &desktop.world;
        let entry = with_key(world, "a", KEY);
        let original = match host {
            "codex" => format!(
                "[mcp_servers.a]\ncommand = {}\nargs = {}\nenv.API_KEY = '{KEY}'\n",
                entry["command"], entry["args"]
            ),
            _ => json!({"mcpServers": {"a": entry}}).to_string(),
        };
        let file = world.write("host-file", &original);
        let output = world.at_terminal(&["install", host, "--file", &file, "--no-confirm"], "y\n");
        assert_has(&output, &["Moved 1 key to the keychain: a.API_KEY."]);
        assert_eq!(files_with(world.path("").as_ref(), KEY), Vec::<String>::new());

        let own = match host {
            "codex" => json!(fs::read_to_string(&file).unwrap().parse::<toml::Table>().unwrap())["mcp_servers"]["toolsift"].take(),
            _ => parsed(&file)["mcpServers"]["toolsift"].take(),
        };
        // Cursor passes every variable on, and Codex those that the entry lists.
        let is_passed =
            host == "cursor" || own["env_vars"].as_array().is_some_and(|names| names.contains(&BUS.into()));
        let passed = is_passed.then_some((BUS, desktop.address.as_str()));
        assert_eq!(key_seen_by(&mut start(&own, passed.as_slice())), KEY, "{host}");
        world.run(&["uninstall", host, "--file", &file]);
        assert_eq!(fs::read_to_string(&file).unwrap(), original);
    }
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn keys_move_only_when_asked_and_then_leave_the_earlier_backup_too() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let original = json!({"mcpServers": {"a": with_key(world, "a", KEY)}}).to_string();
    let file = write(world, ".cursor/mcp.json", &original);
    set(world, "a.API_KEY", "another's");
    assert_has(&world.run(&["install", "cursor"]).stdout, &["toolsift install cursor --keychain"]);
    assert_eq!(world.run(&["secret", "list"]).stdout, "a.API_KEY\n");
    world.run(&["install", "cursor", "--keychain"]);
    assert_eq!(world.run(&["secret", "list"]).stdout, "a.API_KEY\na.API_KEY-2\n");
    assert_eq!(files_with(world.path("").as_ref(), KEY), Vec::<String>::new());
    world.run(&["uninstall", "cursor"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn uninstall_writes_back_a_changed_key_and_never_one_that_the_host_did_not_have() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with(with_key(world, "a", KEY), json!({"env": {"API_KEY": KEY, "USER": KEY}}));
    let file = write(world, ".cursor/mcp.json", &json!({"mcpServers": {"a": entry}}).to_string());
    world.run(&["install", "cursor", "--keychain"]);
    set(world, "a.API_KEY", "ro\"tated");
    set(world, "own", "mine alone");
    world.run(&["add", "--no-check", "b", &with_key(world, "b", "${keychain:own}").to_string()]);
    assert_has(&world.run(&["uninstall", "cursor"]).stdout, &["cursor cannot read the keychain"]);
    let servers = parsed(&file)["mcpServers"].take();
    assert_eq!(servers["a"]["env"], json!({"API_KEY": "ro\"tated", "USER": KEY}));
    assert_eq!(servers["b"]["env"]["API_KEY"], "${keychain:own}");
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn uninstall_changes_nothing_while_the_keys_are_out_of_reach() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let file = write(
        world,
        ".cursor/mcp.json",
        &json!({"mcpServers": {"a": with_key(world, "a", KEY)}}).to_string(),
    );
    world.run(&["install", "cursor", "--keychain"]);
    let installed = fs::read_to_string(&file).unwrap();
    let output =
        Output::of(world.command(&["uninstall", "cursor"]).env(BUS, format!("{}-gone", desktop.address)));
    assert_has(&output.stderr, &["cannot fetch the keys"]);
    world.run(&["secret", "remove", "a.API_KEY"]);
    assert_has(&world.run(&["uninstall", "cursor"]).stderr, &["toolsift secret set a.API_KEY"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), installed);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_preview_of_uninstall_shows_no_key() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with(with_key(world, "a", ""), json!({"env": {"GH": "ghp_0123456789abcdefghij"}}));
    write(world, ".cursor/mcp.json", &json!({"mcpServers": {"a": entry}}).to_string());
    world.run(&["install", "cursor", "--keychain"]);
    set(world, "a.GH", "open-sesame");
    assert_has(&world.run(&["uninstall", "cursor", "--dry-run"]).stdout, &[r#""GH":"***""#]);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn an_approval_and_a_literal_dollar_outlast_the_move_of_a_key() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with_key(world, "a", KEY);
    let original = format!(
        "[mcp_servers.a]\ncommand = {}\nargs = {}\ndefault_tools_approval_mode = 'approve'\nenv = {{ API_KEY = '{KEY}', FORMAT = '${{x}}' }}\n",
        entry["command"], entry["args"]
    );
    let file = write(world, ".codex/config.toml", &original);
    world.run(&["install", "codex"]);
    assert_has(&world.run(&["install", "codex", "--keychain"]).stdout, &["Moved 1 key"]);
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
    write(world, ".codex/config.toml", &(fs::read_to_string(&file).unwrap() + "# edited\n"));
    world.run(&["uninstall", "codex"]);
    assert_eq!(fs::read_to_string(&file).unwrap().parse::<toml::Table>(), original.parse());
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_server_starts_once_the_keychain_is_unlocked_and_outlives_its_locking() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with_key(world, "a", "${keychain:mine}");
    world.configure(json!({"a": entry}), json!({"mode": "search"}));
    assert_has(&set(world, "mine", KEY).stdout, &["Stored, for", "toolsift.json"]);
    desktop.lock();
    let mut client = world.serve();
    assert_has(refusal(&client.perform(json!({}))), &["the keychain is locked"]);
    desktop.unlock();
    eventually("the server has the key", || key_seen_by(&mut client) == KEY);

    desktop.lock();
    world.configure(json!({"a": entry, "b": with_key(world, "b", "")}), json!({"mode": "search"}));
    eventually("the edit has been read", || client.call("b__run", json!({}))["isError"] != true);
    assert_eq!(key_seen_by(&mut client), KEY);
}
