"""Every kind of instruction file, as a row. Within a directory, an earlier row ranks first."""

from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.paths import ProjectPaths

SHIPPED = Path(__file__).with_name("base_prompt.hbs")  # the base prompt, where no file replaces it
ANY_FILE = ("",)  # as a row's `suffixes`

Syntax = Literal[
    "plain", "named", "numbered", "native", "claude", "codex", "kiro", "gemini", "copilot", "goose"
]


class Format(Struct, frozen=True):
    location: str  # a file or, with `suffixes`, a folder. A final `*` stands for the agent that it is for
    provider: str
    kind: str
    suffixes: tuple[str, ...] = ()
    # What a rule is when its front matter does not say. A `fixed` one is always on, whatever it says, and
    # an `always-if-plain` one is always on if it has no front matter at all.
    default: Literal["manual", "always", "always-if-plain", "fixed"] = "manual"
    match_all_is_always: bool = False
    without: tuple[str, ...] = ()  # subfolders that hold something else
    mode_key: str = ""  # a front matter key that alone decides when a rule applies
    replaced_by: tuple[str, ...] = ()  # locations that make its own tool pass over it
    syntax: Syntax = "plain"  # of the placeholders in a command or a skill

    def holds(self, path: str) -> bool:
        """Say whether `path` is this row's file, or lies in its folder, in some directory."""
        return f"/{self.location}/".removesuffix("*/") in f"{path}/"


_MD = (".md",)
_MDC = (".md", ".mdc")
_MD_TXT = (".md", ".txt")


def _of(provider: str, folder: str, *rows: Format) -> tuple[Format, ...]:
    """Give rows their provider, and put them in its folder."""
    prefix = f"{folder}/" if folder else ""
    return tuple(replace(row, location=prefix + row.location, provider=provider) for row in rows)


def _context(name: str) -> Format:
    return Format(name, "", "context")


def _rule_file(name: str, *replaced_by: str) -> Format:
    return Format(name, "", "rule", default="fixed", replaced_by=replaced_by)


def _commands(folder: str, syntax: Syntax = "plain", suffixes: tuple[str, ...] = _MD) -> Format:
    return Format(folder, "", "command", suffixes, syntax=syntax)


def _agents(folder: str = "agents", suffixes: tuple[str, ...] = _MD) -> Format:
    return Format(folder, "", "agent", suffixes)


# Rows that many tools share.
_AGENTS_MD = _context("AGENTS.md")
_PLAIN_RULES = Format("rules", "", "rule", _MD, "fixed")
_RULES = Format("rules", "", "rule", _MDC, "always", match_all_is_always=True)
_SKILLS = Format("skills", "", "skill", ("SKILL.md",))
_WORKFLOWS = _commands("workflows")
_USUAL = (_SKILLS, _commands("commands"), _agents())
_NUMBERED = (_SKILLS, _commands("commands", "numbered"), _agents())

# What each tool keeps in its folder, both in a project and among the user's files.
AGENT_DIR = _of(
    "native",
    "",
    Format("SYSTEM.md", "", "system"),
    Format("SYSTEM_TEMPLATE.md", "", "template"),
    Format("APPEND_SYSTEM.md", "", "append"),
    Format("PERSONALITY.md", "", "personality"),
    Format("TITLE_SYSTEM.md", "", "title"),
    Format("RULES.md", "", "sticky", default="fixed"),
    _AGENTS_MD,
    Format("rules", "", "rule", _MDC),
    _SKILLS,
    _commands("commands", "native"),
    _commands("prompts", "native"),
    _agents(),
)
# Relative to the root of a Claude Code plugin.
PLUGIN = _of("claude", "", replace(_SKILLS, syntax="claude"), _commands("commands", "claude"), _agents())
_CLAUDE = (replace(_RULES, suffixes=_MD), *PLUGIN)
_AGENTS_RULES = Format("rules", "", "rule", _MDC, "always-if-plain")
_AGENTS = (_AGENTS_MD, _AGENTS_RULES, _SKILLS, _commands("commands", "numbered"))
_CODEX = (
    _SKILLS,
    _commands("commands", "codex"),
    _commands("prompts", "codex"),
    _agents(suffixes=(".toml",)),
)
_OPENCODE = (*_NUMBERED, *(replace(row, location=row.location.removesuffix("s")) for row in _NUMBERED))
_CURSOR = (Format("rules", "", "rule", _MDC), *_NUMBERED)
_GEMINI = (_context("GEMINI.md"), _SKILLS, _commands("commands", "gemini", (".toml",)), _agents())
_COPILOT = (
    _context("copilot-instructions.md"),
    Format("instructions", "", "rule", (".instructions.md",), match_all_is_always=True),
    _SKILLS,
    _agents(suffixes=(".agent.md", ".md")),
)
_FACTORY = (_SKILLS, _commands("commands"), _agents("droids"))
_GOOSE = (_SKILLS, _commands("recipes", "goose", (".json", ".yml", ".yaml")), _agents())
_JUNIE = (_AGENTS_MD, _SKILLS, _commands("commands", "named"), _agents())
_OLD_JUNIE = (
    _context("playbook.md"),
    _context("guidelines.md"),
    _PLAIN_RULES,
    replace(_PLAIN_RULES, location="guidelines"),
)
_KIRO = (
    Format("steering", "", "rule", _MD, "always", mode_key="inclusion"),
    _SKILLS,
    _commands("prompts", "kiro"),
    _agents(suffixes=(".json", ".md")),
)
_OPENHANDS = (Format("microagents", "", "rule", _MD, "always"), _SKILLS)
_PI = (_SKILLS, _commands("prompts", "numbered"))
_QWEN = (_RULES, _SKILLS, _commands("commands", "gemini", (".toml", ".md")), _agents())
_ROO_RULES = Format("rules", "", "rule", ANY_FILE, "fixed")
_ROO = (_ROO_RULES, replace(_ROO_RULES, location="rules-*"), _SKILLS, _commands("commands"))

