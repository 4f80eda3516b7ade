//! `toolsift call`, which calls one tool and prints the result.

mod media;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;
use media::MediaFolder;
use serde_json::Value;
use toolsift_protocol::wire::{Json, Payload};
use toolsift_util::{limits, text};

use super::{
    GlobalOptions,
    output::{exit_code, read_stdin, say_json, say_untrusted, unless_pipe_closed},
    shell::{Request, SessionOption, Shell},
    usage_error,
};

#[derive(Args)]
pub struct CallCommand {
    /// The tool, as server__tool or by a name that only one tool has
    name: String,
    /// The tool's arguments as a JSON object; - reads them from stdin
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// Print only the result's text, and save its images and other files
    #[arg(long)]
    text: bool,
    /// Save the result's images and other files in this folder, and print their paths instead of their data
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Run at most once for this key; a repeat gets the first result
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    session: SessionOption,
}

impl CallCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let text = match self.arguments {
            Some(dash) if dash == "-" => read_stdin(limits::MESSAGE_BYTES)?,
            other => other.unwrap_or_else(|| "{}".into()),
        };
        let arguments = Json::parse(text.trim_start_matches('\u{feff}'))
            .context("the arguments must be a JSON object, such as '{\"path\": \"notes.txt\"}'")
            .map_err(usage_error)?;
        // The folder is made first, so that a wrong path is found before the tool has run.
        let chosen_folder = self.save.as_deref().map(MediaFolder::create).transpose().map_err(usage_error)?;
        let request = Request::Call { name: self.name, arguments, key: self.idempotency_key };
        let print = |result: &Payload| match &chosen_folder {
            folder if self.text => print_text(result, folder.as_ref()),
            Some(folder) => say_json(&folder.with_paths(result)),
            None => say_json(result),
        };
        let call = async |shell: &mut Shell| {
            let result = shell.ask(request).await?;
            unless_pipe_closed(print(&result))?;
            Ok(exit_code(!result.is_error()))
        };
        self.session.with_shell(options, call).await
    }
}

/// Says on stderr what becomes of the parts of a result that are not text, and then prints the text to stdout.
/// The files are saved first, because a reader such as `head` may close stdout.
fn print_text(result: &Payload, chosen_folder: Option<&MediaFolder>) -> std::io::Result<()> {
    let blocks = result.blocks();
    let is_text = |block: &&Value| block["text"].is_string() || block["resource"]["text"].is_string();
    for block in blocks.iter().filter(|block| !is_text(block)) {
        match media::save(block, chosen_folder) {
            Some(Ok(path)) => eprintln!("Saved {}", path.display()),
            // The tool has run, so its data is printed and not lost.
            Some(Err(error)) => eprintln!("Could not save ({error:#}): {}", text::printable_json(block)),
            None => eprintln!("The result also has: {}", text::printable_json(block)),
        }
    }
    let text = result.joined_text();
    match result.structured_unless_repeated(&blocks) {
        Some(structured) if text.is_empty() => return say_untrusted(&structured),
        Some(structured) => {
            eprintln!("The result also has this structured content: {}", text::one_line(&structured))
        }
        None => {}
    }
    say_untrusted(&text)
}
