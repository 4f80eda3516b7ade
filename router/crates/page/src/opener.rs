//! Opening the page by itself, for a request that the user would not see otherwise.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use futures::{StreamExt, stream};
use tokio::sync::{OnceCell, broadcast::error::RecvError};
use toolsift_core::{approvals::Unseen, router::Router};

use super::Page;

/// How long no other page opens, after one that nobody looks at.
const AFTER_OPENING: Duration = Duration::from_secs(10 * 60);
/// The same, after a tab's last poll. A browser lets a hidden tab poll once a minute.
const AFTER_A_POLL: Duration = Duration::from_secs(75);
const WATCHED_AT_ONCE: usize = 64;

/// Runs until it is dropped, and with it the page that it has started.
pub async fn open_when_needed(router: Arc<Router>) {
    if !toolsift_platform::has_desktop() {
        return;
    }
    let started = OnceCell::new();
    let open = async |Unseen { id, grace }| {
        tokio::time::sleep(grace).await;
        // A tab that has just been closed has not shown this request. One that polls meanwhile has.
        let until = tokio::task::spawn_blocking(quiet_until).await??;
        tokio::time::sleep(time_left(until).filter(|left| *left <= AFTER_A_POLL).unwrap_or_default()).await;
        let (own, wanted) = (router.clone(), id.clone());
        let is_due = tokio::task::spawn_blocking(move || {
            let is_wanted = own.servers.catalog().settings.open_page;
            anyhow::Ok(
                is_wanted && own.approvals.waiting()?.iter().any(|call| call.id() == wanted) && claim(until)?,
            )
        });
        if is_due.await?? {
            let (page, _) = started.get_or_try_init(|| Page::start(router.clone(), 0)).await?;
            let link = page.link(format!("/?request={id}"));
            tokio::task::spawn_blocking(|| open::that_detached(link)).await??;
        }
        anyhow::Ok(())
    };
    let requests = stream::unfold(router.approvals.unseen(), async |mut unseen| {
        loop {
            match unseen.recv().await {
                Ok(request) => return Some((request, unseen)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    });
    let mut outcomes = std::pin::pin!(requests.map(&open).buffer_unordered(WATCHED_AT_ONCE));
    while let Some(outcome) = outcomes.next().await {
        // The error would quote the browser's command, and so the link. A host may show this log to its model.
        if outcome.is_err() {
            tracing::warn!("could not open the page for an approval; run `toolsift ui`");
        }
    }
}

/// This user's processes agree through a file, whose time of change says until when none opens a page.
fn marker() -> std::io::Result<std::fs::File> {
    let folder = toolsift_platform::data_folder();
    std::fs::create_dir_all(&folder)?;
    std::fs::File::options().create(true).truncate(false).write(true).open(folder.join("page-open"))
}

fn quiet_until() -> Result<SystemTime> {
    Ok(marker()?.metadata()?.modified()?)
}

/// None if it is further off than any process puts it, as after a clock was set back.
fn time_left(until: SystemTime) -> Option<Duration> {
    until.duration_since(SystemTime::now()).ok().filter(|left| *left <= AFTER_OPENING)
}

/// True if the marker is still as it was `seen`, and has run out. Of the processes that try at once, one wins.
fn claim(seen: SystemTime) -> Result<bool> {
    let file = marker()?;
    file.lock()?;
    let is_won =
        file.metadata()?.modified()? == seen && time_left(seen).is_none_or(|left| left.as_secs() == 0);
    is_won.then(|| file.set_modified(SystemTime::now() + AFTER_OPENING)).transpose()?;
    Ok(is_won)
}

/// A tab is open, and in use. Blocks.
pub fn note_watching() {
    let _ = marker().and_then(|file| file.set_modified(SystemTime::now() + AFTER_A_POLL));
}
