//! `add` and `remove`.

mod trial;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};
use toolsift_config::{Config, JsoncFile, Member, dialect};
use toolsift_protocol::wire;
use toolsift_util::{files, text};

use super::{
    GlobalOptions,
    from_registry::{self, FromRegistry},
    output::say,
    status, usage,
};

#[derive(Args)]
pub struct Add {
    /// What to call the server; or a Registry name, with @VERSION if you like; or a README's JSON snippet, or - to read that from stdin
    name: String,
    /// Its URL, its entry as JSON, or its command and arguments after --
    #[arg(value_name = "URL_OR_COMMAND")]
    target: Vec<String>,
    /// Replace a server of the same name
    #[arg(long)]
    replace: bool,
    /// Do not try the server
    #[arg(long)]
    no_check: bool,
    /// A variable for the command. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL. May be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Run it confined. Each of the next three implies this
    #[arg(long)]
    sandbox: bool,
    /// A folder that it may read. May be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// A folder that it may write. May be repeated
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// A host that it may reach. May be repeated
    #[arg(long, value_name = "HOST")]
    network: Vec<String>,
    #[command(flatten)]
    registry: FromRegistry,
}

/// A server's `sandbox`. A relative path starts here, and not at the config.
pub fn sandbox_rules(read: &[String], write: &[String], network: &[String]) -> Result<Value> {
    let whole = |path: &String| match path.starts_with(['~', '$']) {
        true => Ok(path.clone()),
        false => std::path::absolute(path).map(|path| path.display().to_string()),
    };
    let [read, write] = [read, write].map(|paths| paths.iter().map(whole).collect::<Result<Vec<_>, _>>());
    let lists = [("read", read?), ("write", write?), ("network", network.to_vec())];
    Ok(lists.into_iter().filter(|(_, list)| !list.is_empty()).collect())
}

fn pairs(items: &[String], separator: char) -> Result<Value> {
    let pair = |item: &String| {
        item.split_once(separator).map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
    };
    let pairs: Option<Value> = items.iter().map(pair).collect();
    pairs.with_context(|| format!("expected NAME{separator}VALUE")).map_err(usage)
}

