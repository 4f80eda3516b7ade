//! Logging in at each kind of OAuth provider.

use super::Provider;
use crate::support::*;

#[test]
fn login_and_refresh_work_at_each_kind_of_provider() {
    const DOCUMENT: &str = "https://client.example/toolsift.json";
    for (quirks, flags) in [
        (json!({"secret": "from-registration"}), &[][..]),
        (json!({"localhost": true}), &[]),
        (json!({"localhost": true, "client": "mine"}), &["--client-id", "mine"]),
        (json!({"client": DOCUMENT}), &["--client-metadata-url", DOCUMENT]),
        (json!({"tenants": true}), &[]),
    ] {
        let provider = Provider::new(quirks.clone());
        assert_eq!(
            [provider.log_in(flags), provider.call("a__read"), provider.call("a__read")],
            ["", "done", "done"],
            "{quirks}"
        );
    }
}

#[test]
fn an_outage_of_the_provider_is_reported_and_the_login_survives_it() {
    let provider = Provider::new(json!({}));
    assert_eq!(provider.log_in(&[]), "");
    for (path, status) in [("well-known", 403), ("well-known", 404), ("well-known", 200), ("token", 503)] {
        provider.quirks.lock().unwrap()["down"] = json!({"path": path, "status": status});
        assert_has(&provider.call("a__read"), &["Nothing ran", "provider is down"]);
    }
    provider.quirks.lock().unwrap()["down"].take();
    assert_eq!(provider.call("a__read"), "done");
    provider.world.run(&["logout", "a"]);
    assert_has(&provider.call("a__read"), &["needs a login"]);
}

#[test]
fn a_nonstandard_token_response_is_accepted() {
    for token in [
        json!({"expires_in": "3599"}),
        json!({"expires_in": "0"}),
        json!({"expires_in": 3599.5, "token_type": null, "scope": ["read"]}),
    ] {
        let provider = Provider::new(json!({"token": token}));
        assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{token}");
    }
}

/// The test runs itself again in a new network namespace, where the loopback device also has a private
/// address.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs unshare and ip, and the right to make namespaces"]
fn login_works_at_a_provider_on_an_intranet() {
    if std::env::var_os("IN_OWN_NETWORK").is_some() {
        for name in ["intranet.test", "10.1.2.3"] {
            let provider = Provider::new(json!({"name": name}));
            assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{name}");
        }
        return;
    }
    let world = World::new();
    let script = r#"ip link set lo up; ip address add 10.1.2.3/32 dev lo; mount --bind "$1" /etc/hosts; exec "$0" --ignored a_provider_on_an_intranet"#;
    let mut again = std::process::Command::new("unshare");
    again
        .args(["--map-root-user", "--net", "--mount", "sh", "-ec", script])
        .arg(std::env::current_exe().unwrap());
    let output = CommandOutput::capture(
        again.arg(world.write("hosts", "10.1.2.3 intranet.test\n")).env("IN_OWN_NETWORK", "1"),
    );
    assert_has(&(output.stdout + &output.stderr), &["ok. 1 passed"]);
}
