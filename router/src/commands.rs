//! Parses the command line and runs the chosen subcommand. Start reading at [`main`] and [`run`].
//!
//! A *host* is the user's app, such as Cursor. An *entry* is a server's object in the config. The *store* is
//! toolsift's database. Doc comments on clap's structs and enums are the `--help` text.

/// Returns early like `bail!`, with a [`UsageError`].
macro_rules! bail_usage {
    ($($message:tt)+) => {
        return Err($crate::commands::usage_error(anyhow::anyhow!($($message)+)))
    };
}

mod approvals;
mod approve;
mod audit;
mod call;
mod copy;
mod daemon;
mod describe;
mod enrich;
mod eval;
mod find;
mod from_registry;
mod install;
mod language_model;
mod learned;
mod lint;
mod list;
mod login;
mod output;
mod run;
mod saving;
mod search;
mod secret;
mod serve;
mod servers;
mod shell;
mod stats;
mod status;
mod ui;
mod uninstall;

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};
use clap::{Args, CommandFactory, Parser, Subcommand};
use output::{finish, say};
use tokio::runtime::Builder;
use toolsift_config::{Config, Purpose};
use toolsift_core::{router::Router, script};
use toolsift_relay::{Address, DAEMON_ARGUMENT, LAUNCHER_ARGUMENT};
use toolsift_store::Store;
use toolsift_telemetry::LogFormat;
use toolsift_util::text;
use tracing::level_filters::LevelFilter;

/// One MCP server in front of many: shows the model only the tools that fit, and forwards calls.
#[derive(Parser)]
#[command(name = "toolsift", version)]
struct Cli {
    #[command(flatten)]
    options: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

/// The flags that every subcommand accepts, which choose the source of the tools and the store.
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
    /// Work in this process, even if the config turns the daemon on
    #[arg(long, global = true, help_heading = "Source")]
    no_daemon: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Move an application's servers behind toolsift
    Install(install::InstallCommand),
    /// Move an application's servers back, which undoes install
    Uninstall(install::HostTarget),
    /// Search the MCP Registry for a server
    Find(find::FindCommand),
    /// Add a server to the config
    Add(Box<servers::AddCommand>),
    /// Remove a server from the config
    Remove { name: String },
    /// Keep keys in the system's keychain, for ${keychain:NAME} in a config
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Log in to a remote server with OAuth
    Login(login::LoginCommand),
    /// Forget a server's login
    Logout { server: String },
    /// Run the proxy, over stdio or HTTP
    Serve(serve::ServeCommand),
    /// Rank the tools for a query
    Search(search::SearchCommand),
    /// Show the descriptions and the arguments of tools
    Describe(describe::DescribeCommand),
    /// Call a tool, and print its result
    Call(call::CallCommand),
    /// Run a script that calls tools, and print what it returns
    Run(run::RunCommand),
    /// Show or stop the background process that windows and commands share
    #[command(subcommand)]
    Daemon(daemon::DaemonCommand),
    /// Show the servers and their tools as last stored, starting nothing
    List(list::ListCommand),
    /// Connect to every server, index it, and show what is wrong
    Status(status::StatusCommand),
    /// Print the live catalog, in the form that --catalog reads
    Catalog,
    /// Measure how often the right tool is picked
    Eval(eval::EvalCommand),
    /// Find tools that are hard to pick or costly, and overrides that would help
    Lint(lint::LintCommand),
    /// Have a language model write phrasings for the tools that have none
    Enrich(enrich::EnrichCommand),
    /// Approve calls that are waiting, and accept changes to tools
    Approve,
    /// List the standing approvals, or revoke them
    Approvals(approvals::ApprovalsCommand),
    /// Open the local page: approvals, servers, search and activity
    Ui(ui::UiCommand),
    /// Show or export recent calls and refusals
    Audit(audit::AuditCommand),
    /// Show the most used and never used tools, failures, and tokens saved
    Stats(stats::StatsCommand),
    /// Show or reset what searches have learned from use
    Learned(learned::LearnedCommand),
    /// Copy a SQLite file into the store: to move to PostgreSQL, or to recover from damage
    CopyStore(copy::CopyStoreCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// An error that the user must fix, such as a wrong flag or config. The process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct UsageError(anyhow::Error);

fn usage_error(error: anyhow::Error) -> anyhow::Error {
    UsageError(error).into()
}

impl GlobalOptions {
    /// Returns the path of the config file, which may not exist.
    fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| toolsift_platform::environment().default_config)
    }

