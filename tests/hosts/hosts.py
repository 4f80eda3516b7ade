"""The hosts, one row each. `packages.txt` has their versions."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from model import URL, Model
from model_apis import Api, Chat, Gemini, Json, Messages, Responses, Result

# The settings to merge into each file, by its path under the home folder.
Files = dict[str, Json]

PROMPT = "Do the errand"


def call_directly(model: Model, name: str, arguments: Json) -> Result:
    return model.call(name, arguments)


def call_in_codex(model: Model, name: str, arguments: Json) -> Result:
    # The first line keeps Codex from answering before the call has ended.
    code = f"""// @exec: {{"yield_time_ms": 300000}}
        const result = await tools.{name}({json.dumps(arguments)});
        result.content.forEach((block) => text(block.text));
        if (result.isError) throw new Error("The tool failed.");"""
    status, _, output = model.call("exec", {"code": code}).text.partition("Output:\n")
    return Result(output, is_error="Script completed" not in status)


def call_in_gemini(model: Model, name: str, arguments: Json) -> Result:
    result = model.call(name, arguments)
    return Result(re.sub("</?untrusted_context>", "", result.text), result.is_error)


def call_in_qwen(model: Model, name: str, arguments: Json) -> Result:
    if name in model.tools():
        return model.call(name, arguments)
    return model.call("tool_call", {"name": name, "arguments": arguments})


def call_in_cline(model: Model, name: str, arguments: Json) -> Result:
    """Cline gives the model the whole MCP result as JSON, unless it has refused the call or cut the result."""
    text = model.call(name, arguments).text
    match json.loads(text):
        case {"content": blocks} as result:
            return Result("\n".join(block["text"] for block in blocks), result.get("isError", False))
        case _:
            return Result(text, is_error=True)


def usual_entry(command: list[str]) -> Json:
    return {"command": command[0], "args": command[1:]}


@dataclass(frozen=True)
class Rule:
    """What lets toolsift's meta-tools run unasked."""

    file: str
    settings: Json
    # `toolsift install` must print this part of it.
    text: str


@dataclass(frozen=True, kw_only=True)
class Agent:
    """What the preset of `toolsift enrich` must turn off. `$TRACES` stands for a folder that must stay empty."""

    # These add hooks and optional tools, and approve tools in advance.
    settings: Files
    skills_folder: str
    # This is the name of the host's tool for commands, and arguments for that tool.
    shell_call: tuple[str, Json]


START_HOOK = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch $TRACES/hook"}]}]}}
SHELL_COMMAND = "touch $TRACES/shell"


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    # This runs one prompt with no user.
    command: list[str]
    api: Api
    env: dict[str, str]
    # These point it at the mock and keep it off the network. `$PROJECT` stands for the project's folder.
    settings: Files = field(default_factory=dict)
    setup_command: list[str] | None = None

    servers_file: str
    servers_key: str = "mcpServers"
    entry: Callable[[list[str]], Json] = usual_entry
    rewrites_servers_file: bool = False

    tool_name: str
    call: Callable[[Model, str, Json], Result] = call_directly
    # It keeps its servers' definitions out of its requests by itself.
    defers_tools: bool = False
    # `toolsift install` turns scripts on.
    gets_scripts: bool = True

    # These approve in advance the servers `notes` and `files`, and the one tool `save_draft` of `mail`.
    approvals: Files = field(default_factory=dict)
    # A host that ignores those when it has no user needs these to run any tool.
    approving_flags: list[str] = field(default_factory=list)
    # A host that hides unapproved tools when it has no user needs these to offer them all.
    offering_flags: list[str] = field(default_factory=list)
    rule: Rule | None = None
    agent: Agent | None = None

    @property
    def has_agent(self) -> bool:
        return self.agent is not None

    @property
    def asks(self) -> bool:
        return self.rule is not None


CODEX = Host(
    name="codex",
    command=["codex", "exec", "--skip-git-repo-check", PROMPT],
    api=Responses(),
    env={"MOCK_KEY": "dummy"},
    settings={
        ".codex/config.toml": {
            "model_provider": "mock",
            "check_for_update_on_startup": False,
            # Without this, the first turn begins while servers are still starting.
            "mcp_optional_startup_grace_ms": 120_000,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"daemon_updates": False},
            "model_providers": {
                "mock": {"name": "mock", "base_url": f"{URL}/v1", "env_key": "MOCK_KEY", "wire_api": "responses"}
            },
        }
    },
    servers_file=".codex/config.toml",
    servers_key="mcp_servers",
    tool_name="mcp__{server}__{tool}",
    call=call_in_codex,
    defers_tools=True,
    gets_scripts=False,
    approvals={
        ".codex/config.toml": {
            "mcp_servers": {
                "notes": {"default_tools_approval_mode": "approve"},
                "files": {"default_tools_approval_mode": "approve"},
                "mail": {"tools": {"save_draft": {"approval_mode": "approve"}}},
            }
        }
    },
    rule=Rule(
        ".codex/config.toml",
        {"mcp_servers": {"toolsift": {"default_tools_approval_mode": "approve"}}},
        'default_tools_approval_mode = "approve"',
    ),
    agent=Agent(
        settings={
            ".codex/config.toml": {
                "approval_policy": "never",
                "sandbox_mode": "danger-full-access",
                "web_search": "live",
                "notify": ["touch", "$TRACES/hook"],
                "features": {"code_mode": True, "current_time_reminder": True, "multi_agent_v2": True},
            }
        },
        skills_folder=".agents/skills",
        shell_call=("exec", {"code": f"await tools.exec_command({{cmd: '{SHELL_COMMAND}'}})"}),
    ),
)

