//! `toolsift ui`, which serves the local web page and prints a link that logs in to it.

use std::{io::IsTerminal, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Args;
use tokio::io::{AsyncBufReadExt, BufReader};
use toolsift_config::Purpose;
use toolsift_core::router::Router;
use toolsift_page::Page;

use super::{GlobalOptions, output::say};

#[derive(Args)]
pub struct UiCommand {
    /// The port on 127.0.0.1 [default: any]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the login link
    #[arg(long)]
    no_browser: bool,
}

impl UiCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let router = options.router(Purpose::Page)?;
        let outcome = tokio::select! {
            biased;
            () = toolsift_platform::termination() => Ok(()),
            outcome = self.serve(&router) => outcome,
        };
        router.shut_down().await;
        outcome.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(self, router: &Arc<Router>) -> Result<()> {
        let (page, _serving) = Page::start(router.clone(), self.port.unwrap_or(0)).await?;
        page.prepare().await;
        let link = page.link("/".into());
        say(&link)?;
        if !self.no_browser && toolsift_platform::has_desktop(&router.servers.environment()) {
            let _ = open::that_detached(&link);
        }
        if std::io::stdin().is_terminal() {
            eprintln!(
                "The link logs in once, within two minutes. Enter prints another, and Ctrl-C stops the page."
            );
            let mut lines = BufReader::new(tokio::io::stdin()).lines();
            while let Ok(Some(_)) = lines.next_line().await {
                say(page.link("/".into()))?;
            }
        }
        std::future::pending().await
    }
}
