//! Finds the best tool for a request, and calls it. Arguments: CONFIG REQUEST JSON.

use std::io::Write;

use anyhow::{Context, Result};
use toolsift::{Config, Router};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = |position| std::env::args().nth(position).context("give CONFIG REQUEST JSON");
    let router = Router::new(Config::load(argument(1)?)?)?;
    let found = router.search(&argument(2)?, 5).await?;
    let best = found.tools.first().filter(|_| found.confident).context("no tool fits")?;
    let result = router.call(&best.name, serde_json::from_str(&argument(3)?)?).await;
    writeln!(std::io::stdout(), "{result}")?;
    router.shut_down().await;
    Ok(())
}
