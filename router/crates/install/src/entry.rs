//! Writing toolsift's entry for a host, and a host's entries for toolsift.

use std::{path::Path, sync::LazyLock, time::Duration};

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};
use toolsift_config::{Member, dialect};
use toolsift_hosts::{EntryForm, Host, Layout, Passes, TimeoutSetting, Variables};
use toolsift_protocol::{wire, wire::Object};

use super::program;

/// These lead to the keychain on Linux.
const BUS_ADDRESS: &str = "DBUS_SESSION_BUS_ADDRESS";
const BUS_VARIABLES: [&str; 2] = [BUS_ADDRESS, "XDG_RUNTIME_DIR"];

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

/// toolsift's entry in the common form, for a config that holds these `servers`.
pub fn toolsift_entry(host: Host, layout: Layout, config: &Path, servers: &[Member]) -> Result<Value> {
    let withheld = withheld_variables();
    let mut recorded: Vec<_> = RECORDED.iter().copied().filter(|name| !withheld.contains(name)).collect();
    // The host fills these in, so no secret need be written down.
    let mut requested = withheld;
    if host.passes != Passes::All
        && servers.iter().any(|server| server.text.contains(toolsift_config::KEYCHAIN_REFERENCE))
    {
        let bus_variables = BUS_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_some());
        if host.variables != Variables::Unasked {
            requested.extend(bus_variables);
        } else if bus_address_lasts() {
            recorded.extend(bus_variables);
        }
    }

    let mut env = Object::new();
    env.insert("PATH".into(), program::lasting_path().into());
    env.extend(
        recorded.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?.into()))),
    );
    let reference_form = match host.variables {
        Variables::Filled(form) => Some(form),
        Variables::AsInShell => Some("${NAME}"),
        Variables::Unasked | Variables::Listed => None,
    };
    if let Some(form) = reference_form {
        let named = servers.iter().flat_map(|server| toolsift_config::variables_in(&server.text));
        for name in named.chain(requested.iter().map(|name| (*name).to_owned())) {
            env.entry(&name).or_insert(form.replace("NAME", &name).into());
        }
    }
    let mut entry =
        json!({"command": program::lasting()?, "args": ["serve", "--config", config], "env": env});
    if host.variables == Variables::Listed {
        let named = servers.iter().flat_map(|server| listed_variables(&server.value));
        entry["env_vars"] = named.chain(requested).collect::<indexmap::IndexSet<_>>().into_iter().collect();
    }
    // The host's own limit on a call now applies to this entry.
    if let Some(TimeoutSetting { keys, unit_millis }) = layout.timeout
        && let Some(longest) = servers.iter().filter_map(|server| timeout_of(layout, &server.value)).max()
        && longest > Duration::from_secs(60)
    {
        let default = Duration::from_secs(if unit_millis == 1 { 600 } else { 300 });
        let place = keys.iter().fold(&mut entry, |value, key| &mut value[key]);
        *place = (longest.max(default).as_millis() as u64).div_ceil(unit_millis).into();
    }
    let extra = wire::object(serde_json::from_str(layout.extra)?);
    Ok(wire::object(entry).into_iter().chain(extra).collect())
}

/// An address with a `guid` belongs to one login, so an entry that recorded it would fail after the next.
fn bus_address_lasts() -> bool {
    !std::env::var(BUS_ADDRESS).is_ok_and(|address| address.contains("guid="))
}

/// The timeout that a host's `entry` gives its calls.
pub fn timeout_of(layout: Layout, entry: &Value) -> Option<Duration> {
    let TimeoutSetting { keys, unit_millis } = layout.timeout?;
    let millis = keys.iter().fold(entry, |value, key| &value[key]).as_f64()? * unit_millis as f64;
    (1.0..1e12).contains(&millis).then(|| Duration::from_millis(millis as u64))
}

/// `server`, so written that toolsift reads it as `host` did. `whole` is all that the host's file holds.
pub fn translate(host: Host, server: &Member, whole: &Value) -> Member {
    let mut entry = server.value.clone();
    let braced = |found: &regex::Captures| match std::env::var_os(&found[1]) {
        Some(_) => format!("${{{}}}", &found[1]),
        None => found[0].to_owned(),
    };
    match host.variables {
        Variables::AsInShell => {
            dialect::rewrite_strings(&mut entry, &|text| BARE_VARIABLE.replace_all(text, braced).into())
        }
        Variables::Listed => dialect::rewrite_strings(&mut entry, &|text| text.replace("${", "$${")),
        Variables::Unasked | Variables::Filled(_) => {}
    }
    if host.appends_path {
        dialect::append_path(&mut entry);
    }
    let excluded = toolsift_config::excluded_tools(whole, &server.key);
    if !excluded.is_empty() && entry.is_object() {
        let own = wire::items(&entry["excludeTools"]).cloned();
        entry["excludeTools"] = own.chain(excluded.into_iter().map(Value::from)).collect();
    }
    if entry == server.value { server.clone() } else { Member::new(&server.key, entry) }
}

/// `server` as a host with this `form` of entries must have it.
pub fn in_form(form: EntryForm, server: Member) -> Member {
    let mut entry = wire::object(server.value.clone());
    let mut rename = |from, to: &str| entry.shift_remove(from).map(|value| entry.insert(to.into(), value));
    match form {
        EntryForm::HttpHeaders => drop(rename("headers", "http_headers")),
        EntryForm::CommandList if !server.value["command"].is_array() => {
            rename("env", "environment");
            let args = entry.shift_remove("args").unwrap_or_default();
            let program = server.value.get("command");
            entry.insert("type".into(), if program.is_some() { "local" } else { "remote" }.into());
            if let Some(program) = program {
                entry.insert(
                    "command".into(),
                    [program].into_iter().chain(wire::items(&args)).cloned().collect(),
                );
            }
        }
        EntryForm::Common | EntryForm::CommandList => {}
    }
    let entry = Value::Object(entry);
    if entry == server.value { server } else { Member::new(&server.key, entry) }
}

/// `server` as a file must have it whose servers are under `root`.
pub fn in_form_of(root: &[&str], server: Member) -> Member {
    // Any other root may belong to a host with the common form.
    in_form(if root == ["mcp"] { EntryForm::CommandList } else { EntryForm::Common }, server)
}

/// The variables that an entry names, in a host whose entries list them.
pub fn listed_variables(entry: &Value) -> impl Iterator<Item = &str> {
    let in_headers = wire::fields(&entry["env_http_headers"]).map(|(_, name)| name);
    wire::items(&entry["env_vars"])
        .chain(in_headers)
        .chain([&entry["bearer_token_env_var"]])
        .filter_map(Value::as_str)
}
