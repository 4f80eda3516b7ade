//! Tests downloads against a mock hub on a loopback port.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc::{Receiver, channel},
    },
};

use super::*;

const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: u64) {}
    fn advance(&self, _: u64) {}
}

/// Starts an HTTP server that responds with `answer(request)`, where the request's head is in lower case.
/// Returns the server's URL and a channel of the requests.
fn server(answer: impl Fn(&str) -> String + Send + 'static) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let url = format!("http://{}", listener.local_addr().expect("a port"));
    let (seen, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(io::Result::ok);
            let request =
                lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").to_lowercase();
            let answer = answer(&request).replacen('\n', "\nconnection: close\n", 1).replace('\n', "\r\n");
            let _ = seen.send(request);
            let _ = write!(stream, "HTTP/1.1 {answer}");
        }
    });
    (url, requests)
}

/// Starts a mirror with one file, whose content is "abc". Like some real mirrors, it reports the commit only
/// in response to a HEAD request.
fn mirror(commit: &'static str) -> Hub<'static> {
    let (url, _) = server(move |request| match request {
        _ if !request.contains(" /org/model/resolve/main/weights ") => "404 No\n\n".into(),
        _ if request.starts_with("head") => {
            format!("200 OK\ncontent-length: 3\netag: \"{ABC_SHA256}\"\nx-repo-commit: {commit}\n\n")
        }
        _ if request.contains("range: bytes=1-") => "206 Part\n\nbc".into(),
        _ => "200 OK\n\nabc".into(),
    });
    Hub::new(&url, None, &Silent).expect("a hub")
}

/// Downloads the file `weights` into the `cache` folder, and returns the file's content.
async fn weights(hub: &Hub<'_>, cache: &Path) -> std::result::Result<String, String> {
    let repo = Repo::within(cache, "org/model");
    hub.fetch(&repo, &["weights"], &["absent"]).await.map_err(|error| error.to_string())?;
    Ok(fs::read_to_string(repo.snapshot().expect("a snapshot").join("weights")).expect("the file"))
}

#[tokio::test]
async fn a_download_resumes_and_a_damaged_one_starts_again() -> Result<()> {
    let hub = mirror("c0ffee");
    let cases = [("", false), ("a", false), ("xx", false), ("abc", false), ("x", true), ("abcd", true)];
    for (partial, is_damaged) in cases {
        let cache = tempfile::tempdir()?;
        let snapshot = cache.path().join("models--org--model/snapshots/c0ffee");
        fs::create_dir_all(&snapshot)?;
        fs::write(snapshot.join("weights.incomplete"), partial)?;
        if is_damaged {
            let result = weights(&hub, cache.path()).await;
            assert!(result.is_err_and(|error| error.contains("damaged")), "{partial}");
            assert_eq!(Repo::within(cache.path(), "org/model").snapshot(), None);
        }
        assert_eq!(weights(&hub, cache.path()).await?, "abc");
    }
    Ok(())
}

#[tokio::test]
async fn two_downloads_at_once_take_turns() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let hub = mirror("c0ffee");
    let (first, second) = tokio::join!(weights(&hub, cache.path()), weights(&hub, cache.path()));
    assert_eq!([first?, second?], ["abc", "abc"]);
    Ok(())
}

#[tokio::test]
async fn a_missing_file_or_a_path_for_a_commit_writes_nothing() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let repo = Repo::within(cache.path(), "org/model");
    assert!(mirror("c0ffee").fetch(&repo, &["weights", "absent"], &[]).await.is_err());
    assert_eq!(weights(&mirror("../.."), cache.path()).await, Err("the answer names no commit".into()));
    assert_eq!(cache.path().read_dir()?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn the_token_does_not_follow_a_file_to_another_host() -> Result<()> {
    let (cdn, at_cdn) = server(|_| "200 OK\n\nabc".into());
    let (url, at_hub) = server(move |request| match request.contains("/weights ") {
        true => format!("302 Found\nlocation: {cdn}/blob\nx-repo-commit: c0ffee\nx-linked-size: 3\n\n"),
        false => "404 No\n\n".into(),
    });
    let cache = tempfile::tempdir()?;
    let hub = Hub::new(&url, Some("secret".into()), &Silent)?;
    assert_eq!(weights(&hub, cache.path()).await?, "abc");
    let with_token = |seen: Receiver<String>| Vec::from_iter(seen.try_iter().map(|r| r.contains("secret")));
    assert_eq!((with_token(at_hub), with_token(at_cdn)), (vec![true; 3], vec![false]));
    Ok(())
}

#[tokio::test]
async fn a_busy_hub_is_asked_again_but_not_for_ever() -> Result<()> {
    for (refusals, expected_requests) in [(2, 3), (usize::MAX, 6)] {
        let count = AtomicUsize::new(0);
        let (url, requests) = server(move |_| match count.fetch_add(1, Ordering::SeqCst) < refusals {
            true => "429 Busy\nretry-after: 0\n\n".into(),
            false => "200 OK\n\n".into(),
        });
        let response = Hub::new(&url, None, &Silent)?.send(Method::HEAD, url.parse()?, 0).await?;
        assert_eq!(response.status().is_success(), refusals == 2);
        assert_eq!(requests.try_iter().count(), expected_requests);
    }
    Ok(())
}

#[tokio::test]
async fn the_default_model_is_fetched_only_at_its_pinned_revision() -> Result<()> {
    for commit in [DEFAULT_REVISION, "c0ffee"] {
        let (url, requests) =
            server(move |_| format!("200 OK\nx-linked-size: 3\nx-repo-commit: {commit}\n\nabc"));
        let cache = tempfile::tempdir()?;
        let repo = Repo::within(cache.path(), DEFAULT_MODEL);
        let fetched = Hub::new(&url, None, &Silent)?.fetch(&repo, &["weights"], &[]).await;
        assert!(requests.recv()?.contains(&format!("/resolve/{DEFAULT_REVISION}/weights ")));
        assert_eq!(fetched.is_ok(), commit == DEFAULT_REVISION);
        assert_eq!(repo.snapshot().is_some_and(|folder| folder.join("weights").exists()), fetched.is_ok());
    }
    Ok(())
}
