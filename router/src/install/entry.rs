//! Writing toolsift's entry for a host, and a host's entries for toolsift.

use std::{path::Path, sync::LazyLock, time::Duration};

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};

use super::{
    host::{Host, Variables},
    program,
};
use crate::{
    config::{self, Member, dialect},
    wire::{self, Object},
};

/// What a desktop host does not pass on, and toolsift or its servers need.
#[rustfmt::skip]
const RECORDED: &[&str] = &[
    "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "TOOLSIFT_HOME", "ORT_DYLIB_PATH",
    "HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy",
    "https_proxy", "all_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

static BARE_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$([A-Za-z_][A-Za-z0-9_]*)").expect("this pattern is valid"));

/// The variables that an entry would record, were there no credentials in them. A host's file is often readable by all.
pub fn withheld_variables() -> Vec<&'static str> {
    let has_credentials = |name: &&str| {
        let is_address = name.to_uppercase().ends_with("_PROXY") || name.ends_with("_ENDPOINT");
        is_address && std::env::var(name).is_ok_and(|address| address.contains('@'))
    };
    RECORDED.iter().copied().filter(has_credentials).collect()
}

impl Host {
    /// toolsift's entry in the common form, for a config that holds these `servers`.
    pub fn entry(self, config: &Path, servers: &[Member]) -> Result<Value> {
        let withheld = withheld_variables();
        let record = |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?.into()));
        let mut env: Object = [("PATH".into(), program::lasting_path().into())].into_iter().collect();
        env.extend(RECORDED.iter().filter(|name| !withheld.contains(name)).filter_map(record));
        // The host fills these in, so no secret need be written down.
        let form = match self.variables {
            Variables::Filled(form) => Some(form),
            Variables::AsInShell => Some("${NAME}"),
            Variables::Unasked | Variables::Listed => None,
        };
        let named = servers.iter().flat_map(|server| config::variables_in(&server.text));
        for name in named.chain(withheld.iter().map(|name| (*name).to_owned())) {
            form.into_iter()
                .for_each(|form| _ = env.entry(&name).or_insert(form.replace("NAME", &name).into()));
        }
        let mut entry =
            json!({"command": program::lasting()?, "args": ["serve", "--config", config], "env": env});
        if self.variables == Variables::Listed {
            let names: indexmap::IndexSet<_> =
                servers.iter().flat_map(|server| listed_variables(&server.value)).chain(withheld).collect();
            entry["env_vars"] = names.into_iter().collect();
        }
        // The host's own limit on a call now applies to this entry.
        if let Some((key, unit)) = self.timeout
            && let Some(longest) = servers.iter().filter_map(|server| self.timeout_of(&server.value)).max()
            && longest > Duration::from_secs(60)
        {
            let default = if unit == 1 { Duration::from_secs(600) } else { Duration::from_secs(300) };
            entry[key] = (longest.max(default).as_millis() as u64).div_ceil(unit).into();
        }
        let extra = wire::object(serde_json::from_str(self.extra)?);
        Ok(wire::object(entry).into_iter().chain(extra).collect())
    }

    pub fn timeout_of(self, entry: &Value) -> Option<Duration> {
        let (key, unit) = self.timeout?;
        let millis = entry[key].as_f64().or(entry[key]["execution"].as_f64())? * unit as f64;
        (1.0..1e12).contains(&millis).then(|| Duration::from_millis(millis as u64))
    }

    /// `server`, so written that toolsift reads it as this host did. `whole` is all that the host's file holds.
    pub fn translate(self, server: &Member, whole: &Value) -> Member {
        let mut entry = server.value.clone();
        let braced = |found: &regex::Captures| match std::env::var_os(&found[1]) {
            Some(_) => format!("${{{}}}", &found[1]),
            None => found[0].to_owned(),
        };
        match self.variables {
            Variables::AsInShell => {
                dialect::rewrite_strings(&mut entry, &|text| BARE_VARIABLE.replace_all(text, braced).into())
            }
            Variables::Listed => dialect::rewrite_strings(&mut entry, &|text| text.replace("${", "$${")),
            _ if self.name == "vscode" => dialect::append_path(&mut entry),
            _ => {}
        }
        let excluded = config::excluded_tools(whole, &server.key);
        if !excluded.is_empty() && entry.is_object() {
            let own = wire::items(&entry["excludeTools"]).cloned();
            entry["excludeTools"] = own.chain(excluded.into_iter().map(Value::from)).collect();
        }
        if entry == server.value { server.clone() } else { Member::new(&server.key, entry) }
    }

    /// `member` as the host must have it, under `root`.
    pub fn own_form(self, member: Member, root: &[&str]) -> Member {
        let mut entry = wire::object(member.value.clone());
        let mut rename =
            |from, to: &str| entry.shift_remove(from).map(|value| entry.insert(to.into(), value));
        if self.variables == Variables::Listed {
            rename("headers", "http_headers");
        } else if root.first() == Some(&"mcp") && !member.value["command"].is_array() {
            rename("env", "environment");
            let args = entry.shift_remove("args").unwrap_or_default();
            let command = member
                .value
                .get("command")
                .map(|program| [program].into_iter().chain(wire::items(&args)).cloned());
            entry.insert("type".into(), if command.is_some() { "local" } else { "remote" }.into());
            entry.extend(command.map(|words| ("command".into(), words.collect())));
            // Only the second version, with its own root, knows this key.
            entry.extend(
                (root.len() > 1 && member.key == super::ENTRY).then(|| ("codemode".into(), false.into())),
            );
        }
        let entry = Value::Object(entry);
        if entry == member.value { member } else { Member::new(&member.key, entry) }
    }
}

/// `server` as a file must have it whose servers are under `root`. Only OpenCode's has a form of its own.
pub fn in_form_of(root: &[&str], server: Member) -> Member {
    match <Host as clap::ValueEnum>::from_str("opencode", false) {
        Ok(host) if root == ["mcp"] => host.own_form(server, root),
        _ => server,
    }
}

/// The variables that an entry of Codex's names.
pub fn listed_variables(entry: &Value) -> impl Iterator<Item = &str> {
    let in_headers = wire::fields(&entry["env_http_headers"]).map(|(_, name)| name);
    wire::items(&entry["env_vars"])
        .chain(in_headers)
        .chain([&entry["bearer_token_env_var"]])
        .filter_map(Value::as_str)
}
