//! What toolsift knows of the applications that it runs in. Each is one row of `hosts/table.rs`,
//! and no other code tells them apart by name.

pub mod places;
mod table;

use std::path::PathBuf;

pub use table::HOSTS;

/// Says where a host keeps a rule: `FILE`, `FILE#/json/pointer`, or `#/json/pointer` for the file
/// that lists its servers. `FILE` may hold `*`, and is looked for in each of the host's folders.
pub type Place = &'static str;

#[derive(Clone, Copy)]
pub struct Host {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The name in its `clientInfo`, for a host whose results need special care.
    pub client_name: Option<&'static str>,
    /// Where its list of servers may be, in order of preference.
    pub files: fn() -> Vec<PathBuf>,
    pub is_toml: bool,
    /// The ways in which its file may be laid out. The last is the default.
    pub layouts: &'static [Layout],
    /// Its file has a list of servers for each project too, under `projects`.
    pub lists_projects: bool,
    pub passes: Passes,
    pub variables: Variables,
    /// It adds an entry's `PATH` to its own, where other hosts replace it.
    pub appends_path: bool,
    /// It cannot start a program whose path has a space.
    pub splits_command: bool,
    /// How long a call may take before it answers with a handle: less than the host waits by default.
    pub call_wait: &'static str,
    pub results: ResultHandling,
    pub rules: RulePlaces,
    pub approvals: ApprovalHandling,
}

/// One version of a host's list of servers.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The keys that lead to the servers.
    pub root: &'static [&'static str],
    pub form: EntryForm,
    /// JSON that toolsift's entry needs there, above all to stay out of the host's own tool search.
    pub extra: &'static str,
    pub timeout: Option<TimeoutSetting>,
    /// The host lets its model call tools from scripts of its own.
    pub has_scripts: bool,
    pub tool_loading: ToolLoading,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryForm {
    Common,
    /// The common form, with `http_headers` for `headers`.
    HttpHeaders,
    /// `command` lists the program and its arguments, and `environment` holds the variables.
    CommandList,
}

/// Where an entry gives the timeout of a call.
#[derive(Clone, Copy)]
pub struct TimeoutSetting {
    pub keys: &'static [&'static str],
    pub unit_millis: u64,
}

/// What a host's requests to its model hold of the servers' tools.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolLoading {
    Definitions,
    /// Every tool's name. The model asks for a definition.
    Names,
    /// Nothing, until the model looks for a tool.
    OnDemand,
    Unknown,
}

/// How much of its own environment a host gives a server.
#[derive(Clone, Copy, PartialEq)]
pub enum Passes {
    All,
    Few,
    Unknown,
}

/// How an entry asks its host for a variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Variables {
    /// It cannot, or need not.
    Unasked,
    /// With this form, in which `NAME` stands for the name.
    Filled(&'static str),
    /// As `$NAME` or `${NAME}`.
    AsInShell,
    /// In `env_vars`. Nothing is filled in.
    Listed,
}

/// What a host does to a tool's result on its way to the model.
#[derive(Clone, Copy)]
pub struct ResultHandling {
    /// The `maxResultBytes` that `install` sets.
    pub page_bytes: usize,
    /// The `maxResultLines` that it needs, if it cuts a result at a number of lines.
    pub page_lines: Option<usize>,
    /// It writes a result as indented JSON, and cuts that. This much is safe.
    pub json_bytes: Option<usize>,
    /// It parses the first text of a result that has no structured content, and reports an error
    /// if that is JSON but not an object.
    pub parses_text: bool,
}

/// Where a host keeps rules that forbid a tool, ask about it or watch it.
#[derive(Clone, Copy)]
pub struct RulePlaces {
    /// The user's and an administrator's folders, apart from those of [`Host::files`].
    pub folders: fn() -> Vec<PathBuf>,
    /// The folder within a project that holds its own settings.
    pub project_folder: Option<&'static str>,
    /// A project may also have a file like the user's at its top.
    pub has_file_in_project: bool,
    /// The names of files that belong to one project, even where that project is the home folder.
    pub project_only: &'static [&'static str],
    /// Settings in Claude Code's format, which are read in full and become toolsift's own rules.
    pub translated: &'static [Place],
    /// Rules in any other format. A server that one may be about stays in the host.
    pub untranslated: &'static [Place],
    /// Hooks by event. One that watches MCP calls, and names no server, is about all of them.
    pub hooks: &'static [Place],
    /// Tools are named `server_tool`, with no prefix that would mark a glob as one about them.
    pub has_bare_globs: bool,
    /// An administrator's files, which may say which servers can run at all.
    pub managed: &'static [Place],
    /// An administrator's files that toolsift cannot read.
    pub unreadable: &'static [&'static str],
}

/// When a host asks its user before a call, and what makes it stop.
#[derive(Clone, Copy)]
pub struct ApprovalHandling {
    pub asks: Asks,
    pub sources: &'static [ApprovalSource],
    /// With any of these, the host ignores its user's approvals.
    pub ignored_with: &'static [Setting],
    /// How the user lets toolsift's own tools run unasked, with any text to copy on a second line.
    /// `{file}` stands for the host's file, `{folder}` for the user's folder, and `{entries}` for
    /// `"mcp__NAME"` of each of toolsift's entries.
    pub advice: &'static str,
}

/// A place, and the JSON that is there. If a list is there, one item is enough. `null` means that nothing is.
pub type Setting = (Place, &'static str);

/// Whether a host asks about each tool.
#[derive(Clone, Copy)]
pub enum Asks {
    /// It does, unless the user has all the settings of one of these groups, and no file says otherwise.
    Unless(&'static [&'static [Setting]]),
    /// It does only with one of these settings.
    With(&'static [Setting]),
}

/// One way in which a host's user approves tools in advance.
#[derive(Clone, Copy)]
pub enum ApprovalSource {
    /// A list of rules, and the forms that approve a tool. In a form, `{server}` and `{tool}` stand
    /// for those names, and `{glob}` for a pattern over the tool's name.
    RuleList(Place, &'static [&'static str]),
    /// A key of the server's entry that approves all its tools.
    EntryFlag(&'static str),
    /// A key of the server's entry that holds such a list.
    EntryList(&'static str, &'static [&'static str]),
    /// The entry's `default_tools_approval_mode`, and each tool's own `approval_mode`.
    ApprovalModes,
    /// TOML files of `[[rule]]` tables, each with a `decision`.
    PolicyFiles(Place),
}

impl Host {
    pub fn named(name: &str) -> Option<Self> {
        HOSTS.iter().find(|host| host.name == name).copied()
    }

    /// The host that introduces itself to a server with this name.
    pub fn with_client_name(name: &str) -> Option<&'static Self> {
        HOSTS.iter().find(|host| host.client_name == Some(name))
    }

    /// The first of its files that exists, or else the first.
    pub fn default_file(self) -> PathBuf {
        let files = (self.files)();
        files.iter().find(|file| file.is_file()).or(files.first()).cloned().unwrap_or_default()
    }

    /// The first layout that `fits`, or else the default one.
    pub fn layout(self, fits: impl Fn(&Layout) -> bool) -> Layout {
        let found = self.layouts.iter().find(|layout| fits(layout));
        *found.or(self.layouts.last()).expect("every row has a layout")
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl clap::ValueEnum for Host {
    fn value_variants<'a>() -> &'a [Self] {
        &HOSTS
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(clap::builder::PossibleValue::new(self.name).aliases(self.aliases.iter().copied()))
    }
}
