//! What toolsift knows about each *host*: an application, such as Cursor or Codex, that connects a model to
//! MCP servers.
//!
//! Each host is one [`Host`] value in `table.rs`, so start reading at that type. No other code tells hosts
//! apart by name. A host's *server file* is the config file that lists its MCP servers, and an *entry* is
//! one server's object in that file.

pub mod places;
mod table;

use std::path::PathBuf;

pub use table::HOSTS;

/// Where a host stores a setting: `FILE`, `FILE#/json/pointer`, or `#/json/pointer` for a value in the
/// host's server file. `FILE` may contain `*`, and is looked for in each of the host's folders.
pub type SettingLocation = &'static str;

/// Describes one host application: where its config files are, their format, and its quirks.
#[derive(Clone, Copy)]
pub struct Host {
    /// The name that selects the host on the command line, as in `toolsift install cursor`.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The name that the host sends in MCP's `clientInfo`. It is set only for a host that needs special
    /// handling of tool results.
    pub client_name: Option<&'static str>,
    /// Returns the paths where the host's server file may be, in order of preference.
    pub files: fn() -> Vec<PathBuf>,
    pub is_toml: bool,
    /// The layouts that the host's server file may have. The last layout is the default.
    pub layouts: &'static [HostLayout],
    /// True if the host's server file also has a list of servers for each project, under `projects`.
    pub lists_projects: bool,
    pub env_inheritance: EnvInheritance,
    pub variables: VariableSyntax,
    /// True if the host appends an entry's `PATH` to its own `PATH`. Other hosts replace theirs.
    pub appends_path: bool,
    /// True if the host cannot start a program whose path contains a space.
    pub splits_command: bool,
    /// The `callWait` that `install` sets: how long a call may run before toolsift answers with a job id
    /// instead of the result. The value is below the host's default timeout for a call.
    pub call_wait: &'static str,
    pub results: ResultHandling,
    pub rules: RuleLocations,
    pub approvals: ApprovalHandling,
    /// Set if the host has a command line that toolsift can use as a language model.
    pub agent: Option<AgentPreset>,
    /// Set if the host is known to read Agent Skills.
    pub skills: Option<SkillHandling>,
}

/// Where a host finds the user's Agent Skills, and how it treats them.
#[derive(Clone, Copy)]
pub struct SkillHandling {
    /// Returns the user's folders of skills, starting with the host's own.
    pub folders: fn() -> Vec<PathBuf>,
    /// The locations of the settings that turn a skill off, or make the host ask before it is used.
    pub restrictions: &'static [SettingLocation],
    pub budget: Option<SkillBudget>,
}

/// How much of its skills' names and descriptions a host shows its model by default.
#[derive(Clone, Copy)]
pub struct SkillBudget {
    pub characters: usize,
    pub characters_per_skill: usize,
    /// What `characters` assumes, as a phrase for the user.
    pub basis: &'static str,
}

/// How to run a host's command line as a plain language model: it reads a prompt from stdin, prints the
/// answer, and has no tools, MCP servers or hooks. `tests/hosts/test_enrich.py` checks each preset.
#[derive(Clone, Copy)]
pub struct AgentPreset {
    pub program: &'static str,
    /// The company that receives the prompts, unless the user has given the host another provider.
    pub vendor: &'static str,
    pub arguments: &'static [&'static str],
    /// The names and values of environment variables to set.
    pub variables: &'static [(&'static str, &'static str)],
    /// The paths and contents of the only files in the temporary folder where the program runs.
    pub files: &'static [(&'static str, &'static str)],
    pub discovery: ToolDiscovery,
}

/// How toolsift finds the tools that a preset's fixed arguments cannot turn off.
#[derive(Clone, Copy)]
pub enum ToolDiscovery {
    Unneeded,
    /// Codex is asked to list its features, MCP servers and models, and each of them is overridden.
    CodexListings,
}

