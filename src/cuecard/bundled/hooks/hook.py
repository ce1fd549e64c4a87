"""One hook: how it is read from a file, which calls set it off, and which scripts it runs."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cuecard.base.files import inside, printable, real
from cuecard.base.paths import ProjectPaths
from cuecard.base.style import close_names, one_line
from cuecard.extension.trust import trust_request
from cuecard.instructions.sources import BROKEN_GUARD, FAILED, NEEDS_TRUST, UNSUPPORTED, Source, TrustRequest
from cuecard.instructions.tool_names import TOOLS, to_claude_name
from cuecard.workspace.agent_settings import Place
from cuecard.workspace.effects import Effects
from cuecard.workspace.rule_set import would_deny
from cuecard.workspace.rules import Origin, parse_rule

# The events that we apply, each with its default timeout in seconds.
EVENTS = {
    "SessionStart": 600,
    "UserPromptSubmit": 30,
    "PreToolUse": 600,
    "PostToolUse": 600,
    "Stop": 600,
    "SubagentStop": 600,
    "PreCompact": 600,
    "SessionEnd": 1.5,
    "Notification": 600,
}
TOOL_EVENTS = ("PreToolUse", "PostToolUse")
# A hook that answers Claude Code's questions. It is read as a PreToolUse hook of this type, which cannot run.
PERMISSION_REQUEST = "PermissionRequest"
_BEFORE_A_CALL = ("PreToolUse", PERMISSION_REQUEST)
# Nothing passes a hook of these events that fails, or that cannot be read.
GUARD_EVENTS = (*_BEFORE_A_CALL, "UserPromptSubmit", "Stop", "SubagentStop")
_JUDGING_TYPES = ("agent", "prompt")  # these have a model decide, where the others often only notify
_OTHER_TYPES = (*_JUDGING_TYPES, "http", "mcp_tool")
_WITHOUT_MATCHER = ("UserPromptSubmit", "Stop")
_INTERPRETER = re.compile(r"(ba|z|da)?sh|source|\.|python[\d.]*|uvx?|node|bunx?|deno|npx|tsx|ruby|perl|pwsh")
_SCRIPT = re.compile(r"[^-].*\.((ba|z)?sh|py|[cm]?[jt]s|rb|pl|ps1)")


class HookFile(Struct, frozen=True):
    """A file that has hooks."""

    path: Path
    provider: str
    place: Place
    root: Path  # what its hooks get as CLAUDE_PROJECT_DIR
    hooks: Any  # the value of its key `hooks`
    line_of: Callable[..., int] = lambda *keys: 1  # given keys below that one
    variables: Mapping[str, str] = {}  # further ones for its hooks, as a plugin has
    document: tuple[str, bytes] | None = None  # the skill or agent type that must be in use for them to run

    @property
    def is_users(self) -> bool:
        """Whether it lies outside the project, so that the project has no say in it."""
        return self.place not in ("walk", "package")

    def fault(self, keys: Sequence[str | int], message: str, code: str = "") -> "Fault":
        """Describe the entry at `keys`. With no `code`, one of the `GUARD_EVENTS` is a broken guard."""
        code = code or (BROKEN_GUARD if not keys or keys[0] in GUARD_EVENTS else FAILED)
        return Fault(self.path, self.provider, self.line_of(*keys), message, code)


class Handler(Struct, frozen=True, rename="camel"):
    command: Annotated[str, Meta(pattern=r"^\s*[^\s\0][^\0]*$")]
    args: tuple[str, ...] | None = None  # with these, no shell is used
    timeout: Annotated[float, Meta(gt=0)] | None = None
    condition: str = field(name="if", default="")  # a permission rule
    is_async: bool = field(name="async", default=False)
    status_message: str = ""
    kind: str = field(name="type", default="command")


class Hook(Struct, frozen=True):
    file: HookFile
    line: int
    event: str
    matcher: str
    handler: Handler
    command_matcher: str = ""  # a regular expression that a call's command must match, as Cursor has it
    code: str = ""  # why it does not run, as in `Source.code`
    obstacle: str = ""  # the same in words, which follow "but"

    @property
    def place(self) -> str:
        return f"{self.file.path}:{self.line}"

    @property
    def identity(self) -> str:
        """Tells it from others on the same line."""
        return f"{self.place} {self.action}"

    @property
    def name(self) -> str:
        event = PERMISSION_REQUEST if self.handler.kind == PERMISSION_REQUEST else self.event
        return f"the {event} hook at {self.place}"

    @property
    def command(self) -> str:
        handler = self.handler
        return handler.command if handler.args is None else shlex.join([handler.command, *handler.args])

    @property
    def occasion(self) -> str:
        matcher = f" of {self.matcher}" if self.matcher else ""
        condition = f" if {self.handler.condition}" if self.handler.condition else ""
        return f"on {self.event}{matcher}{condition}"

    @property
    def why_it_cannot_run(self) -> str:
        """Complete the name of a hook that `applies`, if the calls that it concerns must ask in its place."""
        if self.file.place == "package":
            return "runs only in a session that starts in its package"
        if self.code:
            return "lies above the repository, and runs only after `cuecard trust`"
        kind = self.handler.kind
        return "" if kind == "command" else f"is of type {kind!r}, which cuecard cannot run"

    @property
    def is_before_calls(self) -> bool:
        return self.event == "PreToolUse" and not self.handler.is_async

    @property
    def applies(self) -> bool:
        """Whether it runs, or calls ask in its place. Above the repository, that restricts without trust."""
        is_awaited = self.code == NEEDS_TRUST and self.file.place == "above"
        return not self.code or (is_awaited and self.is_before_calls)

    def described(self, when: str) -> str:
        asks = self.handler.kind != "command" or (self.file.place == "package" and self.is_before_calls)
        verb = "asks in place of" if asks else "runs"
        return f"{verb} `{one_line(self.command, 100)}` {when}{self.obstacle and f', but {self.obstacle}'}"

    @property
    def action(self) -> str:
        """All that decides what runs and when. Trust is tied to this text."""
        if self.handler.kind != "command":
            return f"asks in place of `{self.command}`, which cuecard cannot run, {self.occasion}"
        return f"runs `{self.command}` {self.occasion}"

    @property
    def trust_request(self) -> TrustRequest | None:
        """The user's own cuecard files and an administrator's need none. A package's hooks never run."""
        file, is_users = self.file, self.file.place == "user"
        if file.place in ("administrator", "package") or (is_users and file.provider == "native"):
            return None
        return trust_request(file.path, printable(self.action), ascii(self.action).encode(), user=is_users)

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PROJECT_DIR": str(self.file.root), **self.file.variables}

    @property
    def argv(self) -> list[str]:
        # Not `sh`: that is bash on macOS, so real hooks use `[[` and its like, which dash lacks.
        if self.handler.args is None:
            return ["bash", "-c", _with_quoted_variables(self.handler.command, self.variables)]
        words = [self.handler.command, *self.handler.args]
        for name, value in self.variables.items():
            words = [word.replace(f"${{{name}}}", value) for word in words]
        return words

    def directory(self, cwd: Path) -> Path:
        """Return where it runs. A project's hook names its script from the project, wherever we start."""
        return cwd if self.file.place in ("administrator", "user") else self.file.root

    def matches(self, names: Sequence[str]) -> bool:
        """Say whether the matcher takes any of these names of one tool, or of one kind of event."""
        if not self.matcher:
            return True
        if re.fullmatch(r"[\w ,|-]+", self.matcher):  # such as `Edit|Write`
            return any(name.strip() in names for name in re.split("[,|]", self.matcher))
        return any(re.search(self.matcher, name) for name in names)


