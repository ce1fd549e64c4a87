"""`cuecard hook`: enforces directives under Claude Code or Codex, and answers in their shape.

Each event is a process, so the session's state is a file.
"""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from argparse import ArgumentParser
from collections.abc import Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from cuecard.base.errors import ConfigError
from cuecard.base.paths import shorten
from cuecard.base.writing import make_private_directory, write_private
from cuecard.bundled.directives import finding, wording
from cuecard.bundled.directives.enforcer import Enforcer
from cuecard.bundled.directives.evaluate import Evaluation, Run, Violation, errors_in, not_run, warnings_in
from cuecard.extension.command_line import CommandLine
from cuecard.instructions.tool_names import IN_CALLS, folded, from_claude_arguments
from cuecard.workspace.effects import Effects
from cuecard.workspace.snapshots.repository import ComparisonError

_WRITERS = "Bash|Edit|Write|MultiEdit|NotebookEdit|apply_patch|mcp__.*"
_SECONDS = 900  # longer than a check may run, since the agent treats a hook's timeout as a pass
Json = dict[str, Any]
Result = TypeVar("Result")

_KEEP_SECONDS = 7 * 24 * 3600  # for the state of a session that has gone quiet


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--print", action="store_true", help="print the hook settings to paste, as JSON")


def run(cli: CommandLine) -> int:
    if cli.args.print:
        hook = {"hooks": [{"type": "command", "command": "cuecard hook", "timeout": _SECONDS}]}
        events = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
        for_tools = {name: [{"matcher": _WRITERS, **hook}] for name in events}
        cli.print_json({"hooks": {"UserPromptSubmit": [hook], **for_tools, "Stop": [hook]}})
        return 0
    if os.environ.get("CUECARD_HOOK"):  # cuecard enforces the directives itself
        return 0
    if sys.stdin.isatty():
        cli.args.usage_error("this is for another agent to run; --print gives the settings for that")
    # Status 2 would block the agent's action, and on Stop keep it going for ever.
    try:
        reply = _Hook(cli, msgspec.json.decode(sys.stdin.buffer.read(), type=HookEvent)).answer()
    except (msgspec.DecodeError, ConfigError) as error:
        print(f"cuecard hook: no directive was checked: {error}", file=sys.stderr)
        return 1
    if reply:
        cli.print_json(reply)
    return 0


class HookEvent(Struct):
    hook_event_name: str
    session_id: str = ""
    cwd: str = ""
    tool_name: str = ""
    tool_input: Json = {}


class _State(Struct):
    enforcer: Enforcer = field(default_factory=Enforcer, name="rules")
    has_begun: bool = False
    watched: HookEvent | None = None  # a call that has a snapshot, and has not reported its end
    skipped_faults: set[str] = set()  # directives that cannot be read, and that the user goes on without
    told: set[str] = set()  # the warnings that were shown


