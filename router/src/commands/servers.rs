//! `toolsift add` and `toolsift remove`, which edit the servers in the config file.

mod trial;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};
use toolsift_config::{Config, JsoncFile, Member, dialect};
use toolsift_install::configs_in_use;
use toolsift_protocol::wire;
use toolsift_util::{files, text};

use super::{
    GlobalOptions,
    from_registry::{self, FromRegistry},
    output::{finish, say},
    status, usage_error,
};

#[derive(Args)]
pub struct AddCommand {
    /// What to call the server; or a Registry name, with @VERSION if you like; or a README's JSON snippet, or - to read that from stdin
    name: String,
    /// The server's URL, its entry as JSON, or its command and arguments after --
    #[arg(value_name = "URL_OR_COMMAND")]
    target: Vec<String>,
    /// Replace a server of the same name
    #[arg(long)]
    replace: bool,
    /// Do not start the server to check that it works
    #[arg(long)]
    no_check: bool,
    /// An environment variable for the command. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL. May be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Run the server in a sandbox. --read, --write and --network each imply this
    #[arg(long)]
    sandbox: bool,
    /// A folder that the sandboxed server may read. May be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// A folder that the sandboxed server may write. May be repeated
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// A network host that the sandboxed server may reach. May be repeated
    #[arg(long, value_name = "HOST")]
    network: Vec<String>,
    #[command(flatten)]
    registry: FromRegistry,
}

/// The top-level keys of a JSON snippet that hold rules for its servers, which `add` cannot carry over.
const RULE_KEYS: &[&str] = &[
    "tools",
    "permission",
    "excludeTools",
    "excludeMCPServers",
    "allowMCPServers",
    "disabledMcpServers",
    "toolsift",
];

/// Builds a server's `sandbox` setting. Relative paths are resolved against the current folder, because the
/// config would resolve them against its own folder.
pub fn sandbox_rules(read: &[String], write: &[String], network: &[String]) -> Result<Value> {
    let absolute = |path: &String| match path.starts_with(['~', '$']) {
        true => Ok(path.clone()),
        false => std::path::absolute(path).map(|path| path.display().to_string()),
    };
    let [read, write] = [read, write].map(|paths| paths.iter().map(absolute).collect::<Result<Vec<_>, _>>());
    let lists = [("read", read?), ("write", write?), ("network", network.to_vec())];
    Ok(lists.into_iter().filter(|(_, list)| !list.is_empty()).collect())
}

/// Parses the values of a repeated flag, such as `NAME=VALUE`, into a JSON object.
fn parse_pairs(items: &[String], separator: char) -> Result<Value> {
    let pairs = items.iter().map(|item| {
        let Some((name, value)) = item.split_once(separator) else {
            bail_usage!("expected NAME{separator}VALUE");
        };
        Ok((name.trim(), value.trim()))
    });
    pairs.collect()
}

