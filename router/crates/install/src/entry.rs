//! Builds toolsift's own entry for a host's file, and converts servers' entries between the host's format
//! and toolsift's.

use std::{path::Path, sync::LazyLock, time::Duration};

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};
use toolsift_config::{Member, dialect};
use toolsift_hosts::{EntryForm, EnvInheritance, Host, HostLayout, TimeoutSetting, VariableSyntax};
use toolsift_protocol::{wire, wire::Object};
use toolsift_util::text;

use super::program;

const BUS_ADDRESS: &str = "DBUS_SESSION_BUS_ADDRESS";
/// The environment variables that a process needs to reach the keychain on Linux, which is on D-Bus.
const BUS_VARIABLES: [&str; 2] = [BUS_ADDRESS, "XDG_RUNTIME_DIR"];

/// The environment variables whose values are written into toolsift's entry. toolsift or its servers need
/// them, and a desktop host does not pass them on.
#[rustfmt::skip]
const RECORDED: &[&str] = &[
    "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "TOOLSIFT_HOME", "ORT_DYLIB_PATH",
    "HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy",
    "https_proxy", "all_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

/// Matches a variable without braces, such as `$NAME`.
static BARE_VARIABLE: LazyLock<Regex> = LazyLock::new(|| text::regex(r"\$([A-Za-z_][A-Za-z0-9_]*)"));

/// Returns the proxy and mirror variables that are left out of toolsift's entry because their values hold
/// credentials. A host's file is often readable by all users.
pub fn withheld_variables() -> Vec<&'static str> {
    let has_credentials = |name: &&str| {
        let is_address = name.to_uppercase().ends_with("_PROXY") || name.ends_with("_ENDPOINT");
        is_address && std::env::var(name).is_ok_and(|address| address.contains('@'))
    };
    RECORDED.iter().copied().filter(has_credentials).collect()
}

/// Builds the entry with which a host starts toolsift on `config`, which holds the `servers`. The entry is
/// in the common form.
pub fn toolsift_entry(host: Host, layout: HostLayout, config: &Path, servers: &[Member]) -> Result<Value> {
    // The entry holds the values of `recorded` variables. It only names `requested` variables, whose values
    // the host supplies, so that no secret is written down.
    let mut requested = withheld_variables();
    let mut recorded: Vec<_> = RECORDED.iter().copied().filter(|name| !requested.contains(name)).collect();
    let uses_keychain =
        servers.iter().any(|server| server.text.contains(toolsift_config::KEYCHAIN_REFERENCE));
    if uses_keychain && host.env_inheritance != EnvInheritance::All {
        let bus_variables = BUS_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_some());
        if host.variables != VariableSyntax::Unused {
            requested.extend(bus_variables);
        } else if is_bus_address_stable() {
            recorded.extend(bus_variables);
        }
    }

    let mut env = Object::new();
    env.insert("PATH".into(), program::stable_search_path().into());
    for name in recorded {
        if let Ok(value) = std::env::var(name) {
            env.insert(name.into(), value.into());
        }
    }
    let reference_form = match host.variables {
        VariableSyntax::Template(form) => Some(form),
        VariableSyntax::Shell => Some("${NAME}"),
        VariableSyntax::Unused | VariableSyntax::Listed => None,
    };
    if let Some(form) = reference_form {
        let used = servers.iter().flat_map(|server| toolsift_config::variables_in(&server.text));
        for name in used.chain(requested.iter().map(|name| (*name).to_owned())) {
            env.entry(&name).or_insert(form.replace("NAME", &name).into());
        }
    }
    let mut entry =
        json!({"command": program::stable_path()?, "args": ["serve", "--config", config], "env": env});
    if host.variables == VariableSyntax::Listed {
        let used = servers.iter().flat_map(|server| listed_variables(&server.value));
        entry["env_vars"] = used.chain(requested).collect::<indexmap::IndexSet<_>>().into_iter().collect();
    }
    // The host's call timeout now applies to toolsift's entry, so it must cover the slowest server's timeout.
    if let Some(TimeoutSetting { keys, unit_millis }) = layout.timeout
        && let Some(longest) = servers.iter().filter_map(|server| call_timeout(layout, &server.value)).max()
        && longest > Duration::from_secs(60)
    {
        let default = Duration::from_secs(if unit_millis == 1 { 600 } else { 300 });
        let timeout = keys.iter().fold(&mut entry, |value, key| &mut value[key]);
        *timeout = (longest.max(default).as_millis() as u64).div_ceil(unit_millis).into();
    }
    let extra = wire::object(serde_json::from_str(layout.extra)?);
    Ok(wire::object(entry).into_iter().chain(extra).collect())
}