class _Hook:
    def __init__(self, cli: CommandLine, event: HookEvent) -> None:
        self._cli, self._event, self._cwd = cli, event, Path(os.path.realpath(event.cwd or cli.args.cwd))
        self._instructions = instructions = cli.instructions(self._cwd)
        self._shorten = partial(shorten, cwd=self._cwd, home=instructions.dirs.home)
        if not (own := instructions.dirs.own_dir):
            raise ConfigError("there is no home directory to keep the hook's state in")
        name = f"{event.session_id}\0{instructions.nested.region}".encode(errors="replace")
        self._folder = own / "hook" / hashlib.sha256(name).hexdigest()[:16]

    def answer(self) -> Json:
        make_private_directory(self._folder)
        with open(self._folder / "lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # subagents' calls overlap
            try:
                state = msgspec.msgpack.decode((self._folder / "state").read_bytes(), type=_State)
            except (FileNotFoundError, msgspec.DecodeError):
                state = _State()
            self._state, self._enforcer, notices = state, state.enforcer, state.enforcer.notices
            reply = self._handle(self._event.hook_event_name)
            notices += [f"{each.fault}, so it is not in force" for each in state.enforcer.known if each.error]
            if new := [each for each in dict.fromkeys(notices) if each not in state.told]:
                lines = (self._shorten(each).replace(" /reload", " /reload in cuecard") for each in new)
                reply["systemMessage"] = "\n".join(f"cuecard: {line}" for line in lines)
                state.told.update(new)
            notices.clear()
            write_private(self._folder / "state", msgspec.msgpack.encode(state))
        return reply

    def _handle(self, name: str) -> Json:
        state, enforcer = self._state, self._enforcer
        if name == "UserPromptSubmit" or not state.has_begun:
            enforcer.jobs.clear()  # the other agent does not say when one ends
            enforcer.kept.clear()  # they come from the project's record alone, which a reload clears
            enforcer.begin_turn(self._instructions, finding.everywhere(self._instructions))
            state.has_begun, state.watched = True, None
            for folder in self._folder.parent.iterdir():
                if folder.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
        if name == "PreToolUse":
            return self._before_call()
        if name in ("PostToolUse", "PostToolUseFailure"):
            return self._after_call(name)
        return self._before_stop() if name == "Stop" and enforcer.known else {}

    def _before_call(self) -> Json:
        enforcer, parts = self._enforcer, _parts(self._event, self._cwd)
        # What the other agent has loaded is unknown, so a file counts as arrived once work is in its scope.
        paths = [f"{self._cwd}/", *(str(path) for part in parts if part.is_edit for path in part.paths)]
        enforcer.learn(finding.on_the_walk(self._instructions))
        for scope in (each.scope for each in enforcer.known if each.scope.arrives == "by-path"):
            if any(map(scope.covers, paths)):
                enforcer.arrived.add(scope.delivering_file)
        earlier = self._state.watched  # a call that has not reported its end, and may still be running
        self._take_changes()
        verdict, reason = self._decide(parts)
        self._watch(earlier if verdict == "deny" else self._event)
        decision = {"permissionDecision": verdict, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}} if verdict else {}

    def _decide(self, parts: list[Effects]) -> tuple[str, str]:
        """Return "deny", "ask" or nothing, with the reason."""
        enforcer, call = self._enforcer, parts[0]
        objection = enforcer.judge(self._instructions, call, parts)
        if objection and objection.verdict == "deny":
            return "deny", wording.refusal(objection.violations, self._shorten)
        enforcer.watch(self._instructions, call)
        failures = _wait(enforcer.run_ahead(self._run, call)) if enforcer.awaiting(call) else []
        errors = errors_in(self._warn(enforcer.untold(failures)))
        if not all(each.was_not_run for each in errors):
            return "deny", wording.refusal(errors, self._shorten)
        if doubts := [*errors, *(objection.violations if objection else ())]:
            return "ask", wording.rules_and_evidence(doubts, self._shorten)
        if faults := [fault for fault in enforcer.faults() if fault not in self._state.skipped_faults]:
            return "ask", self._shorten(f"{faults[0]}. Go on without it?")
        return "", ""

    def _after_call(self, name: str) -> Json:
        enforcer = self._enforcer
        if self._state.watched:
            self._state.skipped_faults.update(enforcer.faults())  # the call asked, and has run
        found = self._warn(enforcer.untold(self._take_changes()))
        text = wording.for_model(wording.BROKEN, found, self._shorten)
        if enforcer.due(is_ending=False):
            advice = self._warn(enforcer.untold(_wait(enforcer.run_due(self._run, is_ending=False))))
            text = f"{text}\n\n{wording.for_model(wording.ADVICE, advice, self._shorten)}".strip()
        if name == "PostToolUse" and errors_in(found):
            return {"decision": "block", "reason": text}
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}} if text else {}

    def _before_stop(self) -> Json:
        self._take_changes()
        found, for_model = _wait(self._enforcer.conclude(self._run, self._review))
        self._warn(found)
        if for_model:
            return {"decision": "block", "reason": wording.sent_back(for_model, self._shorten)}
        self._state.has_begun = False
        if errors := errors_in(found):
            self._enforcer.notices.append(message := wording.still_broken(errors, self._shorten))
            self._state.told.discard(message)  # each turn that ends like this says so
        return {}

    def _watch(self, call: HookEvent | None) -> None:
        if not call or not self._enforcer.known:
            return
        from cuecard.workspace.snapshots import standalone

        try:
            standalone.save_snapshot(self._instructions.nested.region, self._folder / "snapshot")
            self._state.watched = call
        except ComparisonError as error:
            self._enforcer.notices.append(f"what calls change is not checked: {error}")

    def _take_changes(self) -> list[Violation]:
        event, self._state.watched = self._state.watched, None
        if not event:
            return []
        from cuecard.workspace.snapshots import standalone

        try:
            changes = standalone.changes_since_snapshot(self._folder / "snapshot")[0]
        except ComparisonError as error:
            self._enforcer.notices.append(f"what a call changed is not checked: {error}")
            return []
        return self._enforcer.record(self._instructions, changes, _parts(event, self._cwd)[0])

    async def _run(self, run: Run) -> Violation | None:
        from cuecard.bundled.directives import running  # it imports asyncio, which most events avoid

        if why := running.why_untrusted(run.directive, self._instructions.options.trusted):
            return not_run(run.directive, why)
        return await running.run_command(self._cli.context(self._cwd), run)

    async def _review(self, seen: Evaluation) -> list[Violation]:
        from cuecard.bundled.directives import running
        from cuecard.extension.judging import review_model

        # The user chose the other agent's model, and none of ours, unless they have named one for this.
        if review_model(ctx := self._cli.context(self._cwd)):
            return await running.review(ctx, seen)
        return seen.not_reviewed("under another agent it needs the setting modelRoles.review")

    def _warn(self, found: list[Violation]) -> list[Violation]:
        self._enforcer.notices += wording.for_user(warnings_in(found), self._shorten)
        return found


