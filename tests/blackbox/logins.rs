//! Logging in at a provider that has the habits of real ones.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::{
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use base64::Engine;

use crate::support::*;

/// An MCP server and its provider. Tokens expire at once, so each use renews them.
struct Provider {
    habits: Arc<Mutex<Value>>,
    world: World,
    url: String,
    _server: tokio::runtime::Runtime,
}

fn fields(query: &str) -> HashMap<String, String> {
    reqwest::Url::parse(&format!("http://h/?{query}")).unwrap().query_pairs().into_owned().collect()
}

fn answer(habits: &mut Value, request: &axum::http::request::Parts, body: &str) -> Response {
    let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let (origin, path) = (format!("http://{}", header("host")), request.uri.path());
    let ok = |value| axum::Json::<Value>(value).into_response();
    let refuse = |code| (StatusCode::BAD_REQUEST, axum::Json(json!({"error": code}))).into_response();
    let is_wrong_callback = |uri: &str| habits["localhost"] == true && !uri.starts_with("http://localhost:");
    let tenant =
        |name| if habits["tenants"] == true { format!("{origin}/{name}/v2.0") } else { origin.clone() };
    match path {
        _ if habits["down"]["path"].as_str().is_some_and(|down| path.contains(down)) => {
            (StatusCode::from_u16(habits["down"]["status"].as_u64().unwrap() as u16).unwrap(), "<html>")
                .into_response()
        }
        "/.well-known/oauth-protected-resource/mcp" => ok(
            json!({"resource": format!("{origin}/mcp"), "authorization_servers": [tenant("common")], "scopes_supported": ["read"]}),
        ),
        _ if path.ends_with("/.well-known/openid-configuration") => ok(json!({
            "issuer": tenant("{tenantid}"), "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": habits["client"].is_null().then(|| format!("{origin}/register")),
            "client_id_metadata_document_supported": true,
        })),
        "/register" => match serde_json::from_str::<Value>(body).unwrap()["redirect_uris"].take() {
            uris if is_wrong_callback(uris[0].as_str().unwrap()) => refuse("invalid_redirect_uri"),
            uris => {
                ok(json!({"client_id": "made", "client_secret": habits["secret"], "redirect_uris": uris}))
            }
        },
        "/authorize" => {
            let asked = fields(request.uri.query().unwrap());
            if is_wrong_callback(&asked["redirect_uri"])
                || asked["client_id"] != habits["client"].as_str().unwrap_or("made")
            {
                return refuse("invalid_request");
            }
            let to =
                format!("{}?code=c&state={}&iss={}", asked["redirect_uri"], asked["state"], tenant("t1"));
            habits["granted"] = asked["scope"].clone().into();
            habits["redirected_to"] = asked["redirect_uri"].clone().into();
            Redirect::to(&to).into_response()
        }
        "/token" => {
            let given = base64::prelude::BASE64_STANDARD
                .decode(header("authorization").trim_start_matches("Basic "))
                .unwrap();
            if habits["secret"].as_str().is_some_and(|secret| !given.ends_with(secret.as_bytes())) {
                return refuse("invalid_client");
            }
            let token = json!({"access_token": habits["granted"], "token_type": "Bearer", "expires_in": 0, "refresh_token": "r"});
            ok(with(token, habits.get("token").cloned().unwrap_or(json!({}))))
        }
        "/mcp" if header("authorization").is_empty() => StatusCode::UNAUTHORIZED.into_response(),
        "/mcp" => {
            let message: Value = serde_json::from_str(body).unwrap_or_default();
            let result = match message["method"].as_str().unwrap_or_default() {
                _ if message["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
                "initialize" => {
                    json!({"protocolVersion": LEGACY, "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}})
                }
                "tools/list" => json!({"tools": [tool("read", ""), tool("write", "")]}),
                _ if !header("authorization")
                    .contains(message["params"]["name"].as_str().unwrap_or_default()) =>
                {
                    let challenge = r#"Bearer error="insufficient_scope", scope="write $(evil)""#;
                    return (StatusCode::FORBIDDEN, [("www-authenticate", challenge)]).into_response();
                }
                _ => json!({"content": [{"type": "text", "text": "done"}]}),
            };
            ok(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl Provider {
    fn with(habits: Value) -> Self {
        let (habits, mut world) = (Arc::new(Mutex::new(habits)), World::new());
        let own = habits.clone();
        let name = habits.lock().unwrap()["name"].as_str().unwrap_or("127.0.0.1").to_owned();
        let (_server, origin) = mock_at(
            &name,
            axum::Router::new().fallback(async move |request: Request| {
                let (parts, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
                answer(&mut own.lock().unwrap(), &parts, str::from_utf8(&body).unwrap())
            }),
        );
        world.env.push(("NO_PROXY", "127.0.0.1,localhost,intranet.test,10.1.2.3".into()));
        let url = format!("{origin}/mcp");
        world.configure(json!({"a": {"url": url}}), json!({}));
        Self { habits, world, url, _server }
    }

    /// Plays the browser. Gives what the command complained of.
    fn log_in(&self, flags: &[&str]) -> String {
        self.log_in_to("a", flags)
    }

    fn log_in_to(&self, server: &str, flags: &[&str]) -> String {
        let mut command = self.world.command(&[&["login", server], flags].concat());
        let mut login = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if let Some(url) = BufReader::new(login.stdout.as_mut().unwrap()).lines().nth(1) {
            // The command may exit before its page has been sent.
            let status = http().get(url.unwrap()).send().map(|page| page.status());
            assert!(status.is_err() || status.is_ok_and(|status| status.is_success()));
        }
        String::from_utf8(login.wait_with_output().unwrap().stderr).unwrap()
    }

    fn call(&self, tool: &str) -> String {
        text(&self.world.run(&["call", tool]).json()).to_owned()
    }
}

#[test]
fn o1_an_outage_is_named_and_loses_no_login() {
    let provider = Provider::with(json!({}));
    assert_eq!(provider.log_in(&[]), "");
    for (path, status) in [("well-known", 403), ("well-known", 404), ("well-known", 200), ("token", 503)] {
        provider.habits.lock().unwrap()["down"] = json!({"path": path, "status": status});
        assert_has(&provider.call("a__read"), &["Nothing ran", "provider is down"]);
    }
    provider.habits.lock().unwrap()["down"].take();
    assert_eq!(provider.call("a__read"), "done");
    provider.world.run(&["logout", "a"]);
    assert_has(&provider.call("a__read"), &["needs a login"]);
}

#[test]
fn o2_a_clients_secret_is_asked_for_and_kept() {
    let mut provider = Provider::with(json!({"client": "mine", "secret": "sesame"}));
    assert_has(&provider.log_in(&[]), &["--client-id", "--client-secret"]);
    assert_has(&provider.log_in(&["--client-id", "mine"]), &["--client-secret"]);
    assert_eq!(provider.log_in(&["--client-id", "mine", "--client-secret", "sesame"]), "");
    assert_eq!(
        [provider.call("a__read"), provider.log_in(&[]), provider.call("a__read")],
        ["done", "", "done"]
    );
    assert_eq!(provider.log_in(&["--client-id", "mine"]), "");
    provider.habits.lock().unwrap()["secret"] = "rotated".into();
    provider.world.env.push(("TOOLSIFT_CLIENT_SECRET", "rotated".into()));
    assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"]);
}

#[test]
fn o2_o4_o5_w5_each_kind_of_provider_gives_a_login_that_renews() {
    const DOCUMENT: &str = "https://client.example/toolsift.json";
    for (habits, flags) in [
        (json!({"secret": "from-registration"}), &[][..]),
        (json!({"localhost": true}), &[]),
        (json!({"localhost": true, "client": "mine"}), &["--client-id", "mine"]),
        (json!({"client": DOCUMENT}), &["--client-metadata-url", DOCUMENT]),
        (json!({"tenants": true}), &[]),
    ] {
        let provider = Provider::with(habits.clone());
        assert_eq!(
            [provider.log_in(flags), provider.call("a__read"), provider.call("a__read")],
            ["", "done", "done"],
            "{habits}"
        );
    }
}

#[test]
fn o6_a_missing_scope_is_named_and_can_be_added_while_serving() {
    let provider = Provider::with(json!({}));
    assert_eq!(provider.log_in(&[]), "");
    let mut client = provider.world.serve();
    let refused = client.call("a__write", json!({}));
    assert!(
        refusal(&refused).starts_with("Nothing ran")
            && text(&refused).ends_with("toolsift login a --scope write"),
        "{refused}"
    );
    assert_eq!(provider.log_in(&["--scope", "write"]), "");
    assert_eq!(
        ["a__read", "a__write"].map(|tool| text(&client.call(tool, json!({}))).to_owned()),
        ["done"; 2]
    );
}

/// At this provider a token is its scope, so the scope stands for the account.
#[test]
fn two_entries_with_one_url_have_their_own_accounts() {
    let provider = Provider::with(json!({"token": {"expires_in": 3600}}));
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
fn a_token_reply_that_strays_from_the_standard_gives_a_login() {
    for token in [
        json!({"expires_in": "3599"}),
        json!({"expires_in": "0"}),
        json!({"expires_in": 3599.5, "token_type": null, "scope": ["read"]}),
    ] {
        let provider = Provider::with(json!({"token": token}));
        assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{token}");
    }
}

#[test]
fn an_unset_variable_in_oauth_settings_stops_only_a_login() {
    let provider = Provider::with(json!({}));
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
        let mut provider = Provider::with(json!({"client": "mine", "secret": "sesame"}));
        provider.world.env.push(("SECRET", "sesame".into()));
        provider
            .world
            .configure(json!({"a": with(json!({"url": provider.url}), settings.clone())}), json!({}));
        assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{settings}");
        assert!(provider.habits.lock().unwrap()["redirected_to"].as_str().unwrap().ends_with(&redirect));
    }
}

#[test]
fn a_bearer_token_is_taken_in_any_hosts_spelling() {
    let mut provider = Provider::with(json!({}));
    provider.world.env.push(("MY_TOKEN", "read".into()));
    for settings in [json!({"bearerTokenEnv": "MY_TOKEN"}), json!({"bearerToken": "${MY_TOKEN}"})] {
        provider.world.configure(json!({"a": with(json!({"url": provider.url}), settings)}), json!({}));
        assert_eq!(provider.call("a__read"), "done");
    }
}

/// It runs itself again in a network of its own, where the loopback device has a private address too.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs unshare and ip, and the right to make namespaces"]
fn o5_a_provider_on_an_intranet_gives_a_login() {
    if std::env::var_os("IN_OWN_NETWORK").is_some() {
        for name in ["intranet.test", "10.1.2.3"] {
            let provider = Provider::with(json!({"name": name}));
            assert_eq!([provider.log_in(&[]), provider.call("a__read")], ["", "done"], "{name}");
        }
        return;
    }
    let world = World::new();
    let script = r#"ip link set lo up; ip address add 10.1.2.3/32 dev lo; mount --bind "$1" /etc/hosts; exec "$0" --ignored o5_a_provider"#;
    let mut again = std::process::Command::new("unshare");
    again
        .args(["--map-root-user", "--net", "--mount", "sh", "-ec", script])
        .arg(std::env::current_exe().unwrap());
    let output =
        Output::of(again.arg(world.write("hosts", "10.1.2.3 intranet.test\n")).env("IN_OWN_NETWORK", "1"));
    assert_has(&(output.stdout + &output.stderr), &["ok. 1 passed"]);
}
