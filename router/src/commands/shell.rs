//! Runs the requests of `search`, `describe`, `call` and `run`: in the daemon if the config turns it on, and
//! otherwise in this process. Either way, [`Request::answer`] does the work.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use clap::Args;
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use toolsift_config::Purpose;
use toolsift_core::{
    call::{Call, Via},
    dispatch,
    router::Router,
};
use toolsift_protocol::{
    tool::meta_names::RUN_SCRIPT,
    wire::{Json, Payload},
};
use toolsift_relay::{Connection, Hello, Lost, Origin, UNKNOWN_OUTCOME, to_line};

use super::{
    GlobalOptions,
    describe::Describe,
    output::{spinner, with_progress},
    search::Search,
    usage_error,
};

/// How long a command waits for the daemon before a terminal shows a spinner.
const SPINNER_DELAY: Duration = Duration::from_millis(500);
const AFTER_LOST_SCRIPT: &str = "`toolsift audit` shows the script's calls. If you run the same command again, \
    no write is repeated: the script resumes under its key, or stops and gives the key to resume with.";

#[derive(Args)]
pub struct SessionOption {
    /// Use the daemon's session of this name, from any folder [default: the working folder's session]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Search(Search),
    Describe(Describe),
    Call { name: String, arguments: Json, key: Option<String> },
    Script { code: String, key: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// A tool's result or, for any other request, the text to print.
    pub result: Payload,
    pub warnings: Vec<String>,
}

impl Request {
    /// Answers the request. An error is the user's mistake.
    async fn answer(self, router: &Arc<Router>) -> Result<Reply, String> {
        let call = match self {
            Self::Search(search) => return search.answer(router).await,
            Self::Describe(describe) => return Ok(describe.answer(router).await),
            Self::Call { name, arguments, key } => Call { key, ..Call::new(name, arguments, Via::Name) },
            Self::Script { code, key } => {
                let arguments = Json::new(&serde_json::json!({"code": code}));
                Call { key, ..Call::new(RUN_SCRIPT.into(), arguments, Via::ScriptFile) }
            }
        };
        Ok(Reply {
            result: dispatch::call_for_result(router, &router.local, call).await,
            warnings: Vec::new(),
        })
    }

    /// Returns the result of a request that was in flight when the daemon was lost, or `None` if the request may
    /// simply be made again.
    fn result_if_lost(&self) -> Option<Payload> {
        match self {
            Self::Search(_) | Self::Describe(_) => None,
            Self::Call { .. } => Some(Payload::error(UNKNOWN_OUTCOME)),
            Self::Script { .. } => Some(Payload::error(format!("{UNKNOWN_OUTCOME}\n{AFTER_LOST_SCRIPT}"))),
        }
    }
}

/// Answers one line of a command's request, in the daemon.
pub fn answer_in_daemon(router: Arc<Router>, line: String) -> BoxFuture<'static, Vec<u8>> {
    let answer = async move {
        let request = serde_json::from_str::<Request>(&line).map_err(|error| error.to_string())?;
        drop(line);
        request.answer(&router).await
    };
    answer.map(|reply| to_line(&reply)).boxed()
}

/// Where a command's requests are answered.
pub struct Shell<'a> {
    options: &'a GlobalOptions,
    backend: Backend,
}

enum Backend {
    Daemon(Connection),
    Alone(Arc<Router>),
}

impl SessionOption {
    /// Runs `command` on a shell. Without the daemon, the servers are then stopped, whether or not the command
    /// has succeeded.
    pub async fn with_shell<T>(
        self,
        options: &GlobalOptions,
        command: impl AsyncFnOnce(&mut Shell) -> Result<T>,
    ) -> Result<T> {
        let mut shell = Shell { options, backend: self.open(options).await? };
        let outcome = command(&mut shell).await;
        if let Backend::Alone(router) = shell.backend {
            router.shut_down().await;
        }
        outcome
    }

    async fn open(self, options: &GlobalOptions) -> Result<Backend> {
        let config = if options.catalog.is_none() { Some(options.config()?) } else { None };
        let address = config.as_ref().and_then(|config| options.daemon_address(config));
        if address.is_none() && self.session.is_some() {
            bail_usage!(
                "--session needs the daemon; set \"daemon\": true in the config's \"toolsift\" object"
            );
        }
        let Some(config) = config else { return Ok(Backend::Alone(options.router(Purpose::Command)?)) };
        if let Some(address) = address {
            let hello = Hello::Shell(
                Origin::new(&config, options.store.clone()),
                self.session.filter(|name| name != "."),
            );
            match Connection::open::<Vec<String>>(&address, &config, options.store.as_deref(), &hello).await {
                Ok((connection, notes)) => {
                    notes
                        .map_err(|refusal| anyhow!(refusal))?
                        .iter()
                        .for_each(|note| eprintln!("note: {note}"));
                    return Ok(Backend::Daemon(connection));
                }
                Err(error) => eprintln!(
                    "warning: no server keeps its state, because the daemon cannot be used: {error:#}"
                ),
            }
        }
        Ok(Backend::Alone(options.router_for_config(config, Purpose::Command)?))
    }
}

impl Shell<'_> {
    /// Returns the result of `request`, after logging its warnings.
    pub async fn ask(&mut self, request: Request) -> Result<Payload> {
        let reply = loop {
            match &mut self.backend {
                Backend::Alone(router) => break with_progress(router, request.answer(router)).await,
                Backend::Daemon(connection) => match with_spinner(connection.ask(&request)).await {
                    Err(error) if !error.is::<Lost>() => return Err(error),
                    Err(_) => match request.result_if_lost() {
                        Some(result) => return Ok(result),
                        None => self.backend = Backend::Alone(self.options.router(Purpose::Command)?),
                    },
                    Ok(reply) => break reply,
                },
            }
        };
        let Reply { result, warnings } = reply.map_err(|mistake| usage_error(anyhow!(mistake)))?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(result)
    }
}

/// Awaits `work`, while a terminal shows a spinner if the work is slow.
async fn with_spinner<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(value) = tokio::time::timeout(SPINNER_DELAY, &mut work).await {
        return value;
    }
    let bar = spinner().with_message("Waiting for the daemon");
    let value = work.await;
    bar.finish_and_clear();
    value
}