    /// Loads the config file, and selects the profile that `--profile` names.
    fn config(&self) -> Result<Config> {
        let path = self.config_path();
        if self.config.is_none() && !path.exists() {
            let advice =
                "run `toolsift install` or `toolsift add`, or name your mcpServers file with --config";
            let hint = servers::other_configs_hint(&path);
            bail_usage!("there is no config at {}; {advice}{hint}", path.display());
        }
        let config = toolsift_install::load_config(&path).map_err(usage_error)?;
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

    /// Returns the address of the daemon that this process must use for `config`, if it must use one.
    fn daemon_address(&self, config: &Config) -> Option<Address> {
        if self.no_daemon { None } else { Address::for_config(config, self.store.as_deref()) }
    }

    /// Opens the store that `--store` names, or else the store of `config`.
    fn store_for(&self, config: &Config) -> Result<Arc<Store>> {
        // The URL is parsed here, because clap's error would quote a wrong URL with its password.
        let given = self.store.as_deref().map(str::parse).transpose();
        let given = given.map_err(|mistake| usage_error(anyhow!("--store: {mistake}")))?;
        Store::open(given.as_ref().or(config.settings.store.as_ref()))
    }

    /// Loads the config, or returns an empty config if `--config` is absent and the default file is missing.
    fn config_if_any(&self) -> Result<Config> {
        if self.config.is_some() || self.config_path().exists() {
            self.config()
        } else {
            Ok(Config::for_missing_file(self.config_path(), toolsift_platform::environment()))
        }
    }

    /// Opens the store for a command that needs no servers, and so works without a config file.
    fn store(&self) -> Result<Arc<Store>> {
        self.store_for(&if self.store.is_none() { self.config_if_any()? } else { Config::default() })
    }

    /// Creates a router for the saved catalog that `--catalog` names, or else for the config's servers.
    fn router(&self, purpose: Purpose) -> Result<Arc<Router>> {
        let Some(catalog) = &self.catalog else {
            let config = if purpose == Purpose::Page { self.config_if_any()? } else { self.config()? };
            return self.router_for_config(config, purpose);
        };
        if self.config.is_some() {
            bail_usage!("give --config or --catalog, not both");
        }
        let store = self.store_for(&Config::default())?;
        Router::from_saved(catalog, Arc::default(), store, purpose).map_err(usage_error)
    }

    fn router_for_config(&self, config: Config, purpose: Purpose) -> Result<Arc<Router>> {
        let store = self.store_for(&config)?;
        Ok(Router::new(config, store, purpose))
    }

    /// Creates a command's router with only the named servers, or with all servers if `names` is empty.
    fn router_for_servers(&self, names: &[String]) -> Result<Arc<Router>> {
        if names.is_empty() {
            return self.router(Purpose::Command);
        }
        let mut config = self.config()?;
        let skipped = config.skipped.iter().map(|(name, _)| name);
        let known: Vec<_> = config.servers.iter().map(|server| &server.name).chain(skipped).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            let hint = text::did_you_mean(name, known.iter().map(|known| known.as_str()));
            let other_configs = servers::other_configs_hint(&self.config_path());
            bail_usage!("there is no server called {name}{hint}{other_configs}");
        }
        config.servers.retain(|server| names.contains(&server.name));
        config.skipped.retain(|(name, _)| names.contains(name));
        self.router_for_config(config, Purpose::Command)
    }

    /// Runs a command on a new router, and stops the router's servers whether or not the command succeeds.
    async fn with_router<T>(&self, command: impl AsyncFnOnce(&Arc<Router>) -> Result<T>) -> Result<T> {
        let router = self.router(Purpose::Command)?;
        let outcome = command(&router).await;
        router.shut_down().await;
        outcome
    }
}