# Relative to each directory of the project. The most widely read names come first, then tool by tool.
PROJECT = (
    *_of("codex", "", _context("AGENTS.override.md")),
    *_of("agents-md", "", _AGENTS_MD),
    *_of("claude", "", _context("CLAUDE.md"), _context(".claude/CLAUDE.md")),
    *_of("claude", "", _context("CLAUDE.local.md"), _context(".claude/AGENTS.md")),
    *_of("gemini", "", _context("GEMINI.md")),
    *_of("native", ".cuecard", *AGENT_DIR),
    *_of("native", ".omp", *AGENT_DIR),
    *_of("claude", ".claude", *_CLAUDE),
    *_of("agents", ".agents", *_AGENTS, _WORKFLOWS, _agents()),
    *_of("agents", ".agent", *_AGENTS, _WORKFLOWS, _agents()),
    *_of("codex", ".codex", *_CODEX),
    *_of("opencode", ".opencode", *_OPENCODE),
    *_of("cursor", ".cursor", *_CURSOR),
    *_of("cursor", "", _rule_file(".cursorrules")),
    *_of("gemini", ".gemini", *_GEMINI),
    Format(".clinerules", "cline", "rule", _MD_TXT, "always", without=("workflows", "hooks", "skills")),
    *_of("cline", ".cline", Format("rules", "", "rule", _MD_TXT, "always"), _SKILLS),
    *_of("cline", ".clinerules", _WORKFLOWS, _SKILLS),
    *_of("windsurf", ".windsurf", Format("rules", "", "rule", _MD), _SKILLS, _WORKFLOWS),
    *_of("windsurf", ".devin", Format("rules", "", "rule", _MD), _SKILLS, _WORKFLOWS),
    *_of("windsurf", "", _rule_file(".windsurfrules")),
    *_of("github", ".github", *_COPILOT, _commands("prompts", "copilot", (".prompt.md",))),
    *_of("github", ".github", _agents("chatmodes", (".chatmode.md",))),
    *_of("agents-md", "", _context("AGENT.md")),
    *_of("aiassistant", ".aiassistant", Format("rules", "", "rule", _MD, "always", mode_key="apply")),
    *_of("amazonq", "", _context("AmazonQ.md")),
    *_of("amazonq", ".amazonq", _PLAIN_RULES),
    *_of("augment", ".augment", Format("rules", "", "rule", _MD, "always", mode_key="type"), *_USUAL),
    *_of("augment", "", _rule_file(".augment-guidelines")),
    *_of("continue", ".continue", _RULES),
    *_of("continue", "", _rule_file(".continuerules")),
    *_of("crush", "", _context("CRUSH.md"), _context("CRUSH.local.md")),
    *_of("factory", ".factory", *_FACTORY),
    *_of("goose", "", _context(".goosehints")),
    *_of("goose", ".goose", *_GOOSE),
    *_of("grok", ".grok", _PLAIN_RULES, *_USUAL),
    *_of("iflow", "", _context("IFLOW.md")),
    *_of("junie", ".junie", *_JUNIE),
    *(replace(row, replaced_by=(".junie/AGENTS.md",)) for row in _of("junie", ".junie", *_OLD_JUNIE)),
    *_of("kilo", ".kilo", _PLAIN_RULES, *_NUMBERED),
    *_of("kilo", ".kilocode", *_ROO, _WORKFLOWS),
    *_of("kilo", "", _rule_file(".kilocoderules", ".kilocode/rules")),
    *_of("kimi", ".kimi-code", _AGENTS_MD, _SKILLS),
    *_of("kiro", ".kiro", *_KIRO),
    *_of("openhands", ".openhands", *_OPENHANDS),
    *_of("pi", ".pi", *_PI),
    *_of("qwen", "", _context("QWEN.md")),
    *_of("qwen", ".qwen", _context("QWEN.local.md"), *_QWEN),
    *_of("roo", ".roo", *_ROO),
    *_of("roo", "", _rule_file(".roorules", ".roo/rules"), _rule_file(".roorules-*")),
    *_of("roo", "", Format(".roomodes", "", "agent")),
    *_of("trae", ".trae", _RULES, _SKILLS),
    *_of("warp", "", _context("WARP.md")),
    *_of("warp", ".warp", _SKILLS),
    *_of("zed", "", _rule_file(".rules")),
)

