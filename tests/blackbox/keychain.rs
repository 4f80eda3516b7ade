//! API keys in the system's keychain. The ignored tests each start GNOME Keyring on a private D-Bus.

mod moving_keys;
mod secrets;
mod unavailable;

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Command, Stdio},
};

use crate::{install::world_with_home, support::*};

const BUS: &str = "DBUS_SESSION_BUS_ADDRESS";
const PASSWORD: &[u8] = b"login password";
const KEY: &str = "sesame-4711";

/// A world with its own unlocked keychain. Dropping this value stops the keychain and its bus.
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
        // The bus has no service activation, so its only keychain is the one that this function starts.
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
        let mut world = world_with_home();
        world.env.push((BUS, address.clone()));
        eventually("the keychain takes a key", || set_secret(&world, "ready", "yes").code == 0);
        world.run(&["secret", "remove", "ready"]);
        Self { world, address, _keyring: keyring, _bus: bus, folder }
    }

    /// Locks the keychain. No password dialog can open on this bus, so a later read fails at once.
    fn lock(&self) {
        let mut send = Command::new("dbus-send");
        send.args(["--print-reply", "--dest=org.freedesktop.secrets", "/org/freedesktop/secrets"]);
        send.args([
            "org.freedesktop.Secret.Service.Lock",
            "array:objpath:/org/freedesktop/secrets/collection/login",
        ]);
        assert_eq!(CommandOutput::capture(send.env(BUS, &self.address)).code, 0);
    }

    /// Sends the password to the running keychain, as a login screen does.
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

/// Runs `toolsift secret set NAME` with `value` on stdin.
fn set_secret(world: &World, name: &str, value: impl AsRef<[u8]>) -> CommandOutput {
    let input = fs::File::open(world.write("input", value)).unwrap();
    fs::remove_file(world.path("input")).unwrap();
    CommandOutput::capture(world.command(&["secret", "set", name]).stdin(input))
}

/// Returns the entry of an upstream whose variable `API_KEY` is `value`.
fn entry_with_key(world: &World, name: &str, value: &str) -> Value {
    with(world.upstream(name, runner(json!({}))), json!({"env": {"API_KEY": value}}))
}

/// Returns the `API_KEY` that the server `a` was started with, or null if the call to `a` fails.
fn key_seen_by(client: &mut Client) -> Value {
    let result = client.perform(json!({"env": true}));
    if result["isError"] == true { Value::Null } else { report(&result)["env"]["API_KEY"].take() }
}
