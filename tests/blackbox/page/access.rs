//! Who can read the page and act through it.

use reqwest::blocking::RequestBuilder;

use super::{Visit, browser, header};
use crate::support::*;

/// Returns a world in which one call waits for approval, and a browser that is logged in to its page.
fn visit_with_waiting_call() -> (World, Visit) {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirmWrites": true}));
    world.run(&["call", "a__run"]);
    let visit = Visit::new(&world);
    (world, visit)
}

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[test]
fn the_login_link_is_on_loopback_and_works_only_once() {
    let (_world, visit) = visit_with_waiting_call();
    assert!(visit.origin.starts_with("http://127.0.0.1:"));
    assert_eq!(status(browser().get(&visit.link)), 401);
}

#[test]
fn only_the_logged_in_browser_can_read_the_page() {
    let (_world, visit) = visit_with_waiting_call();
    for path in [
        "/",
        "/servers",
        "/search?q=run",
        "/activity",
        &format!("/arguments?request={}", visit.first_card("call")),
    ] {
        let wrong_cookie =
            browser().get(format!("{}{path}", visit.origin)).header("cookie", format!("{}0", visit.cookie));
        let rebound = visit.get(path).header("host", "127.0.0.1.example.test");
        let foreign = visit.get(path).header("origin", "http://127.0.0.1:1");
        let embedded =
            visit.get(path).header("sec-fetch-site", "same-site").header("sec-fetch-dest", "iframe");
        assert_eq!(
            [visit.get(path), wrong_cookie, rebound, foreign, embedded].map(status),
            [200, 401, 403, 403, 403],
            "{path}"
        );
    }
}

#[test]
fn every_response_has_a_strict_content_policy_and_is_not_cached() {
    let (_world, visit) = visit_with_waiting_call();
    for response in [visit.get("/"), browser().get(&visit.link), visit.get("/none")]
        .map(|request| request.send().unwrap())
    {
        let policy = header(&response, "content-security-policy");
        assert_has(&policy, &["default-src 'none'", "frame-ancestors 'none'"]);
        assert!(!policy.contains("unsafe") && header(&response, "cache-control") == "no-store");
    }
}

#[test]
fn only_the_logged_in_browser_can_approve_a_call() {
    let (world, visit) = visit_with_waiting_call();
    let approval = json!({"action": "answer", "subject": visit.first_card("call"), "choice": "always"});
    let [cookie, origin, key] = visit.credentials();
    let forged = [&[origin, key][..], &[cookie, origin], &[cookie, key], &[cookie, key, ("origin", "null")]];
    assert_eq!(forged.map(|headers| visit.post(&approval, headers).status().as_u16()), [401, 401, 403, 403]);
    assert!(world.run(&["call", "a__run"]).code == 1 && !visit.html("/").contains(&visit.key));
    assert_eq!([(); 2].map(|()| visit.post(&approval, &visit.credentials()).status().as_u16()), [200, 409]);
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
}

#[test]
fn the_cookie_without_the_key_reveals_no_data() {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirmWrites": true}));
    world.run(&["call", "a__run", r#"{"to": "zebra"}"#]);
    let visit = Visit::new(&world);
    let exact = format!("/arguments?request={}", visit.first_card("call"));
    let frame = visit.navigate("/").send().unwrap().text().unwrap();
    assert!(!frame.contains("zebra") && !frame.contains("a__run") && !frame.contains(&visit.key));
    for path in ["/", "/servers?server=a", "/search?q=run", "/activity", &exact] {
        assert_ne!(visit.html(path), frame);
        assert_eq!(visit.navigate(path).send().unwrap().text().unwrap(), frame);
        assert_eq!(visit.navigate(path).header("x-toolsift-key", "guess").send().unwrap().status(), 401);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, and setpriv and curl"]
fn another_user_cannot_log_in_with_the_link() {
    use std::io::{BufRead, BufReader};

    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut page =
        Process(world.command(&["ui", "--no-browser"]).stdout(std::process::Stdio::piped()).spawn().unwrap());
    let link = BufReader::new(page.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut as_nobody = std::process::Command::new("setpriv");
    as_nobody.args([
        "--reuid=65534",
        "curl",
        "--noproxy",
        "*",
        "-so",
        "/dev/null",
        "-w",
        "%{http_code}",
        &link,
    ]);
    assert_eq!(CommandOutput::capture(&mut as_nobody).stdout, "401");
    Visit::log_in(&link);
}

#[test]
fn secrets_stay_masked_on_every_screen() {
    const SECRET: &str = "sesame-of-the-server";
    let world = World::new();
    let with_secret = |entry| with(entry, json!({"env": {"API_KEY": SECRET}}));
    let leaky = world.upstream("a", json!({"tools": [tool("run", &format!("Runs with {SECRET}"))]}));
    let dying = world.upstream("d", json!({"die_saying": format!("no licence for {SECRET}")}));
    world
        .configure(json!({"a": with_secret(leaky), "d": with_secret(dying)}), json!({"confirmWrites": true}));
    let visit = Visit::new(&world);
    eventually("the servers are tried", || {
        visit.html("/servers").contains("no licence") && visit.html("/search?q=runs").contains("a__run")
    });
    world.run(&[
        "call",
        "a__run",
        &json!({"note": SECRET, "password": "open sesame", "to": "bob\u{202e}\u{200b}"}).to_string(),
    ]);
    for path in ["/", "/servers", "/servers?server=a", "/search?q=runs", "/activity"] {
        let html = visit.html(path);
        assert!(html.contains("***") && !html.contains("sesame"), "{path}: {html}");
    }
    assert_has(
        &visit.html("/"),
        &["bob\\u202e\\u200b", "See the exact arguments", "which this call would send"],
    );
    let exact = visit.html(&format!("/arguments?request={}", visit.first_card("call")));
    assert_eq!(exact, r#"{"note":"***","password":"open sesame","to":"bob\u202e\u200b"}"#);
}