impl AddCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let Some((servers, sandbox)) = self.agree(options).await? else {
            say("Nothing was added.")?;
            return Ok(ExitCode::FAILURE);
        };
        let path = options.config_path();
        let insert = |file: &mut JsoncFile, root: &[&str]| {
            for server in &servers {
                // A bad entry is an error only when it is a config's sole entry, so each entry is parsed alone.
                let alone = json!({"mcpServers": {&server.key: server.value}}).to_string();
                Config::parse(Path::new("entry"), alone, &toolsift_platform::environment())?;
                let earlier = file.get(root, &server.key)?;
                if file.remove(root, &server.key)? && !self.replace {
                    bail!("there is a server called {} already; --replace replaces it", server.key);
                }
                file.insert(root, &toolsift_install::in_form_for_root(root, with_filters(server, earlier)))?;
                let settings = ["toolsift", "servers", &server.key];
                if self.registry.no_sandbox {
                    file.remove(&settings, "sandbox")?;
                }
                if let Some(rules) = &sandbox {
                    file.set(&settings, "sandbox", rules.clone())?;
                }
            }
            Ok(())
        };
        let names: Vec<_> = servers.iter().map(|server| server.key.clone()).collect();
        let mut reports = Vec::new();
        if !self.no_check {
            reports = trial::start_sandboxed(options, &path, &edited(&path, insert)?, &names).await?;
        }
        // The config is read again, because it may have changed during a trial, which can take minutes.
        edit(&path, insert)?;
        say(format!("Added {} to {}", text::one_line(&names.join(", ")), describe(&path)))?;
        let is_untried = |name: &String| reports.iter().all(|report| report.name != *name);
        let untried: Vec<_> = names.into_iter().filter(is_untried).collect();
        if !self.no_check && !untried.is_empty() {
            reports.extend(status::check(options, &untried).await?.servers);
        }
        for report in reports {
            let name = text::one_line(&report.name);
            say(match report.error {
                Some(error) => format!("warning: {name} does not work yet: {error}"),
                None => format!("{name}: {} tools.", report.tools),
            })?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the entries to add and their sandbox rules. Returns `None` if the user declines a Registry server.
    async fn agree(&self, options: &GlobalOptions) -> Result<Option<(Vec<Member>, Option<Value>)>> {
        let rules = sandbox_rules(&self.read, &self.write, &self.network)?;
        let rules = (self.sandbox || rules != json!({})).then_some(rules);
        let Some(name) = from_registry::parse_name(&self.name).filter(|_| self.target.is_empty()) else {
            return Ok(Some((self.servers()?, rules)));
        };
        let given = [self.variables()?, self.headers()?, parse_pairs(&self.registry.set, '=')?];
        let given = serde_json::from_value(given.into_iter().flat_map(wire::object).collect())?;
        let agreed = self.registry.agree(options, name, given, rules).await?;
        Ok(agreed.map(|(server, rules)| (vec![server], rules)))
    }

    fn variables(&self) -> Result<Value> {
        parse_pairs(&self.env, '=')
    }

    fn headers(&self) -> Result<Value> {
        parse_pairs(&self.header, ':')
    }

    /// Builds the entries to add from a JSON snippet, a URL, or a command and its arguments.
    fn servers(&self) -> Result<Vec<Member>> {
        let is_snippet = |text: &str| text == "-" || text.trim_start().starts_with(['{', '"', '`']);
        let (target, args) = match self.target.split_first() {
            None if is_snippet(&self.name) => return self.snippet_servers(&self.name, None),
            Some((text, [])) if is_snippet(text) => return self.snippet_servers(text, Some(&self.name)),
            None => bail_usage!("give the server's URL, its JSON, or its command after --"),
            Some(words) => words,
        };
        let mut entry = wire::object(match target.contains("://") {
            true if self.env.is_empty() && args.is_empty() => {
                json!({"url": target, "headers": self.headers()?})
            }
            false if self.header.is_empty() => {
                json!({"command": target, "args": args, "env": self.variables()?})
            }
            _ => bail_usage!("--header is for a URL; --env and arguments are for a command"),
        });
        entry.retain(|_, value| *value != json!({}) && *value != json!([]));
        Ok(vec![Member::new(&self.name, entry.into())])
    }

    /// Reads the servers of a JSON snippet, and lets `--env` and `--header` replace the snippet's placeholders.
    fn snippet_servers(&self, snippet: &str, name: Option<&str>) -> Result<Vec<Member>> {
        let mut servers = read_snippet(snippet, name).map_err(usage_error)?;
        for (key, given) in [("env", self.variables()?), ("headers", self.headers()?)] {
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

/// Copies the tool filters of the `earlier` entry into the entry that replaces it, so that a new URL or
/// command does not bring back tools that the user had turned off.
fn with_filters(server: &Member, earlier: Option<Value>) -> Member {
    let earlier = wire::object(earlier.unwrap_or_default());
    let is_lacking = |key: &str| toolsift_config::is_filter(key) && server.value.get(key).is_none();
    let kept: Vec<_> = earlier.into_iter().filter(|(key, _)| is_lacking(key)).collect();
    if kept.is_empty() {
        return server.clone();
    }
    Member::new(&server.key, wire::object(server.value.clone()).into_iter().chain(kept).collect())
}

/// Reads the servers of a JSON snippet as READMEs give it: a whole config, a part of one, or one bare entry.
/// The snippet `-` is read from stdin.
fn read_snippet(given: &str, name: Option<&str>) -> Result<Vec<Member>> {
    let text = if given == "-" { std::io::read_to_string(std::io::stdin())? } else { given.to_owned() };
    let unfenced = text.trim_start_matches('\u{feff}').trim().trim_matches('`');
    let text = unfenced.trim_start_matches("jsonc").trim_start_matches("json").trim();
    let file = JsoncFile(if text.starts_with('"') { format!("{{{text}\n}}") } else { text.to_owned() });
    let whole = file.to_value().context("the snippet is not JSON")?;
    if dialect::is_entry(&whole) {
        let name = name.or(whole["name"].as_str()).context("give the server's name before its entry")?;
        return Ok(vec![Member::new(name, whole.clone())]);
    }
    let mut servers = dialect::roots(&whole).first().map_or(Ok(Vec::new()), |root| file.members(root))?;
    let is_rule = |key: &str| whole.get(key).is_some() && servers.iter().all(|server| server.key != key);
    if let Some(key) = RULE_KEYS.iter().find(|key| is_rule(key)) {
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

fn is_same_file(a: &Path, b: &Path) -> bool {
    dunce::canonicalize(a).ok() == dunce::canonicalize(b).ok()
}

/// Returns a line for each host that uses a config other than `config`, with the `--config` flag to pass.
pub fn other_configs_hint(config: &Path) -> String {
    let others = configs_in_use().into_iter().filter(|(_, path)| !is_same_file(path, config));
    others.map(|(host, path)| format!("\nFor {host}, give --config \"{}\".", path.display())).collect()
}

/// Describes a config by its path and the hosts that use it, and says where the other hosts' configs are.
fn describe(config: &Path) -> String {
    let users = configs_in_use().into_iter().filter(|(_, path)| is_same_file(path, config));
    let hosts: String = users.map(|(host, _)| format!(", which {host} uses")).collect();
    format!("{}{hosts}.{}", config.display(), other_configs_hint(config))
}

/// Removes a server's entry and its toolsift settings from the config at `path`.
pub fn remove(path: &Path, name: &str) -> Result<ExitCode> {
    edit(path, |file, root| {
        let servers = file.members(root)?;
        if !file.remove(root, name)? {
            let hint = text::did_you_mean(name, servers.iter().map(|server| server.key.as_str()));
            bail!("there is no server called {name}{hint}{}", other_configs_hint(path));
        }
        // The name leaves `inheritEnv`, so that a later server of this name does not get the host's variables.
        let inheriting = file.get(&["toolsift"], "inheritEnv")?.unwrap_or_default();
        if wire::items(&inheriting).any(|server| server == name) {
            let others = wire::items(&inheriting).filter(|server| *server != name).cloned().collect();
            file.remove(&["toolsift"], "inheritEnv")?;
            file.insert(&["toolsift"], &Member::new("inheritEnv", others))?;
        }
        file.remove(&["toolsift", "servers"], name).map(drop)
    })?;
    finish(format!("Removed {name} from {}", describe(path)))
}

fn edit(path: &Path, change: impl FnOnce(&mut JsoncFile, &[&str]) -> Result<()>) -> Result<()> {
    files::replace(path, edited(path, change)?.0)
}

/// Returns the text that the config would have after `change`, without saving it. `change` receives the file
/// and the keys that lead to the file's servers.
fn edited(path: &Path, change: impl FnOnce(&mut JsoncFile, &[&str]) -> Result<()>) -> Result<JsoncFile> {
    let change =
        |file: &mut JsoncFile| change(file, file.roots()?.first().copied().unwrap_or(&["mcpServers"]));
    JsoncFile::read_and_edit(path, &toolsift_platform::environment(), change).map_err(usage_error)
}