def _wait(work: Coroutine[object, object, Result]) -> Result:
    import asyncio

    return asyncio.run(work)


def _parts(event: HookEvent, cwd: Path) -> list[Effects]:
    """Describe another agent's call as calls of our own `bash`, `write` and `edit`, where it is like them."""
    given, name = event.tool_input, folded(event.tool_name)
    tool, parts = IN_CALLS.get(name, name), []
    if tool == "bash":
        parts = [Effects("bash", given, "exec", cwd, os.environ, command=str(given.get("command", "")))]
    elif tool == "applypatch":
        parts = list(_parts_of_patch(str(given.get("command", "")), cwd))
    elif tool == "notebookedit":
        parts = [_edit(cwd, str(given.get("notebook_path")), {"new_text": given.get("new_source", "")})]
    elif tool in ("write", "edit"):
        edits = (from_claude_arguments(tool, edit) for edit in given.get("edits") or [given])
        parts = [_edit(cwd, str(given.get("file_path")), edit) for edit in edits]
    return parts or [Effects(event.tool_name, given, "exec", cwd, {})]


def _parts_of_patch(patch: str, cwd: Path) -> Iterator[Effects]:
    from cuecard.workspace.patches import PatchError, parse

    try:
        sections = parse(patch)
    except PatchError:
        return  # if the agent applies it all the same, its changes are judged afterwards
    for section in sections:
        if section.action == "Delete File" or section.destination:
            yield _edit(cwd, section.path, {"content": ""})
        if section.destination:
            content = finding.decoded(finding.content_of(str(cwd / section.path))).plain
            yield _edit(cwd, section.destination, {"content": content})
        if section.action != "Delete File":
            rows = [row for chunk in section.chunks for row in chunk.rows]
            old, new = ("\n".join(row[1:] for row in rows if row[0] == sign) for sign in "-+")
            yield _edit(cwd, section.destination or section.path, {"old_text": old, "new_text": new})


def _edit(cwd: Path, name: str, args: Json) -> Effects:
    tool = "write" if "content" in args else "edit"
    return Effects(tool, args, "write", cwd, {}, paths=[cwd / name], declares_paths=True, is_edit=True)
