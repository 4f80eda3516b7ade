//! The summary that `toolsift install` prints. The summary fits on one screen, and ends with what to do next.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use toolsift_core::status::TokenCost;
use toolsift_eval::language_model::installed_agents;
use toolsift_hosts::ToolLoading;
use toolsift_install::{InstallPlan, Installation, withheld_variables};
use toolsift_util::text::{count, excerpt, one_line};

use crate::commands::saving;

/// The number of names that a list in the summary shows before "and N more".
const NAMES_SHOWN: usize = 6;
/// The most reasons that the summary gives for servers staying in the host's config.
const REASONS_SHOWN: usize = 3;
/// The most bytes that the summary shows of one reason or error message.
const REASON_BYTES: usize = 400;
/// The most toolsift configs whose moved servers the summary names.
const CONFIGS_SHOWN: usize = 2;

/// What `install` did with the API keys that the host's config held in plain text.
pub enum PlainTextKeys {
    None,
    Moved,
    /// The user did not ask for the keychain, so this number of keys stays in plain text.
    Left(usize),
    /// This number of keys stays in plain text, because the keychain failed for this reason.
    CannotMove(usize, String),
}

/// The facts about one toolsift config that `install` learns by starting and indexing its servers.
pub struct PreparedConfig {
    pub config: PathBuf,
    /// The name of the entry in the host's file that starts toolsift with this config.
    pub entry: &'static str,
    pub confirms_writes: bool,
    pub uses_daemon: bool,
    /// The number of tools whose approvals were carried over from the host.
    pub carried_over: usize,
    /// The number of tools that toolsift treats as writing, though they seem only to read.
    pub likely_read_only: usize,
    /// The number of tools that `toolsift enrich` would write phrasings for.
    pub without_phrasings: usize,
    pub tokens: TokenCost,
    /// The lines that describe the state of the embedding model.
    pub models: Vec<String>,
}

pub struct Summary<'a> {
    pub installation: &'a Installation,
    pub plan: &'a InstallPlan,
    /// The path of the copy of the host's file from before the installation.
    pub backup: PathBuf,
    pub keys: PlainTextKeys,
    pub prepared: Vec<PreparedConfig>,
}