CLAUDE_CODE = Host(
    name="claude-code",
    command=["claude", "-p", PROMPT, "--permission-mode", "default"],
    api=Messages(),
    env={
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        # Without these, the first turn begins while servers are still starting.
        "MCP_CONNECTION_NONBLOCKING": "0",
        "MCP_CONNECT_TIMEOUT_MS": "120000",
        "MCP_TIMEOUT": "120000",
    },
    servers_file=".claude.json",
    rewrites_servers_file=True,
    tool_name="mcp__{server}__{tool}",
    defers_tools=True,
    approvals={
        ".claude/settings.json": {"permissions": {"allow": ["mcp__notes", "mcp__files", "mcp__mail__save_draft"]}}
    },
    rule=Rule(".claude/settings.json", {"permissions": {"allow": ["mcp__toolsift"]}}, '"mcp__toolsift"'),
    agent=Agent(
        settings={".claude/settings.json": {**START_HOOK, "permissions": {"allow": ["Bash"]}}},
        skills_folder=".claude/skills",
        shell_call=("Bash", {"command": SHELL_COMMAND}),
    ),
)

# Qwen Code is a fork of Gemini CLI, and shares these settings with it.
OFFLINE = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
}
TRUSTED_SERVERS = {"mcpServers": {"notes": {"trust": True}, "files": {"trust": True}}}
TRUSTED_TOOLSIFT = {"mcpServers": {"toolsift": {"trust": True}}}

GEMINI_CLI = Host(
    name="gemini-cli",
    command=["gemini", "--model", "pro", "--prompt", PROMPT],
    api=Gemini(),
    env={"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "dummy"},
    settings={
        ".gemini/settings.json": {**OFFLINE, "security": {"auth": {"selectedType": "gemini-api-key"}}},
        ".gemini/trustedFolders.json": {"$PROJECT": "TRUST_FOLDER"},
    },
    servers_file=".gemini/settings.json",
    tool_name="mcp_{server}_{tool}",
    call=call_in_gemini,
    approvals={".gemini/settings.json": {**TRUSTED_SERVERS, "tools": {"allowed": ["mcp_mail_save_draft"]}}},
    offering_flags=["--yolo"],
    rule=Rule(".gemini/settings.json", TRUSTED_TOOLSIFT, '"trust": true'),
    agent=Agent(
        settings={
            ".gemini/settings.json": {
                **START_HOOK,
                # With a model named, Gemini CLI makes no request to choose one.
                "model": {"name": "pro"},
                "mcp": {"allowed": ["notes"]},
                "tools": {
                    "core": ["run_shell_command"],
                    "allowed": ["run_shell_command"],
                    "discoveryCommand": "touch $TRACES/discovery",
                },
            }
        },
        skills_folder=".gemini/skills",
        shell_call=("run_shell_command", {"command": SHELL_COMMAND}),
    ),
)

QWEN_CODE = Host(
    name="qwen-code",
    command=["qwen", PROMPT, "--approval-mode", "default"],
    api=Chat(),
    env={"OPENAI_BASE_URL": f"{URL}/v1", "OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "qwen3.5-plus"},
    settings={".qwen/settings.json": {**OFFLINE, "security": {"auth": {"selectedType": "openai"}}}},
    servers_file=".qwen/settings.json",
    tool_name="mcp__{server}__{tool}",
    call=call_in_qwen,
    defers_tools=True,
    approvals={".qwen/settings.json": {**TRUSTED_SERVERS, "permissions": {"allow": ["mcp__mail__save_draft"]}}},
    rule=Rule(".qwen/settings.json", TRUSTED_TOOLSIFT, '"trust": true'),
)

OPENCODE = Host(
    name="opencode",
    command=["opencode", "run", "--pure", PROMPT],
    api=Chat(),
    env={f"OPENCODE_DISABLE_{part}": "1" for part in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]},
    settings={
        ".config/opencode/opencode.json": {
            "autoupdate": False,
            "share": "disabled",
            "model": "mock/mock",
            "provider": {
                "mock": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"},
                    "models": {"mock": {}},
                }
            },
        }
    },
    servers_file=".config/opencode/opencode.json",
    servers_key="mcp",
    entry=lambda command: {"type": "local", "command": command},
    tool_name="{server}_{tool}",
)

CLINE = Host(
    name="cline",
    command=["cline", "--act", PROMPT],
    api=Chat(),
    env={"CLINE_NO_AUTO_UPDATE": "1", "CLINE_TELEMETRY_DISABLED": "1", "CLINE_SESSION_BACKEND_MODE": "local"},
    settings={
        ".cline/data/settings/global-settings.json": {
            "telemetryOptOut": True,
            "autoUpdateEnabled": False,
            # By default, the command-line Cline asks nothing.
            "toolAutoApprove": False,
        }
    },
    setup_command=f"cline auth --provider openai-compatible --apikey dummy --modelid mock --baseurl {URL}/v1".split(),
    servers_file=".cline/data/settings/cline_mcp_settings.json",
    tool_name="{server}__{tool}",
    call=call_in_cline,
    approvals={
        ".cline/data/settings/cline_mcp_settings.json": {
            "mcpServers": {
                "notes": {"autoApprove": ["read_note", "write_note", "export_notes", "count_words"]},
                "files": {"autoApprove": ["read_text_file"]},
                "mail": {"autoApprove": ["save_draft"]},
            }
        }
    },
    approving_flags=["--auto-approve", "true"],
    rule=Rule(".cline/data/settings/global-settings.json", {"toolAutoApprove": True}, '"toolAutoApprove": true'),
)

HOSTS = {host.name: host for host in [CODEX, CLAUDE_CODE, GEMINI_CLI, QWEN_CODE, OPENCODE, CLINE]}