impl Add {
    pub async fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        let Some((servers, sandbox)) = self.agree(source).await? else {
            say("Nothing was added.")?;
            return Ok(ExitCode::FAILURE);
        };
        let path = source.path();
        let insert = |file: &mut JsoncFile, root: &[&str]| {
            for server in &servers {
                // Alone in a file, a bad entry is an error.
                let alone = json!({"mcpServers": {&server.key: server.value}}).to_string();
                Config::parse(Path::new("entry"), alone, &toolsift_platform::environment())?;
                let earlier = file.members(root)?.into_iter().find(|member| member.key == server.key);
                if file.remove(root, &server.key)? && !self.replace {
                    bail!("there is a server called {} already; --replace replaces it", server.key);
                }
                file.insert(root, &toolsift_install::in_form_for_root(root, with_filters(server, earlier)))?;
                if self.registry.no_sandbox {
                    file.remove(&["toolsift", "servers", &server.key], "sandbox")?;
                }
                sandbox.iter().try_for_each(|rules| {
                    file.set(&["toolsift", "servers", &server.key], "sandbox", rules.clone())
                })?;
            }
            Ok(())
        };
        let names: Vec<_> = servers.iter().map(|server| server.key.clone()).collect();
        let mut reports = Vec::new();
        if !self.no_check {
            reports = trial::start_confined(source, &path, &edited(&path, insert)?, &names).await?;
        }
        // The file is read again, since a trial can take minutes.
        edit(&path, insert)?;
        say(format!("Added {} to {}", text::one_line(&names.join(", ")), describe(&path)))?;
        if !self.no_check {
            let is_untried = |name: &String| reports.iter().all(|report| report.name != *name);
            let untried: Vec<_> = names.into_iter().filter(is_untried).collect();
            if !untried.is_empty() {
                reports.extend(status::check(source, &untried).await?.servers);
            }
            for server in reports {
                say(match server.error {
                    Some(error) => {
                        format!("warning: {} does not work yet: {error}", text::one_line(&server.name))
                    }
                    None => format!("{}: {} tools.", text::one_line(&server.name), server.tools),
                })?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The servers and their sandbox. None if the user was asked, and said no.
    async fn agree(&self, source: &GlobalOptions) -> Result<Option<(Vec<Member>, Option<Value>)>> {
        let rules = Some(sandbox_rules(&self.read, &self.write, &self.network)?)
            .filter(|rules| self.sandbox || *rules != json!({}));
        let Some(name) = from_registry::parse(&self.name).filter(|_| self.target.is_empty()) else {
            return Ok(Some((self.servers()?, rules)));
        };
        let given = [pairs(&self.env, '=')?, pairs(&self.header, ':')?, pairs(&self.registry.set, '=')?];
        let given = serde_json::from_value(given.into_iter().flat_map(wire::object).collect())?;
        Ok(self
            .registry
            .agree(source, name, given, rules)
            .await?
            .map(|(server, rules)| (vec![server], rules)))
    }

    fn servers(&self) -> Result<Vec<Member>> {
        let is_snippet = |text: &str| text == "-" || text.trim_start().starts_with(['{', '"', '`']);
        let (target, args) = match self.target.split_first() {
            None if is_snippet(&self.name) => return self.with_flags(read_snippet(&self.name, None)),
            Some((text, [])) if is_snippet(text) => {
                return self.with_flags(read_snippet(text, Some(&self.name)));
            }
            None => bail_usage!("give the server's URL, its JSON, or its command after --"),
            Some(words) => words,
        };
        let mut entry = wire::object(match target.contains("://") {
            true if self.env.is_empty() && args.is_empty() => {
                json!({"url": target, "headers": pairs(&self.header, ':')?})
            }
            false if self.header.is_empty() => {
                json!({"command": target, "args": args, "env": pairs(&self.env, '=')?})
            }
            _ => bail_usage!("--header is for a URL; --env and arguments are for a command"),
        });
        entry.retain(|_, value| *value != json!({}) && *value != json!([]));
        Ok(vec![Member::new(&self.name, entry.into())])
    }

    /// A snippet's server, with `--env` and `--header` in place of its placeholders.
    fn with_flags(&self, snippet: Result<Vec<Member>>) -> Result<Vec<Member>> {
        let mut servers = snippet.map_err(usage)?;
        for (key, given) in [("env", pairs(&self.env, '=')?), ("headers", pairs(&self.header, ':')?)] {
            match servers.as_mut_slice() {
                _ if given == json!({}) => {}
                [server] if server.value.is_object() => {
                    let mut entry = wire::object(server.value.clone());
                    let key =
                        if key == "env" && entry.contains_key("environment") { "environment" } else { key };
                    let own = wire::object(entry.get(key).cloned().unwrap_or_default());
                    entry.insert(key.into(), own.into_iter().chain(wire::object(given)).collect());
                    *server = Member::new(&server.key, entry.into());
                }
                _ => bail_usage!("--env and --header are for a snippet with one server"),
            }
        }
        Ok(servers)
    }
}

/// A new address or command does not bring back the tools that the user had taken away.
fn with_filters(server: &Member, earlier: Option<Member>) -> Member {
    let earlier = wire::object(earlier.map(|member| member.value).unwrap_or_default());
    let is_lacking = |key: &str| toolsift_config::is_filter(key) && server.value.get(key).is_none();
    let kept: Vec<_> = earlier.into_iter().filter(|(key, _)| is_lacking(key)).collect();
    if kept.is_empty() {
        return server.clone();
    }
    Member::new(&server.key, wire::object(server.value.clone()).into_iter().chain(kept).collect())
}

/// The servers of a whole file, of a part of one, or of one bare entry, as READMEs give them.
fn read_snippet(given: &str, name: Option<&str>) -> Result<Vec<Member>> {
    let text = if given == "-" { std::io::read_to_string(std::io::stdin())? } else { given.to_owned() };
    let text = text
        .trim_start_matches('\u{feff}')
        .trim()
        .trim_matches('`')
        .trim_start_matches("jsonc")
        .trim_start_matches("json")
        .trim();
    let file = JsoncFile(if text.starts_with('"') { format!("{{{text}\n}}") } else { text.to_owned() });
    let whole: Value = file
        .members(&[])
        .context("the snippet is not JSON")?
        .into_iter()
        .map(|member| (member.key, member.value))
        .collect();
    let mut servers = match (dialect::is_entry(&whole), dialect::roots(&whole).first()) {
        (true, _) => vec![Member::new(
            name.or(whole["name"].as_str()).context("give the server's name before its entry")?,
            whole.clone(),
        )],
        (false, Some(root)) => file.members(root)?,
        (false, None) => Vec::new(),
    };
    let rules = [
        "tools",
        "permission",
        "excludeTools",
        "excludeMCPServers",
        "allowMCPServers",
        "disabledMcpServers",
        "toolsift",
    ];
    let is_rule =
        |key: &&&str| whole.get(**key).is_some() && servers.iter().all(|server| server.key != **key);
    if let Some(key) = rules.iter().find(is_rule).filter(|_| !dialect::is_entry(&whole)) {
        bail!(
            "the snippet has rules outside its servers, in \"{key}\", which add would drop; put them in the config by hand"
        );
    }
    match (name, servers.as_mut_slice()) {
        (_, []) => bail!("the snippet holds no server"),
        (Some(name), [server]) => server.key = name.to_owned(),
        (Some(_), _) => bail!("the snippet holds several servers, so leave the name out"),
        (None, _) => {}
    }
    Ok(servers)
}

/// The hosts that use `config`, and then the others, each with its config.
fn hosts_of(config: &Path) -> [Vec<(String, PathBuf)>; 2] {
    let is_meant =
        |(_, path): &(String, PathBuf)| dunce::canonicalize(path).ok() == dunce::canonicalize(config).ok();
    toolsift_install::configs_in_use().into_iter().partition(is_meant).into()
}

/// A line for each host that uses another config than this one.
pub fn other_configs(config: &Path) -> String {
    let line =
        |(host, path): &(String, PathBuf)| format!("\nFor {host}, give --config \"{}\".", path.display());
    hosts_of(config)[1].iter().map(line).collect()
}

/// A config's path, with the host that uses it and where the other hosts' configs are.
fn describe(config: &Path) -> String {
    let hosts: String = hosts_of(config)[0].iter().map(|(host, _)| format!(", which {host} uses")).collect();
    format!("{}{hosts}.{}", config.display(), other_configs(config))
}

pub fn remove(path: &Path, name: &str) -> Result<ExitCode> {
    edit(path, |file, root| {
        let servers = file.members(root)?;
        if !file.remove(root, name)? {
            let hint = text::did_you_mean(name, servers.iter().map(|server| server.key.as_str()));
            bail!("there is no server called {name}{hint}{}", other_configs(path));
        }
        // A later server of this name must not get the host's variables.
        let inheriting = file.members(&["toolsift"])?.into_iter().find(|member| member.key == "inheritEnv");
        if let Some(Member { key, value, .. }) =
            inheriting.filter(|list| wire::items(&list.value).any(|own| own == name))
        {
            let others = wire::items(&value).filter(|own| *own != name).cloned().collect();
            file.remove(&["toolsift"], &key)?;
            file.insert(&["toolsift"], &Member::new(&key, others))?;
        }
        file.remove(&["toolsift", "servers"], name).map(drop)
    })?;
    say(format!("Removed {name} from {}", describe(path)))?;
    Ok(ExitCode::SUCCESS)
}

fn edit(path: &Path, change: impl FnOnce(&mut JsoncFile, &[&str]) -> Result<()>) -> Result<()> {
    files::replace(path, edited(path, change)?.0)
}

/// The text that the config would have after `change`, which also gets the keys that lead to its servers.
fn edited(path: &Path, change: impl FnOnce(&mut JsoncFile, &[&str]) -> Result<()>) -> Result<JsoncFile> {
    let change =
        |file: &mut JsoncFile| change(file, file.roots()?.first().copied().unwrap_or(&["mcpServers"]));
    JsoncFile::read_and_edit(path, &toolsift_platform::environment(), change).map_err(usage)
}