async fn run(Cli { options, command }: Cli) -> Result<ExitCode> {
    match command {
        Command::Install(install) => install.run(&options).await,
        Command::Uninstall(target) => uninstall::run(target, &options).await,
        Command::Secret(secret) => secret.run(&options),
        Command::Find(find) => find.run(&options).await,
        Command::Add(add) => add.run(&options).await,
        Command::Remove { name } => servers::remove(&options.config_path(), &name),
        Command::Login(login) => login.run(&options.config()?).await,
        Command::Logout { server } => login::log_out(&options.config()?, &server),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "toolsift", &mut script);
            finish(text::from_bytes(script))
        }
        Command::Serve(serve) => serve.run(&options).await,
        Command::Search(search) => search.run(&options).await,
        Command::Describe(describe) => describe.run(&options).await,
        Command::Call(call) => call.run(&options).await,
        Command::Run(run) => run.run(&options).await,
        Command::Daemon(daemon) => daemon.run(&options).await,
        Command::List(list) => list.run(&options).await,
        Command::Status(status) => status.run(&options).await,
        Command::Catalog => options.with_router(print_catalog).await,
        Command::Eval(eval) => eval.run(&options).await,
        Command::Lint(lint) => options.with_router(async |router| lint.run(router).await).await,
        Command::Enrich(enrich) => options.with_router(async |router| enrich.run(router).await).await,
        Command::Approve => options.with_router(async |router| approve::run(router, &options)).await,
        Command::Approvals(approvals) => approvals.run(&options),
        Command::Ui(ui) => ui.run(&options).await,
        Command::Audit(audit) => audit.run(&*options.store()?),
        Command::Stats(stats) => options.with_router(async |router| stats.run(router).await).await,
        Command::Learned(learned) => learned.run(&*options.store()?),
        Command::CopyStore(copy) => copy.run(&*options.store()?),
    }
}

/// Prints the live catalog as JSON. The exit status is 1 if any server did not list its tools just now.
async fn print_catalog(router: &Arc<Router>) -> Result<ExitCode> {
    let catalog = router.servers.freshly_listed(&router.local).await;
    say(text::escape_unprintable(&serde_json::to_string_pretty(&catalog.to_saved())?))?;
    Ok(output::exit_code(router.servers.health(&catalog).iter().all(|health| health.fresh)))
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // toolsift starts its own binary as a helper process, with a special first argument.
    let first_argument = std::env::args_os().nth(1).unwrap_or_default();
    if first_argument == script::engine::ARGUMENT {
        return script::engine::main();
    }
    #[cfg(target_os = "linux")]
    if first_argument == toolsift_sandbox::inside::ARGUMENT {
        return toolsift_sandbox::inside::main();
    }
    toolsift_platform::use_own_program();
    let address = || Address::from_path(std::env::args_os().nth(2).unwrap_or_default().into());
    if first_argument == LAUNCHER_ARGUMENT {
        return toolsift_relay::run_launcher(&address());
    }
    if first_argument == DAEMON_ARGUMENT {
        let _telemetry = toolsift_telemetry::start(LevelFilter::INFO, LogFormat::Text);
        return run_to_end(Builder::new_current_thread(), daemon::serve(address()));
    }
    let cli = Cli::parse();
    let _telemetry = output::start_telemetry(&cli.command);
    let runtime = match &cli.command {
        Command::Serve(serve) if serve.http.is_some() => Builder::new_multi_thread(),
        // A few clients get the lowest latency from one thread, because no wake-up crosses cores.
        _ => Builder::new_current_thread(),
    };
    run_to_end(runtime, run(cli))
}

/// Runs `command` on a new tokio runtime, and turns its outcome into the exit status.
fn run_to_end(mut runtime: Builder, command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    toolsift_platform::raise_file_limit();
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A normal shutdown would wait for a pending read of stdin, which cannot be interrupted.
        runtime.shutdown_background();
        toolsift_platform::ProcessGroup::wait_for_spawn();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // A closed pipe is no failure: a reader such as `head` has all the output that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
