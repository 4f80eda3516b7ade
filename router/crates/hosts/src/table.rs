//! The table of supported hosts, with one row for each. `docs/install.md` says which hosts the tests run.

use super::{
    AgentPreset, ApprovalHandling,
    ApprovalSource::{ApprovalModes, EntryFlag, EntryList, PolicyFiles, RuleList},
    EntryForm, EnvInheritance, Host, HostLayout, Prompting, ResultHandling, RuleLocations, SkillBudget,
    SkillHandling, TimeoutSetting, ToolDiscovery, ToolLoading, VariableSyntax,
    places::{self, config_folder, home, path_from_env, xdg_folder},
};

const ENV_PREFIX: VariableSyntax = VariableSyntax::Template("${env:NAME}");
const TIMEOUT_MILLIS: Option<TimeoutSetting> = Some(TimeoutSetting { keys: &["timeout"], unit_millis: 1 });
const TIMEOUT_SECONDS: Option<TimeoutSetting> =
    Some(TimeoutSetting { keys: &["timeout"], unit_millis: 1000 });
/// The templates of the rules that approve a server or some of its tools, in a host that names tools
/// `mcp__server__tool`.
const DOUBLE_UNDERSCORE_RULES: &[&str] = &["mcp__{server}", "mcp__{server}__{glob}"];
const CURSOR_CLI_RULES: &[&str] = &["Mcp({server}:{glob})", "Mcp(*:{glob})"];
const QWEN_RULES: &[&str] = &["mcp__*", "mcp__{server}", "mcp__{server}__{glob}"];
const TRUST_ADVICE: &str = "Add this to the toolsift entry in {file}:\n\"trust\": true";

// The next five constants are the defaults, so that each host's row states only what differs.
const LAYOUT: HostLayout = HostLayout {
    root: &["mcpServers"],
    form: EntryForm::Common,
    extra: "{}",
    timeout: None,
    has_scripts: false,
    tool_loading: ToolLoading::Unknown,
};
const RESULTS: ResultHandling =
    ResultHandling { page_bytes: 20_000, page_lines: None, json_bytes: None, parses_text: false };
const RULES: RuleLocations = RuleLocations {
    folders: Vec::new,
    project_folder: None,
    has_file_in_project: false,
    project_only: &[],
    translated: &[],
    untranslated: &[],
    hooks: &[],
    has_bare_globs: false,
    managed: &[],
    unreadable: &[],
};
const APPROVALS: ApprovalHandling = ApprovalHandling {
    prompting: Prompting::Unless(&[]),
    sources: &[],
    ignored_with: &[],
    advice: "Choose to always allow each of them, when it first asks.",
};
const HOST: Host = Host {
    name: "",
    skills: None,
    aliases: &[],
    client_name: None,
    files: Vec::new,
    is_toml: false,
    layouts: &[LAYOUT],
    lists_projects: false,
    env_inheritance: EnvInheritance::Unknown,
    variables: VariableSyntax::Unused,
    appends_path: false,
    splits_command: false,
    call_wait: "45s",
    results: RESULTS,
    rules: RULES,
    approvals: APPROVALS,
    agent: None,
};