# Relative to `user_home` of the row's provider.
USER = (
    *_of("claude", "", _context("CLAUDE.md"), *_CLAUDE),
    *_of("agents", ".agents", *_AGENTS, _agents()),
    *_of("agents", ".agent", *_AGENTS),
    *_of("codex", "", _context("AGENTS.override.md"), _AGENTS_MD, *_CODEX),
    *_of("gemini", "", *_GEMINI, _commands("antigravity/global_workflows")),
    *_of("opencode", "", _AGENTS_MD, *_OPENCODE),
    *_of("github", "", *_COPILOT),
    *_of("cursor", "", *_CURSOR),
    *_of("cline", "", Format("Rules", "", "rule", _MD_TXT, "always"), _commands("Workflows")),
    *_of("windsurf", "", _rule_file("memories/global_rules.md"), _SKILLS, _commands("global_workflows")),
    *_of("riffer", "", _AGENTS_MD),
    *_of("augment", ".augment", _PLAIN_RULES, *_USUAL),
    *_of("continue", ".continue", _RULES),
    *_of("factory", ".factory", _AGENTS_MD, *_FACTORY),
    *_of("goose", ".config/goose", _context(".goosehints"), *_GOOSE),
    *_of("grok", ".grok", _AGENTS_MD, _PLAIN_RULES, *_USUAL),
    *_of("iflow", ".iflow", _context("IFLOW.md")),
    *_of("junie", ".junie", *_JUNIE),
    *_of("kilo", ".config/kilo", _AGENTS_MD, *_NUMBERED),
    *_of("kilo", ".kilo", _PLAIN_RULES, _SKILLS),
    *_of("kilo", ".kilocode", *_ROO, _WORKFLOWS),
    *_of("kimi", ".kimi-code", _AGENTS_MD, _SKILLS),
    *_of("kiro", ".kiro", *_KIRO),
    *_of("openhands", ".openhands", *_OPENHANDS),
    *_of("pi", ".pi/agent", *_PI),
    *_of("qwen", ".qwen", _context("QWEN.md"), *_QWEN),
    *_of("roo", ".roo", *_ROO),
    *_of("trae", ".trae", _SKILLS),
    *_of("warp", ".warp", _SKILLS),
    *_of("zed", ".config/zed", _AGENTS_MD),
)

CUSTOM_SKILLS = replace(_SKILLS, location="", provider="custom")

# What `disabledProviders` takes. Aider has only the files that its settings name.
PROVIDERS = tuple(dict.fromkeys((*(row.provider for row in (*PROJECT, *USER)), "claude-md", "aider")))

# The names whose presence makes a directory worth a closer look.
MARKERS = frozenset(row.location.partition("/")[0] for row in PROJECT if row.location != ".roorules-*")

# The folders in which tools keep their own files.
TOOL_FOLDERS = frozenset(row.location.partition("/")[0] for row in PROJECT if "/" in row.location)


def user_home(provider: str, dirs: ProjectPaths) -> Path:
    """Return the directory from which a provider's rows in `USER` start. There must be a home directory."""
    assert dirs.home
    return dirs.tool_homes.get(provider, dirs.home)


def is_rule_path(path: str) -> bool:
    """Say whether a file lies where rules do. Its front matter is then a rule's, however it is reached."""
    return any(row.kind in ("rule", "sticky") and row.holds(path) for row in PROJECT)


def may_be_instructions(path: str) -> bool:
    """Say whether a file is where a format keeps its files, so that changing it may change what is sent."""
    return not MARKERS.isdisjoint(path.split("/")) and any(row.holds(path) for row in PROJECT)
