//! The command line.

/// Like `bail!`, for an error that is the user's to fix.
macro_rules! bail_usage {
    ($($message:tt)+) => {
        return Err($crate::commands::usage(anyhow::anyhow!($($message)+)))
    };
}

mod approvals;
mod approve;
mod audit;
mod call;
mod copy;
mod enrich;
mod eval;
mod find;
mod from_registry;
mod install;
mod learned;
mod lint;
mod list;
mod login;
mod output;
mod saving;
mod search;
mod secret;
mod serve;
mod servers;
mod stats;
mod status;
mod ui;
mod uninstall;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};
use clap::{Args, CommandFactory, Parser, Subcommand};
use output::say;
use toolsift_config::{Config, Purpose};
use toolsift_core::{router::Router, script};
use toolsift_store::Store;
use toolsift_util::text;

/// One MCP server in front of many: shows the model only the tools that fit, and forwards calls.
#[derive(Parser)]
#[command(name = "toolsift", version)]
struct Cli {
    #[command(flatten)]
    source: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

/// Where the tools come from.
#[derive(Args, Default)]
struct GlobalOptions {
    /// The mcpServers file [default: toolsift.json in your config folder]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Source")]
    config: Option<PathBuf>,
    /// A saved catalog to use instead; no server is started
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "config", help_heading = "Source")]
    catalog: Option<PathBuf>,
    /// Use this profile of the config
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "catalog", help_heading = "Source")]
    profile: Option<String>,
    /// A postgres:// URL, for replicas [default: the config's, or SQLite in your data folder]
    #[arg(long, global = true, value_name = "URL", help_heading = "Source")]
    store: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Move an application's servers behind toolsift
    Install(install::Install),
    /// Move them back
    Uninstall(install::Target),
    /// Search the MCP Registry for a server
    Find(find::Find),
    /// Add a server to the config
    Add(Box<servers::Add>),
    /// Remove a server from the config
    Remove { name: String },
    /// Keep keys in the system's keychain, for ${keychain:NAME} in a config
    #[command(subcommand)]
    Secret(secret::Secret),
    /// Log in to a remote server with OAuth
    Login(login::Login),
    /// Forget a server's login
    Logout { server: String },
    /// Run the proxy, over stdio or HTTP
    Serve(serve::Serve),
    /// Rank the tools for a query
    Search(search::SearchCommand),
    /// Call a tool, and print its result as JSON
    Call(call::CallCommand),
    /// Show the servers and their tools as last stored, starting nothing
    List(list::List),
    /// Connect to every server, index it, and show what is wrong
    Status(status::Status),
    /// Print the live catalog, in the form that --catalog reads
    Catalog,
    /// Measure how often the right tool is picked
    Eval(eval::Eval),
    /// Find tools that are hard to pick or costly, and overrides that would help
    Lint(lint::Lint),
    /// Have a language model write phrasings for the tools that have none
    Enrich(enrich::Enrich),
    /// Approve calls that are waiting, and accept changes to tools
    Approve,
    /// List the standing approvals, or take them back
    Approvals(approvals::Approvals),
    /// Open the local page: approvals, servers, search and activity
    Ui(ui::Ui),
    /// Show or export recent calls and refusals
    Audit(audit::Audit),
    /// Show the most used and never used tools, failures, and tokens saved
    Stats(stats::Stats),
    /// Show or reset what searches have learned from use
    Learned(learned::Learned),
    /// Copy a SQLite file into the store: to move to PostgreSQL, or to recover from damage
    CopyStore(copy::CopyStore),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Marks an error as the user's to fix, which is exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct UsageError(anyhow::Error);

fn usage(error: anyhow::Error) -> anyhow::Error {
    UsageError(error).into()
}