pub static HOSTS: [Host; 14] = [
    Host {
        name: "claude-desktop",
        files: places::claude_desktop,
        env_inheritance: EnvInheritance::Few,
        ..HOST
    },
    Host {
        name: "cursor",
        skills: Some(SkillHandling {
            folders: || {
                vec![
                    home().join(".cursor/skills"),
                    places::shared_skills_folder(),
                    home().join(".claude/skills"),
                    home().join(".codex/skills"),
                ]
            },
            restrictions: &[],
            budget: None,
        }),
        files: || vec![home().join(".cursor/mcp.json")],
        layouts: &[HostLayout { tool_loading: ToolLoading::Names, ..LAYOUT }],
        env_inheritance: EnvInheritance::All,
        variables: ENV_PREFIX,
        rules: RuleLocations {
            folders: places::cursor_agent_folders,
            project_folder: Some(".cursor"),
            untranslated: &[
                "projects/*/mcp-disabled.json",
                "cli-config.json#/permissions/deny",
                "cli.json#/permissions/deny",
            ],
            hooks: &[
                "hooks.json#/hooks",
                "/etc/cursor/hooks.json#/hooks",
                "/Library/Application Support/Cursor/hooks.json#/hooks",
                "C:/ProgramData/Cursor/hooks.json#/hooks",
            ],
            ..RULES
        },
        approvals: ApprovalHandling {
            sources: &[
                RuleList("cli-config.json#/permissions/allow", CURSOR_CLI_RULES),
                RuleList("cli.json#/permissions/allow", CURSOR_CLI_RULES),
                RuleList("permissions.json#/mcpAllowlist", &["{server}:{glob}", "*:{glob}"]),
            ],
            advice: "Add toolsift:* to its MCP allowlist. For its command line, add this to permissions.allow in cli-config.json:\n\"Mcp(toolsift:*)\"",
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "claude-code",
        skills: Some(SkillHandling {
            folders: || vec![places::claude_code_folders()[0].join("skills")],
            restrictions: &[
                "settings*.json#/skillOverrides",
                "settings*.json#/permissions/deny",
                "settings*.json#/permissions/ask",
                "managed-settings.json#/permissions/deny",
                "managed-settings.json#/permissions/ask",
            ],
            budget: Some(SkillBudget {
                characters: 8_000,
                characters_per_skill: 1_536,
                basis: "1% of a context of 200,000 tokens",
            }),
        }),
        files: || vec![path_from_env("CLAUDE_CONFIG_DIR").unwrap_or_else(home).join(".claude.json")],
        layouts: &[HostLayout {
            extra: r#"{"type": "stdio", "alwaysLoad": true}"#,
            timeout: TIMEOUT_MILLIS,
            tool_loading: ToolLoading::Names,
            ..LAYOUT
        }],
        lists_projects: true,
        env_inheritance: EnvInheritance::All,
        call_wait: "5m",
        rules: RuleLocations {
            folders: places::claude_code_folders,
            project_folder: Some(".claude"),
            project_only: &["settings.local.json"],
            translated: &[
                "settings.json",
                "settings.local.json",
                "managed-settings.json",
                "managed-settings.d/*.json",
            ],
            unreadable: &["/Library/Managed Preferences/com.anthropic.claudecode.plist"],
            ..RULES
        },
        approvals: ApprovalHandling {
            prompting: Prompting::Unless(&[&[
                ("*settings*.json#/permissions/defaultMode", r#""bypassPermissions""#),
                ("*settings*.json#/permissions/disableBypassPermissionsMode", "null"),
                ("managed-settings.d/*.json#/permissions", "null"),
            ]]),
            sources: &[
                RuleList("settings.json#/permissions/allow", DOUBLE_UNDERSCORE_RULES),
                RuleList("settings.local.json#/permissions/allow", DOUBLE_UNDERSCORE_RULES),
            ],
            ignored_with: &[
                ("managed-settings.json#/allowManagedPermissionRulesOnly", "true"),
                ("managed-settings.d/*.json#/allowManagedPermissionRulesOnly", "true"),
            ],
            advice: "Add this to {folder}settings.json:\n\"permissions\": { \"allow\": [{entries}] }",
        },
        agent: Some(AgentPreset {
            program: "claude",
            vendor: "Anthropic",
            arguments: &[
                "--print",
                "--tools=",
                "--strict-mcp-config",
                // Safe mode turns off hooks, plugins and CLAUDE.md. Unlike `--bare`, it keeps the user's login.
                "--safe-mode",
                "--disable-slash-commands",
                "--permission-mode=dontAsk",
                "--no-session-persistence",
                "--system-prompt=Answer in the format that the user asks for.",
            ],
            variables: &[],
            files: &[],
            discovery: ToolDiscovery::Unneeded,
        }),
        ..HOST
    },
    Host {
        name: "vscode",
        files: || vec![config_folder().join("Code/User/mcp.json")],
        layouts: &[
            HostLayout { extra: r#"{"type": "stdio"}"#, ..LAYOUT },
            HostLayout { root: &["servers"], extra: r#"{"type": "stdio"}"#, ..LAYOUT },
        ],
        env_inheritance: EnvInheritance::All,
        variables: ENV_PREFIX,
        appends_path: true,
        ..HOST
    },
    Host {
        name: "codex",
        skills: Some(SkillHandling {
            folders: || vec![places::codex_folder().join("skills"), places::shared_skills_folder()],
            restrictions: &["#/skills/config"],
            budget: Some(SkillBudget {
                characters: 16_000,
                characters_per_skill: 1_024,
                basis: "2% of a context of 200,000 tokens",
            }),
        }),
        files: || vec![places::codex_folder().join("config.toml")],
        is_toml: true,
        layouts: &[HostLayout {
            root: &["mcp_servers"],
            form: EntryForm::HttpHeaders,
            extra: r#"{"omit_tools_from": ["deferred"]}"#,
            timeout: Some(TimeoutSetting { keys: &["tool_timeout_sec"], unit_millis: 1000 }),
            has_scripts: true,
            tool_loading: ToolLoading::OnDemand,
        }],
        env_inheritance: EnvInheritance::Few,
        variables: VariableSyntax::Listed,
        rules: RuleLocations {
            project_folder: Some(".codex"),
            untranslated: &["#/profiles", "#/hooks", "*.config.toml", "agents/*", "hooks.json"],
            managed: &["/etc/codex/requirements.toml", "C:/ProgramData/OpenAI/Codex/requirements.toml"],
            ..RULES
        },
        approvals: ApprovalHandling {
            prompting: Prompting::Unless(&[&[
                ("#/approval_policy", r#""never""#),
                ("#/sandbox_mode", r#""danger-full-access""#),
                ("#/profile", "null"),
            ]]),
            sources: &[ApprovalModes],
            advice: "Add this under [mcp_servers.toolsift] in {file}:\ndefault_tools_approval_mode = \"approve\"",
            ..APPROVALS
        },
        agent: Some(AgentPreset {
            program: "codex",
            vendor: "OpenAI",
            arguments: &[
                "exec",
                "--skip-git-repo-check",
                "--ephemeral",
                "--color=never",
                "--sandbox=read-only",
                "--config=notify=[]",
                "--config=project_doc_max_bytes=0",
                "--config=skills.include_instructions=false",
                "--config=tools.experimental_request_user_input.enabled=false",
                "--config=tools.update_plan.enabled=false",
                "--config=web_search=disabled",
            ],
            // This value leaves Codex without a place to run commands or edit files in.
            variables: &[("CODEX_EXEC_SERVER_URL", "none")],
            files: &[],
            discovery: ToolDiscovery::CodexListings,
        }),
        ..HOST
    },
    Host {
        name: "gemini-cli",
        skills: Some(SkillHandling {
            folders: || vec![home().join(".gemini/skills"), places::shared_skills_folder()],
            restrictions: &["#/skills/disabled"],
            budget: None,
        }),
        aliases: &["gemini"],
        client_name: Some("gemini-cli-mcp-client"),
        files: || vec![path_from_env("GEMINI_CLI_HOME").unwrap_or_else(home).join(".gemini/settings.json")],
        layouts: &[HostLayout { timeout: TIMEOUT_MILLIS, tool_loading: ToolLoading::Definitions, ..LAYOUT }],
        env_inheritance: EnvInheritance::All,
        variables: VariableSyntax::Shell,
        call_wait: "5m",
        results: ResultHandling { parses_text: true, ..RESULTS },
        rules: RuleLocations {
            project_folder: Some(".gemini"),
            untranslated: &[
                "#/tools/exclude",
                "#/excludeTools",
                "#/tools/confirmationRequired",
                "#/hooks",
                "#/admin",
                "mcp-server-enablement.json",
                "policies/*",
                "agents/*",
                "/etc/gemini-cli/policies/*",
                "/Library/Application Support/GeminiCli/policies/*",
                "C:/ProgramData/gemini-cli/policies/*",
            ],
            managed: &[
                "/etc/gemini-cli/settings.json",
                "/Library/Application Support/GeminiCli/settings.json",
                "C:/ProgramData/gemini-cli/settings.json",
            ],
            ..RULES
        },
        approvals: ApprovalHandling {
            sources: &[
                EntryFlag("trust"),
                RuleList("#/tools/allowed", &["*", "mcp_*", "mcp_{server}_*", "mcp_{server}_{tool}"]),
                RuleList("#/mcp/allowed", &["*", "{server}"]),
                PolicyFiles("policies/*.toml"),
            ],
            advice: TRUST_ADVICE,
            ..APPROVALS
        },
        agent: Some(AgentPreset {
            program: "gemini",
            vendor: "Google",
            arguments: &[
                "--policy=.gemini/no-tools.toml",
                "--extensions=none",
                // An empty list would allow every server, so the list has a name that no server has.
                "--allowed-mcp-server-names=toolsift-allows-no-server",
                "--approval-mode=default",
                "--output-format=text",
            ],
            // Gemini CLI reads a folder's settings only if the folder is trusted. `--skip-trust` takes effect
            // after the settings are read. In an editor's terminal, the second variable adds the open project.
            variables: &[("GEMINI_CLI_TRUST_WORKSPACE", "true"), ("GEMINI_CLI_IDE_WORKSPACE_PATH", "")],
            files: &[
                (
                    ".gemini/no-tools.toml",
                    "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 999\n",
                ),
                (
                    ".gemini/settings.json",
                    r#"{
                        "tools": {"core": [], "discoveryCommand": ""},
                        "hooksConfig": {"enabled": false},
                        "skills": {"enabled": false},
                        "ide": {"enabled": false},
                        "context": {"includeDirectoryTree": false},
                        "experimental": {"autoMemory": false, "enableAgents": false}
                    }"#,
                ),
            ],
            discovery: ToolDiscovery::Unneeded,
        }),
        ..HOST
    },
    Host {
        name: "qwen-code",
        skills: Some(SkillHandling {
            folders: || vec![home().join(".qwen/skills"), places::shared_skills_folder()],
            restrictions: &["#/permissions/deny", "#/permissions/ask"],
            budget: None,
        }),
        aliases: &["qwen"],
        files: || vec![path_from_env("QWEN_HOME").unwrap_or(home().join(".qwen")).join("settings.json")],
        layouts: &[HostLayout {
            extra: r#"{"alwaysLoadTools": true}"#,
            timeout: TIMEOUT_MILLIS,
            tool_loading: ToolLoading::Names,
            ..LAYOUT
        }],
        env_inheritance: EnvInheritance::All,
        variables: VariableSyntax::Shell,
        rules: RuleLocations {
            project_folder: Some(".qwen"),
            untranslated: &[
                "#/permissions/deny",
                "#/permissions/ask",
                "#/tools/disabled",
                "#/tools/exclude",
                "#/excludeTools",
                "#/hooks",
                "agents/*",
            ],
            managed: &[
                "/etc/qwen-code/settings.json",
                "/Library/Application Support/QwenCode/settings.json",
                "C:/ProgramData/qwen-code/settings.json",
            ],
            ..RULES
        },
        approvals: ApprovalHandling {
            prompting: Prompting::Unless(&[&[("#/tools/approvalMode", r#""yolo""#)]]),
            sources: &[
                EntryFlag("trust"),
                RuleList("#/permissions/allow", QWEN_RULES),
                RuleList("#/tools/allowed", QWEN_RULES),
            ],
            advice: TRUST_ADVICE,
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "windsurf",
        aliases: &["devin"],
        files: places::windsurf,
        variables: ENV_PREFIX,
        rules: RuleLocations {
            project_folder: Some(".devin"),
            untranslated: &[
                "config*.json#/permissions/deny",
                "config*.json#/permissions/ask",
                "config*.json#/hooks",
            ],
            ..RULES
        },
        approvals: ApprovalHandling {
            sources: &[RuleList("config*.json#/permissions/allow", &["mcp__*", "mcp__{server}__{glob}"])],
            advice: "Add this to {folder}config.json:\n\"permissions\": { \"allow\": [\"mcp__toolsift__*\"] }",
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "cline",
        client_name: Some("@cline/core"),
        files: places::cline,
        layouts: &[HostLayout { timeout: TIMEOUT_SECONDS, tool_loading: ToolLoading::Definitions, ..LAYOUT }],
        variables: ENV_PREFIX,
        // Cline truncates a result at 8,000 characters. The margin is for the JSON around a page's text.
        results: ResultHandling { page_bytes: 7_000, json_bytes: Some(7_500), ..RESULTS },
        rules: RuleLocations { untranslated: &["global-settings.json"], ..RULES },
        approvals: ApprovalHandling {
            sources: &[EntryList("autoApprove", &["{tool}"]), EntryList("alwaysAllow", &["{tool}"])],
            advice: "In the editor, auto-approve them. The command line has only this, in global-settings.json, which covers its shell too:\n\"toolAutoApprove\": true",
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "zed",
        files: || vec![xdg_folder().join("zed/settings.json"), config_folder().join("Zed/settings.json")],
        layouts: &[HostLayout { root: &["context_servers"], timeout: TIMEOUT_SECONDS, ..LAYOUT }],
        env_inheritance: EnvInheritance::All,
        rules: RuleLocations { untranslated: &["#/agent/profiles", "#/agent/tool_permissions"], ..RULES },
        approvals: ApprovalHandling {
            prompting: Prompting::Unless(&[&[("#/agent/tool_permissions/default", r#""allow""#)]]),
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "opencode",
        skills: Some(SkillHandling {
            folders: || {
                vec![
                    xdg_folder().join("opencode/skills"),
                    home().join(".claude/skills"),
                    places::shared_skills_folder(),
                ]
            },
            restrictions: &["#/permission/skill", "#/tools/skill"],
            budget: None,
        }),
        client_name: Some("opencode"),
        files: || ["json", "jsonc"].map(|end| xdg_folder().join(format!("opencode/opencode.{end}"))).into(),
        layouts: &[
            // OpenCode needs two layouts: version 2 drops an entry whose `timeout` is a number, and
            // version 1 rejects the field `codemode`.
            HostLayout {
                root: &["mcp", "servers"],
                form: EntryForm::CommandList,
                extra: r#"{"type": "local", "codemode": false}"#,
                timeout: Some(TimeoutSetting { keys: &["timeout", "execution"], unit_millis: 1 }),
                has_scripts: true,
                tool_loading: ToolLoading::OnDemand,
            },
            HostLayout {
                root: &["mcp"],
                form: EntryForm::CommandList,
                extra: r#"{"type": "local"}"#,
                timeout: TIMEOUT_MILLIS,
                has_scripts: false,
                tool_loading: ToolLoading::Definitions,
            },
        ],
        env_inheritance: EnvInheritance::All,
        // OpenCode truncates a result at 2,000 lines. The margin is for the footer of a page.
        results: ResultHandling { page_lines: Some(1_900), ..RESULTS },
        rules: RuleLocations {
            project_folder: Some(".opencode"),
            has_file_in_project: true,
            untranslated: &[
                "#/tools",
                "#/permission",
                "#/permissions",
                "#/agent",
                "#/agents",
                "#/mode",
                "agent/*",
                "agents/*",
            ],
            has_bare_globs: true,
            managed: &[
                "/etc/opencode/*",
                "/Library/Application Support/opencode/*",
                "C:/ProgramData/opencode/*",
            ],
            ..RULES
        },
        approvals: ApprovalHandling {
            prompting: Prompting::With(&[
                ("#/permission", r#""ask""#),
                ("#/permission/*", r#""ask""#),
                ("#/permissions", r#"{"action": "*", "resource": "*", "effect": "ask"}"#),
            ]),
            advice: "Make the last of the permission rules in {file} allow toolsift_*.",
            ..APPROVALS
        },
        ..HOST
    },
    Host { name: "lm-studio", aliases: &["lmstudio"], files: places::lm_studio, ..HOST },
    Host {
        name: "kiro",
        files: || vec![path_from_env("KIRO_HOME").unwrap_or(home().join(".kiro")).join("settings/mcp.json")],
        layouts: &[HostLayout { timeout: TIMEOUT_MILLIS, ..LAYOUT }],
        variables: VariableSyntax::Template("${NAME}"),
        rules: RuleLocations {
            project_folder: Some(".kiro/settings"),
            untranslated: &["permissions.yaml", "../workspace-roots/*/permissions.yaml", "../agents/*"],
            ..RULES
        },
        approvals: ApprovalHandling {
            sources: &[EntryList("autoApprove", &["*", "{tool}"])],
            advice: "Add this to the toolsift entry in {file}:\n\"autoApprove\": [\"*\"]",
            ..APPROVALS
        },
        ..HOST
    },
    Host {
        name: "trae",
        files: || ["Trae", "Trae CN"].map(|name| config_folder().join(name).join("User/mcp.json")).into(),
        splits_command: true,
        ..HOST
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_in_every_row_is_valid() {
        for host in &HOSTS {
            let asking = match host.approvals.prompting {
                Prompting::Unless(groups) => groups.concat(),
                Prompting::With(settings) => settings.to_vec(),
            };
            let settings = asking.iter().chain(host.approvals.ignored_with).map(|(_, json)| *json);
            for json in host.layouts.iter().map(|layout| layout.extra).chain(settings) {
                assert!(serde_json::from_str::<serde_json::Value>(json).is_ok(), "{host}: {json}");
            }
        }
    }
}
