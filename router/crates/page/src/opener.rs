//! Opens the page in a browser automatically, when a call waits for an approval that the user would otherwise
//! not see.

use std::{
    process::Stdio,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use futures::{StreamExt, future::ready, stream};
use tokio::sync::{OnceCell, broadcast::error::RecvError};
use toolsift_config::Environment;
use toolsift_core::{approvals::UnseenRequest, router::Router};

use super::{Page, approvals};

/// How long after a page was opened automatically no other page opens, if nobody looks at the opened page.
const AFTER_OPENING: Duration = Duration::from_secs(10 * 60);
/// How long after a tab's last poll no page opens automatically. A browser lets a hidden tab poll only once a
/// minute.
const AFTER_A_POLL: Duration = Duration::from_secs(75);
/// The most approval requests that are watched at the same time.
const MAX_WATCHED: usize = 64;
/// How long a browser's launcher has to fail, before the next launcher would be tried.
const LAUNCH_TIME: Duration = Duration::from_secs(1);

/// Watches for approval requests that the user has not seen, and opens the page for them. Dropping the future
/// also stops the page that the future started.
pub async fn open_when_needed(router: Arc<Router>) {
    if !toolsift_platform::has_desktop(&router.servers.environment()) {
        return;
    }
    let started = OnceCell::new();
    let open = async |UnseenRequest { id, grace }| {
        tokio::time::sleep(grace).await;
        // If a tab polled recently, wait until the quiet time from that poll has passed. A tab that polls
        // again meanwhile has shown the request, and a tab that was closed has not.
        let until = tokio::task::spawn_blocking(quiet_until).await??;
        tokio::time::sleep(time_left(until).filter(|left| *left <= AFTER_A_POLL).unwrap_or_default()).await;
        let shared = router.clone();
        let path = format!("/?request={id}");
        let is_due = tokio::task::spawn_blocking(move || {
            let is_enabled = shared.servers.catalog().settings.open_page;
            anyhow::Ok(is_enabled && approvals::find_waiting(&shared, &id)?.is_some() && claim(until)?)
        });
        if is_due.await?? {
            let (page, _) = started.get_or_try_init(|| Page::start(router.clone(), 0)).await?;
            let link = page.link(path);
            open_in_browser(link, &router.servers.environment()).await?;
        }
        anyhow::Ok(())
    };
    let requests = stream::unfold(router.approvals.unseen(), async |mut unseen| match unseen.recv().await {
        Err(RecvError::Closed) => None,
        received => Some((received.ok(), unseen)),
    });
    let mut outcomes = std::pin::pin!(requests.filter_map(ready).map(&open).buffer_unordered(MAX_WATCHED));
    while let Some(outcome) = outcomes.next().await {
        // The error is not logged, because it would quote the browser's command line, which contains the
        // login link. A host may show this log to its model.
        if outcome.is_err() {
            tracing::warn!("could not open the page for an approval; run `toolsift ui`");
        }
    }
}

/// Opens `link` on the desktop of the window that has this `environment`. On Linux, variables decide the desktop
/// and the browser, and those of the daemon may be another window's.
async fn open_in_browser(link: String, environment: &Environment) -> Result<()> {
    if !cfg!(target_os = "linux") {
        return Ok(tokio::task::spawn_blocking(|| open::that_detached(link)).await??);
    }
    for mut launcher in open::commands(&link) {
        launcher.env_clear().envs(&environment.variables);
        launcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let Ok(mut child) = toolsift_platform::spawn_detached(&mut launcher) else { continue };
        let (exited, exit) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || exited.send(child.wait().is_ok_and(|status| status.success())));
        // Some launchers run for as long as the browser does, so only a quick failure counts.
        if !matches!(tokio::time::timeout(LAUNCH_TIME, exit).await, Ok(Ok(false))) {
            return Ok(());
        }
    }
    anyhow::bail!("no launcher has worked")
}

/// Opens the marker file through which all of this user's toolsift processes coordinate. No process opens a
/// page before the file's modification time.
fn marker() -> std::io::Result<std::fs::File> {
    let folder = toolsift_platform::data_folder();
    std::fs::create_dir_all(&folder)?;
    std::fs::File::options().create(true).truncate(false).write(true).open(folder.join("page-open"))
}

fn quiet_until() -> Result<SystemTime> {
    Ok(marker()?.metadata()?.modified()?)
}

/// Returns the time left until `until`. Returns `None` if that time has passed, or is later than any process
/// would set, as after the clock was set back.
fn time_left(until: SystemTime) -> Option<Duration> {
    until.duration_since(SystemTime::now()).ok().filter(|left| *left <= AFTER_OPENING)
}

/// Claims the right to open a page. Returns true if the marker file's time is still `seen` and has passed. If
/// several processes try at once, only one succeeds.
fn claim(seen: SystemTime) -> Result<bool> {
    let file = marker()?;
    file.lock()?;
    let is_won =
        file.metadata()?.modified()? == seen && time_left(seen).is_none_or(|left| left.as_secs() == 0);
    if is_won {
        file.set_modified(SystemTime::now() + AFTER_OPENING)?;
    }
    Ok(is_won)
}

/// Records that a tab is open and in use, so that no process opens another page. Blocks on file I/O.
pub fn note_watching() {
    let _ = marker().and_then(|file| file.set_modified(SystemTime::now() + AFTER_A_POLL));
}