impl GlobalOptions {
    fn path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| toolsift_platform::environment().default_config)
    }

    fn config(&self) -> Result<Config> {
        let path = self.path();
        if self.config.is_none() && !path.exists() {
            let advice =
                "run `toolsift install` or `toolsift add`, or name your mcpServers file with --config";
            bail_usage!(
                "there is no config at {}; {advice}{}",
                path.display(),
                servers::other_configs(&path)
            );
        }
        let config = toolsift_install::load_config(&path).map_err(usage)?;
        let profiles = &config.settings.profiles;
        if let Some(name) = &self.profile
            && config.path.is_some()
            && !profiles.contains_key(name)
        {
            let hint = text::did_you_mean(name, profiles.keys().map(String::as_str));
            bail_usage!("there is no profile \"{name}\"{hint}");
        }
        Ok(Config { profile: self.profile.clone(), ..config })
    }

    fn store_for(&self, config: &Config) -> Result<Arc<Store>> {
        // Not left to clap, which would quote a wrong URL, password and all.
        let given = self.store.as_deref().map(str::parse).transpose();
        let given = given.map_err(|mistake| usage(anyhow!("--store: {mistake}")))?;
        Store::open(given.as_ref().or(config.settings.store.as_ref()))
    }

    /// Only the default config may be missing.
    fn config_if_any(&self) -> Result<Config> {
        if self.config.is_some() || self.path().exists() {
            self.config()
        } else {
            Ok(Config::for_missing_file(self.path()))
        }
    }

    /// For the commands that need no servers, and so no config.
    fn store(&self) -> Result<Arc<Store>> {
        self.store_for(&if self.store.is_none() { self.config_if_any()? } else { Config::default() })
    }

    fn router(&self, purpose: Purpose) -> Result<Arc<Router>> {
        match (&self.catalog, &self.config) {
            (Some(_), Some(_)) => Err(usage(anyhow!("give --config or --catalog, not both"))),
            (Some(path), None) => {
                Router::from_saved(path, Arc::default(), self.store_for(&Config::default())?, purpose)
                    .map_err(usage)
            }
            (None, _) => {
                let config = if purpose == Purpose::Page { self.config_if_any()? } else { self.config()? };
                let store = self.store_for(&config)?;
                Ok(Router::new(config, store, purpose))
            }
        }
    }

    /// A command's router with these servers alone, or with all if none is named.
    fn router_of(&self, names: &[String]) -> Result<Arc<Router>> {
        if names.is_empty() {
            return self.router(Purpose::Command);
        }
        let mut config = self.config()?;
        let known = || {
            config
                .servers
                .iter()
                .map(|server| &server.name)
                .chain(config.skipped.iter().map(|(name, _)| name))
        };
        if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
            bail_usage!(
                "there is no server called {name}{}{}",
                text::did_you_mean(name, known().map(String::as_str)),
                servers::other_configs(&self.path())
            );
        }
        config.servers.retain(|server| names.contains(&server.name));
        config.skipped.retain(|(name, _)| names.contains(name));
        let store = self.store_for(&config)?;
        Ok(Router::new(config, store, Purpose::Command))
    }

    /// Runs a command on a router, and stops its servers however the command ends.
    async fn with_router<T>(&self, command: impl AsyncFnOnce(&Arc<Router>) -> Result<T>) -> Result<T> {
        let router = self.router(Purpose::Command)?;
        let outcome = command(&router).await;
        router.shut_down().await;
        outcome
    }
}

async fn run(Cli { source, command }: Cli) -> Result<ExitCode> {
    match command {
        Command::Install(install) => install.run(&source).await,
        Command::Uninstall(target) => uninstall::run(target, &source),
        Command::Secret(secret) => secret.run(&source),
        Command::Find(find) => find.run(&source).await,
        Command::Add(add) => add.run(&source).await,
        Command::Remove { name } => servers::remove(&source.path(), &name),
        Command::Login(login) => login.run(&source.config()?).await,
        Command::Logout { server } => login::log_out(&source.config()?, &server),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "toolsift", &mut script);
            Ok(say(text::from_bytes(script)).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Serve(serve) => serve.run(&source).await,
        Command::Search(search) => source.with_router(async |router| search.run(router).await).await,
        Command::Call(call) => source.with_router(async |router| call.run(router).await).await,
        Command::List(list) => list.run(&source).await,
        Command::Status(status) => status.run(&source).await,
        Command::Catalog => source.with_router(print_catalog).await,
        Command::Eval(eval) => eval.run(&source).await,
        Command::Lint(lint) => source.with_router(async |router| lint.run(router).await).await,
        Command::Enrich(enrich) => source.with_router(async |router| enrich.run(router).await).await,
        Command::Approve => source.with_router(async |router| approve::run(router, &source)).await,
        Command::Approvals(approvals) => approvals.run(&source),
        Command::Ui(ui) => ui.run(&source).await,
        Command::Audit(audit) => audit.run(&*source.store()?),
        Command::Stats(stats) => source.with_router(async |router| stats.run(router).await).await,
        Command::Learned(learned) => learned.run(&*source.store()?),
        Command::CopyStore(copy) => copy.run(&*source.store()?),
    }
}

async fn print_catalog(router: &Arc<Router>) -> Result<ExitCode> {
    let catalog = router.servers.freshly_listed(&router.local).await;
    say(text::escape_unprintable(&serde_json::to_string_pretty(&catalog.to_saved())?))?;
    Ok(output::success(router.servers.health(&catalog).iter().all(|health| health.fresh)))
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == script::engine::ARGUMENT) {
        return script::engine::main();
    }
    #[cfg(target_os = "linux")]
    if std::env::args_os().nth(1).is_some_and(|argument| argument == toolsift_sandbox::inside::ARGUMENT) {
        return toolsift_sandbox::inside::main();
    }
    toolsift_platform::use_own_program();
    let cli = Cli::parse();
    let serves_many = matches!(&cli.command, Command::Serve(serve) if serve.http.is_some());
    let _telemetry = output::start_telemetry(&cli.command);
    toolsift_platform::raise_file_limit();
    // One client is served soonest on one thread, where no wake-up crosses cores.
    let mut builder = if serves_many {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let outcome = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A read of stdin cannot be interrupted.
        runtime.shutdown_background();
        toolsift_platform::ProcessGroup::wait_for_spawn();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // Whoever read the output has seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