/// The structure of a host's server file, which may differ between versions of the host.
#[derive(Clone, Copy)]
pub struct HostLayout {
    /// The path of keys from the top of the file to the object that holds the servers' entries.
    pub root: &'static [&'static str],
    pub form: EntryForm,
    /// A JSON object of fields that toolsift's own entry needs in this host. Most of the fields stop the
    /// host from hiding toolsift's tools behind the host's own tool search.
    pub extra: &'static str,
    pub timeout: Option<TimeoutSetting>,
    /// True if the host lets its model call tools from scripts that the host itself runs.
    pub has_scripts: bool,
    pub tool_loading: ToolLoading,
}

/// The field names that a host uses in a server's entry.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryForm {
    /// The usual fields: `command`, `args`, `env`, `url` and `headers`.
    Common,
    /// The usual fields, except that `headers` is spelled `http_headers`.
    HttpHeaders,
    /// `command` is a list of the program and its arguments, and `environment` replaces `env`.
    CommandList,
}

/// The field of a server's entry that sets the host's timeout for a tool call.
#[derive(Clone, Copy)]
pub struct TimeoutSetting {
    /// The path of keys from the entry to the timeout field.
    pub keys: &'static [&'static str],
    /// The unit of the timeout field, in milliseconds: 1000 if the field counts seconds.
    pub unit_millis: u64,
}

/// How much of the servers' tools a host puts in each request to its model.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolLoading {
    /// The host sends every tool's full definition.
    Definitions,
    /// The host sends every tool's name, and the model must ask for a definition.
    Names,
    /// The host sends nothing about the tools until the model searches for a tool.
    OnDemand,
    Unknown,
}

/// How many of its own environment variables a host passes to a server that it starts.
#[derive(Clone, Copy, PartialEq)]
pub enum EnvInheritance {
    All,
    Few,
    Unknown,
}

/// How a server's entry refers to one of the host's environment variables.
#[derive(Clone, Copy, PartialEq)]
pub enum VariableSyntax {
    /// The host has no syntax for referring to a variable, or the entry does not need any.
    Unused,
    /// The host expands references that match this template, in which `NAME` stands for the variable's
    /// name.
    Template(&'static str),
    /// The host expands `$NAME` and `${NAME}`, as a shell does.
    Shell,
    /// The entry lists the names of the variables in `env_vars`, and the host expands no references.
    Listed,
}

/// How a host truncates or parses a tool's result before the model sees the result.
#[derive(Clone, Copy)]
pub struct ResultHandling {
    /// The `maxResultBytes` setting that `install` writes for this host.
    pub page_bytes: usize,
    /// The `maxResultLines` setting to use, if the host truncates a result after a number of lines.
    pub page_lines: Option<usize>,
    /// Set if the host formats a result as indented JSON and truncates that JSON. The value is the most
    /// bytes of JSON that are safe from truncation.
    pub json_bytes: Option<usize>,
    /// True if the host parses the first text block of a result that has no structured content, and reports
    /// an error when the text is JSON but not an object.
    pub parses_text: bool,
}

/// Where a host stores its own rules that forbid a tool, require approval for a tool, or run a hook on a
/// call.
#[derive(Clone, Copy)]
pub struct RuleLocations {
    /// Returns the user's and the administrator's settings folders, other than the folders that contain the
    /// host's server files.
    pub folders: fn() -> Vec<PathBuf>,
    /// The folder inside a project that holds the host's settings for that project, such as `.cursor`.
    pub project_folder: Option<&'static str>,
    /// True if a project's root folder may hold its own version of the user's server file.
    pub has_file_in_project: bool,
    /// The names of settings files that apply to one project only, even when that project is the user's
    /// home folder.
    pub project_only: &'static [&'static str],
    /// The locations of settings in Claude Code's format, which `install` translates into toolsift's own
    /// rules.
    pub translated: &'static [SettingLocation],
    /// The locations of rules that `install` cannot translate. If such a rule may refer to a server,
    /// `install` leaves that server in the host.
    pub untranslated: &'static [SettingLocation],
    /// The locations of the host's hooks, grouped by event. A hook that watches MCP calls and names no
    /// server is taken to apply to every server.
    pub hooks: &'static [SettingLocation],
    /// True if the host names tools `server_tool`, with no `mcp` prefix. Any glob in the host's rules may
    /// then refer to an MCP tool.
    pub has_bare_globs: bool,
    /// The administrator's policy files, which may restrict the servers that the host runs.
    pub managed: &'static [SettingLocation],
    /// The administrator's policy files whose format toolsift cannot read.
    pub unreadable: &'static [&'static str],
}