impl Summary<'_> {
    /// Returns the summary's lines, with an empty line between paragraphs.
    pub fn lines(&self) -> Result<Vec<String>> {
        let paragraphs = [self.moves(), self.cost(), self.protection(), self.next_steps()?];
        let filled: Vec<_> = paragraphs.into_iter().filter(|lines| !lines.is_empty()).collect();
        Ok(filled.join(&String::new()))
    }

    /// Returns the paragraph on which servers and keys moved, and which stayed in the host.
    fn moves(&self) -> Vec<String> {
        let Installation { host, scopes, .. } = self.installation;
        let mut lines = Vec::new();
        let mut moves =
            scopes.iter().zip(&self.plan.changes).filter(|(_, change)| !change.servers.is_empty());
        for (scope, change) in moves.by_ref().take(CONFIGS_SHOWN) {
            lines.push(format!("Moved {} to {}.", name_list(&change.names()), scope.config.display()));
        }
        if let others @ 1.. = moves.count() {
            let projects = count(others, "more project");
            lines.push(format!("Moved the servers of {projects} to their own configs."));
        }
        lines.extend(self.daemon());
        lines.extend(staying_lines(self.installation, self.plan));
        if let shared @ [_, ..] = &self.installation.shared_project_servers()[..] {
            lines.push(format!("Left in .mcp.json, which the project shares: {}.", name_list(shared)));
        }
        lines.push(format!("The old file is kept as {}.", self.backup.display()));
        // Environment variables on Windows ignore case, so a lower-case name would list a variable twice.
        let mut withheld = withheld_variables();
        withheld.retain(|name| !cfg!(windows) || *name == name.to_uppercase());
        if let names @ [_, ..] = &withheld[..] {
            let verb = if names.len() == 1 { "holds" } else { "hold" };
            let names = names.join(" and ");
            lines.push(format!(
                "{names} {verb} a password, so toolsift gets that only if {host} itself has it."
            ));
        }
        lines.extend(self.keys());
        lines
    }

    fn daemon(&self) -> Option<String> {
        let stateless: Vec<_> =
            self.plan.changes.iter().flat_map(|change| change.stateless.clone()).collect();
        let sharing = match stateless.is_empty() {
            true => "Each window has its own servers.".to_owned(),
            false => format!("They share the servers that keep no state: {}.", name_list(&stateless)),
        };
        let is_on = self.prepared.iter().any(|config| config.uses_daemon);
        is_on.then(|| format!("All windows use one background process. {sharing}"))
    }

    fn keys(&self) -> Option<String> {
        let target = self.installation.arguments();
        Some(match &self.keys {
            PlainTextKeys::None => return None,
            PlainTextKeys::Moved => {
                let names: Vec<_> = self.plan.secrets.iter().map(|key| key.name.clone()).collect();
                let lapse = match self.installation.is_installed() {
                    true => " Approvals that you gave in toolsift for their servers are asked for again.",
                    false => "",
                };
                format!("Moved {} to the keychain: {}.{lapse}", count(names.len(), "key"), name_list(&names))
            }
            PlainTextKeys::Left(number) => {
                let keys = count(*number, "key");
                format!(
                    "Left {keys} in plain text. To use the keychain: toolsift install {target} --keychain"
                )
            }
            PlainTextKeys::CannotMove(number, reason) => {
                format!("Left {} in plain text: {}", count(*number, "key"), excerpt(reason, REASON_BYTES))
            }
        })
    }

    /// Returns the paragraph on the prompt tokens that toolsift saves in this host, and on search.
    fn cost(&self) -> Vec<String> {
        let Some(first) = self.prepared.first() else { return Vec::new() };
        let loading = self.installation.scopes[0].layout.tool_loading;
        let mut lines = vec![saving::in_host(self.installation.host, loading, &first.tokens)];
        if matches!(loading, ToolLoading::Names | ToolLoading::OnDemand) {
            lines.push(
                "What toolsift adds there is search by meaning, long results in pages, and an audit log."
                    .into(),
            );
        }
        lines.extend(first.models.iter().map(|line| excerpt(line, REASON_BYTES)));
        lines.extend(self.enrich_offer());
        lines
    }

    /// Returns the offer to write phrasings, with the host's own agent or else another one that is installed.
    /// `install` only prints the command, because the command sends data out and uses the user's quota.
    fn enrich_offer(&self) -> Option<String> {
        let neediest = self.prepared.iter().max_by_key(|config| config.without_phrasings);
        let neediest = neediest.filter(|config| config.without_phrasings > 0)?;
        let agents = installed_agents();
        let own = agents.iter().find(|agent| agent.host.name == self.installation.host.name);
        let (recipient, flags) = match own.or(agents.first()) {
            Some(agent) => (agent.recipient(), format!("--command {}", agent.host)),
            None => ("a language model that you choose".into(), "--url URL --model NAME".into()),
        };
        Some(format!(
            "To find {} better by everyday words, you can send their names, descriptions and parameters to {recipient}:\n    \
             toolsift enrich {flags} --config \"{}\"",
            count(neediest.without_phrasings, "tool"),
            neediest.config.display()
        ))
    }

    fn confirms_writes(&self) -> bool {
        !self.prepared.is_empty() && self.prepared.iter().all(|config| config.confirms_writes)
    }

    /// Returns the paragraph on which tool calls now need the user's approval.
    fn protection(&self) -> Vec<String> {
        let host = self.installation.host;
        let mut lines = Vec::new();
        if self.confirms_writes() {
            lines.push(
                "toolsift now asks before a tool writes, and you can approve each tool for good.".into(),
            );
            match self.prepared.iter().map(|config| config.carried_over).sum() {
                0 if self.plan.changes.iter().all(|change| change.servers.is_empty()) => {}
                0 => lines.push(format!("It found no approval to carry over in {host}'s files.")),
                tools => lines.push(format!(
                    "It carried over {host}'s approvals of {}; `toolsift approvals` lists them.",
                    count(tools, "write tool")
                )),
            }
            let most_unmarked = self.prepared.iter().max_by_key(|config| config.likely_read_only);
            if let Some(PreparedConfig { likely_read_only: tools @ 1.., config, .. }) = most_unmarked {
                lines.push(format!(
                    "It also asks about {} that may only read. To review: toolsift lint --accept --config \"{}\"",
                    count(*tools, "tool"),
                    config.display()
                ));
            }
        } else if self.plan.host_approvals.asks_per_tool && !self.prepared.is_empty() {
            lines.push(format!(
                "confirmWrites is off, so once {host} may run call_tool unasked, every tool can write unasked."
            ));
        } else if !self.prepared.is_empty() {
            lines.push(format!("{host} is set to ask about no tool, so toolsift's confirmWrites is off."));
        }
        if host.rules.translated.is_empty() {
            lines.push(format!(
                "Add any tool that you had turned off in {host}'s interface to that config's \"deny\"."
            ));
        }
        lines
    }

    fn next_steps(&self) -> Result<Vec<String>> {
        let host = self.installation.host;
        let mut lines = Vec::new();
        if self.plan.host_approvals.asks_per_tool && !self.prepared.is_empty() {
            lines.push(match self.confirms_writes() {
                true => format!(
                    "So that {host} does not ask too, let it run toolsift's tools unasked. Unattended jobs need that, \
                     and reads then never ask."
                ),
                false => format!("An unattended job needs {host} to run toolsift's tools unasked."),
            });
            let entries: IndexSet<_> = self.prepared.iter().map(|config| config.entry).collect();
            lines.push(self.installation.approval_advice(&Vec::from_iter(entries))?.replace('\n', "\n    "));
        }
        let target = self.installation.arguments();
        lines.push(format!("Restart {host} to finish. `toolsift uninstall {target}` undoes this."));
        Ok(lines)
    }
}

/// Returns lines that name the servers which stay in the host's config, grouped by the reason that they stay.
pub fn staying_lines(installation: &Installation, plan: &InstallPlan) -> Vec<String> {
    let host = installation.host;
    let mut by_reason = IndexMap::<&str, IndexSet<String>>::new();
    for (name, reason) in &plan.stayed {
        by_reason.entry(reason).or_default().insert(name.clone());
    }
    let mut groups = by_reason.into_iter();
    let mut lines = Vec::new();
    for (reason, names) in groups.by_ref().take(REASONS_SHOWN) {
        let names = Vec::from_iter(names);
        let verb = if names.len() == 1 { "stays" } else { "stay" };
        lines.push(format!("{} {verb} in {host}: {}", name_list(&names), excerpt(reason, REASON_BYTES)));
    }
    let others: Vec<_> = groups.flat_map(|(_, names)| names).collect();
    if !others.is_empty() {
        let file = installation.file.display();
        lines.push(format!(
            "Also left in {host}: {}. `--dry-run` and `toolsift status --config \"{file}\"` say why.",
            name_list(&others)
        ));
    }
    lines
}

/// Joins names with commas, and ends a long list with "and N more".
pub fn name_list(names: &[String]) -> String {
    one_line(&match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, others @ [_, _, ..])) => format!("{} and {} more", shown.join(", "), others.len()),
        _ => names.join(", "),
    })
}
