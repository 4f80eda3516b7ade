//! OAuth logins, against a mock provider that can imitate the quirks of real providers.

mod credentials;
mod providers;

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

/// A mock MCP server with its OAuth provider, and a world that has this server as `a`. By default, tokens
/// expire at once, so every call refreshes the token. A token's text is the scope that was granted, and a
/// tool runs only if the token contains the tool's name.
struct Provider {
    /// The mock's options, which a test may change at any time. The mock also records `granted` (the scope)
    /// and `redirected_to` here.
    ///
    /// - `name`: the host name to listen on.
    /// - `client`: the only accepted client id. Setting it turns off dynamic registration.
    /// - `secret`: the client secret that the token endpoint demands.
    /// - `localhost`: if true, a redirect URI must use the name `localhost`.
    /// - `tenants`: if true, the issuer's URL has a tenant in it, as at Microsoft Entra.
    /// - `token`: fields that replace those of the token response.
    /// - `down`: a `path` whose requests fail, and the `status` that they get.
    quirks: Arc<Mutex<Value>>,
    world: World,
    url: String,
    _server: tokio::runtime::Runtime,
}

fn parse_query(query: &str) -> HashMap<String, String> {
    reqwest::Url::parse(&format!("http://h/?{query}")).unwrap().query_pairs().into_owned().collect()
}

/// Handles one request to the mock server or its provider.
fn respond(quirks: &mut Value, request: &axum::http::request::Parts, body: &str) -> Response {
    let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let (origin, path) = (format!("http://{}", header("host")), request.uri.path());
    let ok = |value| axum::Json::<Value>(value).into_response();
    let refuse = |code| (StatusCode::BAD_REQUEST, axum::Json(json!({"error": code}))).into_response();
    let is_wrong_callback = |uri: &str| quirks["localhost"] == true && !uri.starts_with("http://localhost:");
    let tenant =
        |name| if quirks["tenants"] == true { format!("{origin}/{name}/v2.0") } else { origin.clone() };
    match path {
        _ if quirks["down"]["path"].as_str().is_some_and(|down| path.contains(down)) => {
            (StatusCode::from_u16(quirks["down"]["status"].as_u64().unwrap() as u16).unwrap(), "<html>")
                .into_response()
        }
        "/.well-known/oauth-protected-resource/mcp" => ok(
            json!({"resource": format!("{origin}/mcp"), "authorization_servers": [tenant("common")], "scopes_supported": ["read"]}),
        ),
        _ if path.ends_with("/.well-known/openid-configuration") => ok(json!({
            "issuer": tenant("{tenantid}"), "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": quirks["client"].is_null().then(|| format!("{origin}/register")),
            "client_id_metadata_document_supported": true,
        })),
        "/register" => match serde_json::from_str::<Value>(body).unwrap()["redirect_uris"].take() {
            uris if is_wrong_callback(uris[0].as_str().unwrap()) => refuse("invalid_redirect_uri"),
            uris => {
                ok(json!({"client_id": "made", "client_secret": quirks["secret"], "redirect_uris": uris}))
            }
        },
        "/authorize" => {
            let query = parse_query(request.uri.query().unwrap());
            if is_wrong_callback(&query["redirect_uri"])
                || query["client_id"] != quirks["client"].as_str().unwrap_or("made")
            {
                return refuse("invalid_request");
            }
            let to =
                format!("{}?code=c&state={}&iss={}", query["redirect_uri"], query["state"], tenant("t1"));
            quirks["granted"] = query["scope"].clone().into();
            quirks["redirected_to"] = query["redirect_uri"].clone().into();
            Redirect::to(&to).into_response()
        }
        "/token" => {
            let given = base64::prelude::BASE64_STANDARD
                .decode(header("authorization").trim_start_matches("Basic "))
                .unwrap();
            if quirks["secret"].as_str().is_some_and(|secret| !given.ends_with(secret.as_bytes())) {
                return refuse("invalid_client");
            }
            let token = json!({"access_token": quirks["granted"], "token_type": "Bearer", "expires_in": 0, "refresh_token": "r"});
            ok(with(token, quirks.get("token").cloned().unwrap_or(json!({}))))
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
    fn new(quirks: Value) -> Self {
        let quirks = Arc::new(Mutex::new(quirks));
        let mut world = World::new();
        let shared_quirks = quirks.clone();
        let name = quirks.lock().unwrap()["name"].as_str().unwrap_or("127.0.0.1").to_owned();
        let (_server, origin) = mock_at(
            &name,
            axum::Router::new().fallback(async move |request: Request| {
                let (parts, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
                respond(&mut shared_quirks.lock().unwrap(), &parts, str::from_utf8(&body).unwrap())
            }),
        );
        world.env.push(("NO_PROXY", "127.0.0.1,localhost,intranet.test,10.1.2.3".into()));
        let url = format!("{origin}/mcp");
        world.configure(json!({"a": {"url": url}}), json!({}));
        Self { quirks, world, url, _server }
    }

    /// Runs `toolsift login a`, visits the printed URL as a browser would, and returns the command's stderr.
    fn log_in(&self, flags: &[&str]) -> String {
        self.log_in_to("a", flags)
    }

    fn log_in_to(&self, server: &str, flags: &[&str]) -> String {
        let mut command = self.world.command(&[&["login", server], flags].concat());
        let mut login = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if let Some(url) = BufReader::new(login.stdout.as_mut().unwrap()).lines().nth(1) {
            // The request may fail, because `toolsift login` can exit before it has sent its final page.
            let status = http().get(url.unwrap()).send().map(|page| page.status());
            assert!(status.is_err() || status.is_ok_and(|status| status.is_success()));
        }
        String::from_utf8(login.wait_with_output().unwrap().stderr).unwrap()
    }

    /// Runs `toolsift call` for `tool`, and returns the text of the result.
    fn call(&self, tool: &str) -> String {
        text(&self.world.run(&["call", tool]).json()).to_owned()
    }
}