/// Describes when a host asks its user to approve a tool call, and how the user approves tools in advance.
#[derive(Clone, Copy)]
pub struct ApprovalHandling {
    pub prompting: Prompting,
    pub sources: &'static [ApprovalSource],
    /// Settings that each make the host ignore the approvals that its user gave in advance.
    pub ignored_with: &'static [Setting],
    /// Instructions that tell the user how to let toolsift's meta-tools run without the host's prompt. Any
    /// text to copy is on a second line. `{file}` stands for the host's server file, `{folder}` for the
    /// user's settings folder, and `{entries}` for `"mcp__NAME"` of each of toolsift's entries.
    pub advice: &'static str,
}

/// A host setting to test for: its location, and the expected value as JSON. A list at the location matches
/// if any item does. `null` means that the setting must be absent.
pub type Setting = (SettingLocation, &'static str);

/// The condition under which a host asks its user to approve each tool call.
#[derive(Clone, Copy)]
pub enum Prompting {
    /// The host asks, unless the user has every setting of one of these groups and no other file
    /// contradicts those settings.
    Unless(&'static [&'static [Setting]]),
    /// The host asks only if the user has at least one of these settings.
    With(&'static [Setting]),
}

/// One way in which a host's user approves tools in advance.
#[derive(Clone, Copy)]
pub enum ApprovalSource {
    /// The location of a list of rules, and the templates of the rules that approve a tool. In a template,
    /// `{server}` and `{tool}` stand for those names, and `{glob}` for a pattern over the tool's name.
    RuleList(SettingLocation, &'static [&'static str]),
    /// The name of a boolean field in a server's entry that approves all of the server's tools.
    EntryFlag(&'static str),
    /// The name of a field in a server's entry that holds a list of rules, and the templates of the rules
    /// that approve a tool, as in `RuleList`.
    EntryList(&'static str, &'static [&'static str]),
    /// Codex's settings: `default_tools_approval_mode` in a server's entry, and each tool's
    /// `approval_mode`.
    ApprovalModes,
    /// The location of TOML policy files, whose `[[rule]]` tables each have a `decision`.
    PolicyFiles(SettingLocation),
}

impl Host {
    pub fn from_name(name: &str) -> Option<Self> {
        HOSTS.iter().find(|host| host.name == name).copied()
    }

    /// Returns the host with an agent preset that has `name` as its own name or as its program's.
    pub fn from_agent_name(name: &str) -> Option<Self> {
        let is_named =
            |host: &&Self| host.agent.is_some_and(|agent| [host.name, agent.program].contains(&name));
        HOSTS.iter().find(is_named).copied()
    }

    /// Returns the host that sends `name` in MCP's `clientInfo`.
    pub fn from_client_name(name: &str) -> Option<&'static Self> {
        HOSTS.iter().find(|host| host.client_name == Some(name))
    }

    /// Returns the first of the host's possible server files that exists, or the first path if none exists.
    pub fn default_file(self) -> PathBuf {
        let files = (self.files)();
        files.iter().find(|file| file.is_file()).or(files.first()).cloned().unwrap_or_default()
    }

    /// Returns the host's first layout for which `fits` is true, or else the host's default layout.
    pub fn layout(self, fits: impl Fn(&HostLayout) -> bool) -> HostLayout {
        let found = self.layouts.iter().find(|layout| fits(layout));
        *found.or(self.layouts.last()).expect("every row has a layout")
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
