//! Client secrets, scopes, accounts and tokens, from the command line or from an entry.

use super::Provider;
use crate::support::*;

#[test]
fn a_client_secret_is_asked_for_and_stored() {
    let mut provider = Provider::new(json!({"client": "mine", "secret": "sesame"}));
    assert_has(&provider.log_in(&[]), &["--client-id", "--client-secret"]);
    assert_has(&provider.log_in(&["--client-id", "mine"]), &["--client-secret"]);
    assert_eq!(provider.log_in(&["--client-id", "mine", "--client-secret", "sesame"]), "");
    assert_eq!(
        [provider.call("a__read"), provider.log_in(&[]), provider.call("a__read")],
        ["done", "", "done"]
    );
    assert_eq!(provider.log_in(&["--client-id", "mine"]), "");
    provider.quirks.lock().unwrap()["secret"] = "rotated".into();
    provider.world.env.push(("TOOLSIFT_CLIENT_SECRET", "rotated".into()));
    assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"]);
}

#[test]
fn a_missing_scope_is_reported_and_can_be_added_while_toolsift_runs() {
    let provider = Provider::new(json!({}));
    assert_eq!(provider.log_in(&[]), "");
    let mut client = provider.world.serve();
    let refused = client.call("a__write", json!({}));
    assert!(
        error_text(&refused).starts_with("Nothing ran")
            && text(&refused).ends_with("toolsift login a --scope write"),
        "{refused}"
    );
    assert_eq!(provider.log_in(&["--scope", "write"]), "");
    assert_eq!(
        ["a__read", "a__write"].map(|tool| text(&client.call(tool, json!({}))).to_owned()),
        ["done"; 2]
    );
}

/// The mock provider's tokens are just their scopes, so this test tells the accounts apart by scope.
#[test]
fn two_entries_with_one_url_have_their_own_accounts() {
    let provider = Provider::new(json!({"token": {"expires_in": 3600}}));
    let entry = json!({"url": provider.url});
    provider.world.configure(json!({"office": entry, "private": entry, "third": entry}), json!({}));
    assert_eq!(provider.log_in_to("office", &["--scope", "write"]), "");
    assert_eq!(provider.log_in_to("private", &["--scope", "read"]), "");
    assert_eq!([provider.call("office__write"), provider.call("private__read")], ["done"; 2]);
    assert_has(&provider.call("private__write"), &["lacks a scope"]);
    assert_has(&provider.call("third__read"), &["toolsift login third"]);
    provider.world.run(&["logout", "private"]);
    assert_eq!(provider.call("office__write"), "done");
}

#[test]
fn an_unset_variable_in_oauth_settings_stops_only_a_login() {
    let provider = Provider::new(json!({}));
    assert_eq!(provider.log_in(&[]), "");
    let entry =
        json!({"url": provider.url, "oauth": {"clientId": "mine", "clientSecret": "${UNSET_SECRET}"}});
    provider.world.configure(json!({"a": entry}), json!({}));
    assert_eq!(provider.call("a__read"), "done");
    assert_has(&provider.world.run(&["login", "a"]).stderr, &["UNSET_SECRET"]);
}

#[test]
fn an_entrys_own_oauth_settings_are_used() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let own_uri = format!("http://127.0.0.1:{port}/oauth/callback");
    for (settings, redirect) in [
        (
            json!({"oauth": {"clientId": "mine", "clientSecret": "${SECRET}", "callbackPort": port}}),
            format!("http://localhost:{port}/callback"),
        ),
        (
            json!({"oauth": {"clientId": "mine", "clientSecret": "sesame", "redirectUri": own_uri}}),
            own_uri.clone(),
        ),
        (
            json!({"auth": {"CLIENT_ID": "mine", "CLIENT_SECRET": "${env:SECRET}", "scopes": ["read"]}}),
            "/callback".into(),
        ),
    ] {
        let mut provider = Provider::new(json!({"client": "mine", "secret": "sesame"}));
        provider.world.env.push(("SECRET", "sesame".into()));
        provider
            .world
            .configure(json!({"a": with(json!({"url": provider.url}), settings.clone())}), json!({}));
        assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{settings}");
        assert!(provider.quirks.lock().unwrap()["redirected_to"].as_str().unwrap().ends_with(&redirect));
    }
}

#[test]
fn a_bearer_token_is_accepted_under_each_hosts_key() {
    let mut provider = Provider::new(json!({}));
    provider.world.env.push(("MY_TOKEN", "read".into()));
    for settings in [json!({"bearerTokenEnv": "MY_TOKEN"}), json!({"bearerToken": "${MY_TOKEN}"})] {
        provider.world.configure(json!({"a": with(json!({"url": provider.url}), settings)}), json!({}));
        assert_eq!(provider.call("a__read"), "done");
    }
}