/// Returns true if the D-Bus address will still work after the user logs in again. An address with a `guid`
/// belongs to one desktop session.
fn is_bus_address_stable() -> bool {
    !std::env::var(BUS_ADDRESS).is_ok_and(|address| address.contains("guid="))
}

/// Returns the timeout for tool calls that a host's entry sets.
pub fn call_timeout(layout: HostLayout, entry: &Value) -> Option<Duration> {
    let TimeoutSetting { keys, unit_millis } = layout.timeout?;
    let millis = dialect::value_at(entry, keys).as_f64()? * unit_millis as f64;
    (1.0..1e12).contains(&millis).then(|| Duration::from_millis(millis as u64))
}

/// Rewrites a host's entry so that it means the same to toolsift as it did to the host. `host_file` is the
/// whole value of the host's file.
pub fn for_toolsift(host: Host, server: &Member, host_file: &Value) -> Member {
    let mut entry = server.value.clone();
    let add_braces = |found: &regex::Captures| match std::env::var_os(&found[1]) {
        Some(_) => format!("${{{}}}", &found[1]),
        None => found[0].to_owned(),
    };
    dialect::for_each_string(&mut entry, &mut |text| match host.variables {
        VariableSyntax::Shell => *text = BARE_VARIABLE.replace_all(text, add_braces).into(),
        // Such a host expands nothing, so toolsift must not expand anything either.
        VariableSyntax::Listed => *text = text.replace("${", "$${"),
        VariableSyntax::Unused | VariableSyntax::Template(_) => {}
    });
    if host.appends_path {
        dialect::append_path(&mut entry);
    }
    let excluded = toolsift_config::excluded_tools(host_file, &server.key);
    if !excluded.is_empty() && entry.is_object() {
        let already_excluded = wire::items(&entry["excludeTools"]).cloned();
        entry["excludeTools"] = already_excluded.chain(excluded.into_iter().map(Value::from)).collect();
    }
    if entry == server.value { server.clone() } else { Member::new(&server.key, entry) }
}

/// Converts an entry from the common form to a host's `form`. An entry that needs no change keeps its
/// comments.
pub fn in_form(form: EntryForm, server: Member) -> Member {
    let mut entry = wire::object(server.value.clone());
    let mut rename = |from, to: &str| entry.shift_remove(from).map(|value| entry.insert(to.into(), value));
    match form {
        EntryForm::HttpHeaders => _ = rename("headers", "http_headers"),
        EntryForm::CommandList if !server.value["command"].is_array() => {
            rename("env", "environment");
            let args = entry.shift_remove("args").unwrap_or_default();
            let program = server.value.get("command");
            entry.insert("type".into(), if program.is_some() { "local" } else { "remote" }.into());
            if program.is_some() {
                entry["command"] = program.into_iter().chain(wire::items(&args)).cloned().collect();
            }
        }
        EntryForm::Common | EntryForm::CommandList => {}
    }
    let entry = Value::Object(entry);
    if entry == server.value { server } else { Member::new(&server.key, entry) }
}

/// Converts an entry to the form that a file needs, judging by the keys (`root`) that lead to its servers.
pub fn in_form_for_root(root: &[&str], server: Member) -> Member {
    // Only "mcp" is sure to be OpenCode's. Any other root may belong to a host that uses the common form.
    in_form(if root == ["mcp"] { EntryForm::CommandList } else { EntryForm::Common }, server)
}

/// Returns the environment variables that a Codex entry asks for by name.
pub fn listed_variables(entry: &Value) -> impl Iterator<Item = &str> {
    let in_headers = wire::fields(&entry["env_http_headers"]).filter_map(|(_, name)| name.as_str());
    dialect::strings(&entry["env_vars"]).chain(in_headers).chain(entry["bearer_token_env_var"].as_str())
}
