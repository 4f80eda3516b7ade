//! Lets `benches/interfaces.py` time the library. The only argument is a config's path.
//!
//! Each line of stdin is `search QUERY` or `call NAME`. The answer is a line with the time taken, in milliseconds.

use std::{io::Write, time::Instant};

use anyhow::{Context, Result, ensure};
use toolsift::{Config, Router};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let router = Router::new(Config::load(std::env::args().nth(1).context("give a config")?)?)?;
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let line = line?;
        let (verb, subject) = line.split_once(' ').context("give a verb and its subject")?;
        let began = Instant::now();
        if verb == "search" {
            ensure!(router.search(subject, 10).await?.degraded.is_none(), "the ranking is degraded");
        } else {
            let result = router.call(subject, serde_json::json!({})).await;
            ensure!(result["isError"].is_null(), "the call failed: {result}");
        }
        writeln!(std::io::stdout(), "{}", began.elapsed().as_secs_f64() * 1000.0)?;
    }
    router.shut_down().await;
    Ok(())
}