def _with_quoted_variables(command: str, variables: Mapping[str, str]) -> str:
    """Quote a bare `${CLAUDE_PLUGIN_ROOT}` and its like, where a space in the path would split the word."""
    names = "|".join(name for name, value in variables.items() if re.search(r"\s", value))
    if not names:
        return command
    bare = rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(\$\{{(?:{names})\}}|\$(?:{names})\b)"""
    return re.sub(bare, lambda found: f'"{found[1]}"' if found[1] else found[0], command)


class Fault(Struct, frozen=True):
    """An entry or a file whose hooks do not run."""

    path: Path
    provider: str
    line: int | None
    message: str
    code: str = FAILED  # as in `Source.code`
    is_guard_in_use: bool = False  # it is a broken guard only while its skill or agent type is in use

    @property
    def is_mistake(self) -> bool:
        """False for what is sound, but is not applied here."""
        return self.code in (FAILED, BROKEN_GUARD)

    @property
    def source(self) -> Source:
        path, message = printable(self.path), printable(self.message)
        reason = f"line {self.line}: {message}" if self.line else message
        notices = (f"{path}{f':{self.line}' if self.line else ''}: {message}",) if self.is_mistake else ()
        return Source(path, self.provider, "hook", "skipped", reason, notices=notices, code=self.code)


def read_hooks(file: HookFile) -> Iterator[Hook | Fault]:
    """Read each entry by itself, so that a bad one takes no other with it."""
    if not isinstance(file.hooks, dict):
        yield file.fault((), "`hooks` must map each event to a list")
        return
    for event, groups in file.hooks.items():
        if event not in (*EVENTS, PERMISSION_REQUEST):
            yield _unknown_event(file, str(event))
        elif not isinstance(groups, list):
            yield file.fault((event,), f"{event} must be a list")
        else:
            for number, group in enumerate(groups):
                yield from _read_group(file, event, number, group)


def _read_group(file: HookFile, event: str, number: int, group: Any) -> Iterator[Hook | Fault]:
    if not (isinstance(group, dict) and isinstance(group.get("hooks"), list)):
        yield file.fault((event, number), f"each entry of {event} needs a list named `hooks`")
        return
    matcher = "" if event in _WITHOUT_MATCHER or group.get("matcher") in (None, "*") else group["matcher"]
    try:
        re.compile(matcher)
    except (re.error, TypeError, OverflowError, RecursionError):
        message = f"the matcher {matcher!r} is neither a list of names nor a regular expression"
        yield file.fault((event, number, "matcher"), message)
        return
    for index, raw in enumerate(group["hooks"]):
        keys = (event, number, "hooks", index)
        if isinstance(raw, dict) and (kind := raw.get("type", "command")) != "command":
            is_judge = event in GUARD_EVENTS and kind in _JUDGING_TYPES
            if not (is_judge or (event in _BEFORE_A_CALL and kind in _OTHER_TYPES)):
                message = f"a {event} hook of type {kind!r} is not applied; only those of type 'command' are"
                yield file.fault(keys, message, UNSUPPORTED if kind in _OTHER_TYPES else "")
                continue
            # It cannot run here, so the user is asked in its place.
            raw = raw | {"command": f"({kind}) {raw.get('prompt') or raw.get('url') or raw.get('tool')}"}
        try:
            handler = msgspec.convert(raw, Handler, strict=False)
            if handler.condition:
                parse_rule(handler.condition, "deny", Origin("", is_users=False))
        except ValueError as error:
            cause = "`command` must be a command" if "$.command" in str(error) else str(error)
            yield file.fault(keys, f"a {event} hook is left out: {cause.replace('$.', '')}")
            continue
        hook = Hook(file, file.line_of(*keys, "command"), event, matcher, handler)
        if event == PERMISSION_REQUEST:
            hook = replace(hook, event="PreToolUse", handler=replace(handler, kind=event))
        yield hook


def _unknown_event(file: HookFile, event: str) -> Fault:
    by_lower_case = {name.lower(): name for name in EVENTS}
    for close in close_names(event.lower(), by_lower_case, cutoff=0.9):
        message = f"there is no event {event}; did you mean {by_lower_case[close]}?"
        return file.fault((event,), message, BROKEN_GUARD if by_lower_case[close] in GUARD_EVENTS else FAILED)
    return file.fault((event,), f"hooks for the event {event} are not applied", UNSUPPORTED)


def claude_name(effects: Effects) -> str:
    """Name a call as Claude Code would, which has tools of their own for URLs and skills."""
    if effects.tool == "read" and effects.url:
        return "WebFetch"
    if effects.aliases:
        return f"mcp__{effects.aliases[0]}"
    return "Skill" if effects.skill is not None else to_claude_name(effects.tool)


def names_for(hook: Hook, name: str, ours: str) -> list[str]:
    """List what a hook's matcher may call our tool `ours`, in a call that Claude Code would call `name`."""
    names = [name]
    if ours in TOOLS and name == TOOLS[ours].claude:
        names += TOOLS[ours].in_matchers
    if hook.file.provider == "codex" and ours in TOOLS:
        names += TOOLS[ours].in_codex
    if hook.file.provider == "native":
        names.append(ours)
    return names


