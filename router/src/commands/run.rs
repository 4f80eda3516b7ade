//! `toolsift run`, which runs a script that calls tools, and prints what the script returns.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Args;
use toolsift_util::{limits, text};

use super::{
    GlobalOptions,
    output::{exit_code, printable, read_stdin, say_untrusted, unless_pipe_closed},
    shell::{Request, SessionOption, Shell},
    usage_error,
};

#[derive(Args)]
pub struct RunCommand {
    /// JavaScript that uses `await call(name, args)` and returns a value; - reads it from stdin
    file: PathBuf,
    /// Resume the script that has this key, or run at most once for it
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    session: SessionOption,
}

impl RunCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let code = match self.file.as_os_str() == "-" {
            true => read_stdin(limits::SCRIPT_BYTES)?,
            false => text::read_file(&self.file).map_err(usage_error)?,
        };
        if code.trim().is_empty() {
            bail_usage!("the script is empty");
        }
        if code.len() > limits::SCRIPT_BYTES {
            bail_usage!("the script is larger than the limit of {} MiB", limits::SCRIPT_BYTES >> 20);
        }
        let run = async |shell: &mut Shell| {
            let result = shell.ask(Request::Script { code, key: self.idempotency_key }).await?;
            let blocks = result.blocks();
            let mut texts = blocks.iter().filter_map(|block| block["text"].as_str());
            // Only the script's return value goes to stdout, so that it can be piped.
            if !result.is_error() {
                unless_pipe_closed(say_untrusted(texts.next().unwrap_or_default()))?;
            }
            for note in texts {
                eprintln!("{}", printable(&note.replace("\"idempotency_key\": ", "--idempotency-key ")));
            }
            Ok(exit_code(!result.is_error()))
        };
        self.session.with_shell(options, run).await
    }
}
