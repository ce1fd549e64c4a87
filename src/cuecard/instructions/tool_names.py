"""Other agents' names for our tools, for their arguments, and for the general subagent.

Calls, permission rules, hooks and agent types all read this one table.
"""

from typing import Any

from msgspec import Struct


def folded(name: str) -> str:
    """Return the one spelling of `readFile`, `read_file` and `Read-File`."""
    return name.replace("-", "").replace("_", "").replace(" ", "").lower()


class Names(Struct, frozen=True):
    """The other names of one tool. In calls and lists, case and underscores do not count."""

    claude: str = ""  # Claude Code's name, which hooks are given
    in_matchers: tuple[str, ...] = ()  # further names by which a hook's matcher may mean it
    in_codex: tuple[str, ...] = ()  # and those that only Codex's matchers add
    in_other_hooks: str = ""  # in the matchers of Cursor, Gemini CLI, Copilot and Kiro
    gemini: str = ""  # in Gemini CLI's settings, and anywhere
    opencode: str = ""  # in OpenCode's permissions
    in_rules: str = ""  # in a permission rule
    anywhere: str = ""  # in a model's call, and in an agent type's list of tools
    in_calls: str = ""  # in a call only: `ls` calls `read`, but to list it does not grant `read`
    in_lists: str = ""  # in an agent type's list only
    claude_arguments: dict[str, str] = {}  # Claude Code's name for each of ours that differs
    other_arguments: dict[str, str] = {}  # our name for each of other agents'


READING, WRITING = ("read", "grep", "glob"), ("edit", "write")  # our tools that only read, and that edit
TOOLS = {
    "read": Names(
        "Read",
        in_other_hooks="view read_many_files fs_read",
        gemini="read_file ReadFileTool",
        opencode="read",
        anywhere="view viewfile",
        in_calls="webfetch fetch ls listdir listdirectory",
        in_lists="readmanyfiles fsread",
        claude_arguments={"path": "file_path"},
        other_arguments={"url": "path", "startline": "offset"},
    ),
    "write": Names(
        "Write",
        in_matchers=("apply_patch",),
        in_codex=("Edit",),
        in_other_hooks="create fs_write",
        gemini="write_file WriteFileTool",
        anywhere="createfile writetofile",
        in_lists="create savefile",
        claude_arguments={"path": "file_path"},
    ),
    "edit": Names(
        "Edit",
        in_matchers=("MultiEdit", "apply_patch"),
        in_codex=("Write",),
        in_other_hooks="write fs_write fs_append str_replace",
        gemini="replace EditTool",
        opencode="edit",
        anywhere="editfile multiedit strreplace",
        in_lists="patch applypatch strreplaceeditor",
        claude_arguments={"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
        other_arguments={"allowmultiple": "replace_all"},
    ),
    "bash": Names(
        "Bash",
        in_other_hooks="shell execute_bash",
        gemini="run_shell_command ShellTool",
        opencode="bash",
        anywhere="shell shellcommand execcommand runcommand executecommand",
        in_lists="execute executebash runcommands runinterminal launchprocess powershell command",
        claude_arguments={"background": "run_in_background", "outside_sandbox": "dangerouslyDisableSandbox"},
        other_arguments=dict.fromkeys(("runinbackground", "isbackground", "async"), "background"),
    ),
    "grep": Names(
        "Grep",
        gemini="grep_search search_file_content GrepTool",
        opencode="grep",
        in_lists="search textsearch",
        claude_arguments={"ignore_case": "-i"},
        other_arguments={"query": "pattern"}
        | dict.fromkeys(("include", "includepattern"), "glob")
        | dict.fromkeys(("c", "contextlines"), "context"),
    ),
    "glob": Names(
        "Glob", gemini="glob GlobTool", opencode="glob", in_lists="ls find list listdirectory filesearch"
    ),
    "task": Names(
        "Agent",
        in_matchers=("Task",),
        in_codex=("spawn_agent",),
        in_other_hooks="task",
        opencode="task",
        in_rules="agent",
        anywhere="agent",
        in_lists="runsubagent customagent",
        claude_arguments={"agent": "subagent_type"},
        other_arguments={"subagenttype": "agent"},
    ),
    "job": Names(
        in_calls="bashoutput taskoutput", other_arguments=dict.fromkeys(("jobid", "taskid", "bashid"), "id")
    ),
    "apply_patch": Names(other_arguments=dict.fromkeys(("patch", "patchtext"), "input")),
    "ask": Names(opencode="question", in_rules="askuserquestion"),
    "todo": Names(
        opencode="todowrite", in_rules="todowrite", anywhere="todowrite writetodos", in_lists="todos"
    ),
}
# By the name that a rule gives each. Rules set apart the reading of a page and of a skill.
IN_GUARDS = {row.claude or ours: row for ours, row in TOOLS.items()} | {
    "WebFetch": Names("WebFetch", gemini="web_fetch WebFetchTool", opencode="webfetch"),
    "Skill": Names(opencode="skill"),
    "lsp": Names(opencode="lsp"),
}
_ANYWHERE = {
    folded(name): ours for ours, row in TOOLS.items() for name in f"{row.anywhere} {row.gemini}".split()
}
IN_CALLS = _ANYWHERE | {name: ours for ours, row in TOOLS.items() for name in row.in_calls.split()}
IN_LISTS = {
    **{name: (ours,) for name, ours in _ANYWHERE.items()},
    **{name: (ours,) for ours, row in TOOLS.items() for name in row.in_lists.split()},
    **dict.fromkeys(("readonly", "codebase", "codebaseretrieval"), READING),
    **dict.fromkeys(("editfiles", "fswrite"), WRITING),
}
IN_RULES = {name: ours for ours, row in TOOLS.items() for name in row.in_rules.split()}
# Names that stand for a group of tools in one format's lists.
GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "github": dict.fromkeys(("edit", "write"), WRITING)
    | dict.fromkeys(("search", "grep", "glob"), READING[1:]),
    "opencode": {"edit": WRITING},
    "kilo": {"edit": WRITING},
    "kiro": {"read": READING, "fsread": READING, "write": WRITING, "@builtin": (*READING, *WRITING, "bash")},
    "roo": {"read": READING, "edit": WRITING, "mcp": ("*__*",)},
}