def is_set_off(hook: Hook, effects: Effects, dirs: ProjectPaths) -> bool:
    """Test a tool hook's matcher and its `if`."""
    name, rule = claude_name(effects), hook.handler.condition
    aliases = (f"mcp__{each}" for each in effects.aliases)
    if not hook.matches([*names_for(hook, name, effects.tool), *aliases]):
        return False
    file = hook.file
    if file.place == "package" and not any(inside(real(each), real(file.root)) for each in effects.places):
        return False
    if not re.search(hook.command_matcher, effects.command or ""):
        return False
    tool, bracket, rest = rule.partition("(")
    if tool in ("Edit", "Write"):  # unlike in a permission, `Edit(…)` does not cover Write, which has its own
        return tool == name and would_deny(f"Edit{bracket}{rest}", effects, dirs)
    return not rule or would_deny(rule, effects, dirs)


class HookScript(Struct, frozen=True):
    path: Path
    is_program: bool  # it is run by itself, so it must be executable
    is_certain: bool  # it is in the first command, so no test of the hook's own comes before it


def scripts_of(hook: Hook, cwd: Path, env: Mapping[str, str]) -> Iterator[HookScript]:
    """Find the script files that a hook runs, to check and protect them. What is unclear is passed over."""
    from cuecard.workspace.shell.script import parse

    home = {"HOME": env["HOME"]} if "HOME" in env else {}
    text = hook.argv[-1] if hook.handler.args is None else shlex.join(hook.argv)
    script = parse(text, hook.directory(cwd), home | hook.variables)
    for number, part in enumerate(script.parts):
        words = list(dropwhile(lambda word: word.text == "exec", part.words))
        if not words:
            continue
        named = words[0] if "/" in words[0].text else None
        if _INTERPRETER.fullmatch(os.path.basename(words[0].text)):
            is_inline = any(word.text == "-c" for word in words[:3])
            named = None if is_inline else next((w for w in words[1:] if _SCRIPT.fullmatch(w.text)), None)
        if named and len(named.values) == 1 and not named.globs:
            path = Path(os.path.normpath(part.directories[0] / named.text))
            yield HookScript(path, named is words[0], number == 0 and script.is_understood)