# All of Claude Code's tools. A rule or a matcher for one is no mistake, even if we have no such tool.
CLAUDE_TOOLS = (
    *(row.claude for row in TOOLS.values() if row.claude),
    *("AskUserQuestion", "BashOutput", "EnterPlanMode", "EnterWorktree", "ExitPlanMode", "KillShell", "LS"),
    *("LSP", "MultiEdit", "NotebookEdit", "NotebookRead", "PowerShell", "Skill", "SlashCommand", "Task"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TodoRead", "TodoWrite"),
    *("ToolSearch", "WebFetch", "WebSearch"),
)
# Only `Read` and `Edit` rules take paths. These are the tools that each of the two covers.
PATH_RULE_FOR = {
    **dict.fromkeys(("write", "multiedit", "notebookedit"), "Edit"),
    **dict.fromkeys(("glob", "grep"), "Read"),
}
# Names for one argument of any tool, spelled as `folded` spells them.
SAME_ARGUMENTS = (
    "path filepath file filename absolutepath targetfile",
    "path dirpath directory dir targetdirectory",
    "oldtext oldstring oldstr",
    "newtext newstring newstr",
    "content contents filetext",
    "command cmd",
    "pattern regex globpattern",
    "ignorecase caseinsensitive i",
    "url uri",
)

GENERAL_AGENT = "task"  # the subagent that a call gets if it names none
CLAUDE_GENERAL_AGENT = "general-purpose"
EXPLORER_NAMES = ("Explore", "explore")  # of the built-in subagent that only reads


def agent_names(agent_type: str) -> tuple[str, ...]:
    """List the names by which a rule or a matcher may mean an agent type, Claude Code's first."""
    if agent_type == GENERAL_AGENT:
        return (CLAUDE_GENERAL_AGENT, "general", GENERAL_AGENT)
    return EXPLORER_NAMES if agent_type in EXPLORER_NAMES else (agent_type,)


def to_claude_name(tool: str) -> str:
    """Name one of our tools as Claude Code would. A tool that it lacks keeps its name."""
    if tool in TOOLS and TOOLS[tool].claude:
        return TOOLS[tool].claude
    return f"mcp__{tool}" if "__" in tool else tool


def to_claude_arguments(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """Give the arguments of one of our tools as Claude Code's `tool_input`."""
    renamed = TOOLS.get(tool, Names()).claude_arguments
    given = {renamed.get(key, key): value for key, value in args.items()}
    if tool == "bash" and isinstance(given.get("timeout"), int | float):
        given["timeout"] = round(given["timeout"] * 1000)
    if tool == "edit":
        given.setdefault("replace_all", False)
    if tool == "task":
        given["subagent_type"] = agent_names(given.get("subagent_type") or GENERAL_AGENT)[0]
    return given


def our_argument(tool: str, name: str) -> str:
    """Return our name for one of Claude Code's arguments."""
    renamed = TOOLS.get(tool, Names()).claude_arguments
    return next((ours for ours, theirs in renamed.items() if theirs == name), name)


def from_claude_arguments(tool: str, given: dict[str, Any]) -> dict[str, Any]:
    """Turn Claude Code's `tool_input` into the arguments of our `tool`."""
    if tool == "read" and "url" in given:
        return {"path": given["url"]}
    if tool == "read" and "skill" in given:
        return {"path": f"skill://{given['skill']}"}
    args = {our_argument(tool, key): value for key, value in given.items()}
    if tool in ("bash", "task"):
        args.pop("description", None)
    if tool == "bash" and isinstance(args.get("timeout"), int | float):
        args["timeout"] /= 1000
    if tool == "task" and args.get("agent") == CLAUDE_GENERAL_AGENT:
        del args["agent"]
    return args
