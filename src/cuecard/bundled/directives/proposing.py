"""`/enforce`: a model proposes directives, each is put to the test, and the user chooses among them."""

import os
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path

from msgspec import Struct

from cuecard.base.callbacks import run_in_thread
from cuecard.base.diffs import unified_diff
from cuecard.base.git import GitError
from cuecard.base.style import count, one_line
from cuecard.bundled.directives import finding, running, with_imports
from cuecard.bundled.directives.evaluate import Evaluation, bad_message
from cuecard.bundled.directives.shell import ShellCommand
from cuecard.extension.context import Context
from cuecard.extension.decisions import Choice, Question
from cuecard.extension.events import CommandOutput
from cuecard.extension.rig import CommandError
from cuecard.extension.toolkit.saving import Write, save_all
from cuecard.instructions.directives import Directive, Scope, parse_directives
from cuecard.instructions.globs import compile_globs
from cuecard.instructions.spans import Span
from cuecard.workspace import history, syntax
from cuecard.workspace.change import Change, change_between
from cuecard.workspace.effects import Effects

_PROMPT = """\
You turn written rules for a coding agent into checks. The message has instruction files, by line.
For each sentence that a directive below expresses, answer with three lines:

FILE:LINE: DIRECTIVE
fails: an example that breaks the rule
passes: a close example that keeps it

LINE is where the sentence ends. Leave out descriptions, and lines that have a directive already. A false \
alarm is worse than a missing check: add level=warn where the sentence says "avoid" or "prefer", and use \
review where a pattern would be too blunt. Write nothing else.

deny "PATTERN"... except="PATTERN"   refuses a shell command; * matches anything, as in "pip *". Examples: \
commands
ask "PATTERN"... except="PATTERN"   asks the user before such a command. Examples: commands
protect GLOB... except="PATTERN"   only a command that except= matches may change the files. Examples: \
paths
update GLOB... in="GLOB"   if a file of in= changes, one of these must too. Examples: paths, with spaces \
between
commit 'REGEX'   each commit's message must match. Examples: messages
forbid 'REGEX' in="GLOB"   no added line may match. Examples: PATH: TEXT
forbid-code 'PATTERN' in="GLOB"   no added code may match this ast-grep pattern. Examples: PATH: TEXT
review in="GLOB"   a model judges the diff, and nothing else, by the sentence. Examples: PATH: TEXT
check "COMMAND {files}" in="GLOB"   runs after each step, on the changed files. Examples: PATH: TEXT
require "COMMAND" in="GLOB"   runs before the agent finishes, if such files changed. No examples
require "COMMAND" before="PATTERN"   runs ahead of such a command. Examples: one that must wait, one that \
need not

Words are split as a shell splits them. Globs and paths start from the directory that the file governs. \
in= and except= are optional. In an example, write a line break as \\n."""
_YES_OR_NO = (Choice("yes", "Yes"), Choice("no", "No"))
_MAX_SENT = 200_000  # characters
_REPLAYED = 50  # commits
_SAMPLE = 20  # files that a check is tried on

_Past = list[tuple[history.Commit, list[Change]]]


class _Unsound(Exception):
    """A proposal has failed its trial. The message says how."""


class _Draft:
    """An instruction file, with the proposals that have been put in so far."""

    def __init__(self, name: str, path: str, scope: Scope) -> None:
        self.name, self.path, self.scope = name, path, scope
        self.saved = finding.decoded(finding.content_of(path))
        self.text = self.saved.text

    def diff(self, before: str, after: str) -> str:
        return f"--- a/{self.name}\n+++ b/{self.name}\n{unified_diff(before, after)}\n"


class _Proposal(Struct):
    draft: _Draft
    line: int
    text: str  # of the directive
    fails: str  # an example
    passes: str
    notes: list[str] = []  # what its trials showed

    def __str__(self) -> str:
        return f"{self.draft.name}:{self.line}: {self.text}"

    def applied(self) -> str:
        """Return its file's text with it, unless that line has no words."""
        lines, index = self.draft.text.split("\n"), self.line - 1
        if 0 <= index < len(lines) and (prose := lines[index].rstrip()) and "-->" not in self.text:
            lines[index] = f"{prose} <!-- cuecard: {self.text} -->{lines[index][len(prose) :]}"
        return "\n".join(lines)

    def parsed(self) -> Directive:
        """Parse it as it would stand in its file."""
        path, scope, texts = self.draft.path, self.draft.scope, (self.draft.text, self.applied())
        old, new = ([d for d in parse_directives(text, path, scope) if d.line == self.line] for text in texts)
        if fault := new[-1].error if len(new) > len(old) else "that line is no sentence of that file":
            raise _Unsound(fault)
        return new[-1]


async def enforce(ctx: Context, args: str) -> CommandOutput | str | None:
    drafts = _drafts(ctx, args)
    async with ctx.session.working():
        await ctx.require_model()
        if not (proposals := await _sound(ctx, await _proposed(ctx, drafts))):
            return "The model proposed no directive that holds here."
        added = await _choose(ctx, proposals)
        changed = [each for each in drafts.values() if each.text != each.saved.text]
        if not ctx.can_ask:
            ctx.notify("nobody can be asked here, so no file was changed")
            return CommandOutput("".join(each.diff(each.saved.text, each.text) for each in changed), "diff")
        if not added:
            return "No file was changed."
        save_all(ctx, [Write(d.path, d.saved.encode(d.saved.text), d.saved.encode(d.text)) for d in changed])
        return (
            f"Added {count(added, 'directive')}. /rules lists them, and /reload asks to trust any commands."
        )
    return None


def _drafts(ctx: Context, only: str) -> dict[str, _Draft]:
    """Find the project's own context files and rules, and what they import, by their short names."""
    instructions, drafts = ctx.instructions, dict[str, _Draft]()
    for candidate in (*instructions.candidates, *finding.nested(instructions)):
        if candidate.kind not in ("context", "sticky", "rule") or candidate.status == "skipped":
            continue
        if scope := finding.scope_of(instructions, candidate, is_nested=False):
            for each in with_imports(candidate, set()):
                if each.path.is_relative_to(ctx.root) and (not only or each.path == ctx.path(only)):
                    name = str(each.path.relative_to(ctx.root))
                    drafts.setdefault(name, _Draft(name, str(each.path), scope))
    if only and not drafts:
        raise CommandError(f"{only} is none of this project's instruction files")
    if not drafts:
        raise CommandError("this project has no instruction file")
    if sum(len(each.text) for each in drafts.values()) > _MAX_SENT:
        advice = "name one, as in /enforce AGENTS.md"
        raise CommandError(f"the files have over {_MAX_SENT:,} characters together; {advice}")
    return drafts


async def _proposed(ctx: Context, drafts: dict[str, _Draft]) -> list[_Proposal]:
    """Ask for proposals, and read them, also where the model has dressed them in Markdown."""
    prompt = re.sub(r"(?m)^forbid-code .*\n", "", _PROMPT) if syntax.why_unavailable() else _PROMPT
    files = "\n\n".join(
        "\n".join([f"FILE {name}", *(f"{n} {line}" for n, line in enumerate(draft.text.split("\n"), 1))])
        for name, draft in drafts.items()
    )
    reply = await ctx.ask_model("enforce", (Span(prompt, "extension:directives"),), ctx.redact(files), 16_000)
    place, found = r"(?:\d+[.)] )?[-*#` ]*(.+?):(\d{1,7})[*`]*:[*`]*", []
    entry = rf"(?mi)^{place} *(.+?) *$((?:\s*\n[-* ]*(?:fails|passes)\W.*)*)"
    for name, line, text, rest in re.findall(entry, reply):
        examples = {
            kind.lower(): re.sub(r"\A`([^`]*)`\Z", r"\1", each.strip()).replace("\\n", "\n")
            for kind, each in re.findall(r"(?m)^\W*(\w+)\**:(?:\*\* )?(.*)", rest)
        }
        text = re.sub(r"\A<!--\s*cuecard:|-->\Z", "", text.strip("`")).strip()
        draft = drafts.get(name) or _Draft(name, "", Scope("", ""))  # with no line that could take it
        found.append(_Proposal(draft, int(line), text, examples.get("fails", ""), examples.get("passes", "")))
    return found


async def _choose(ctx: Context, proposals: list[_Proposal]) -> int:
    """Ask about each proposal, and put the chosen ones in their drafts. Return how many those are."""
    added, answer = 0, None
    for number, proposal in enumerate(proposals, 1):
        draft, left = proposal.draft, len(proposals) - number + 1
        if not ctx.can_ask:
            ctx.notify(one_line(f"{proposal}: {' '.join(proposal.notes)}"))
        elif answer != "all":
            every = [Choice("all", "Yes to all", f"the {left} that are left")] if left > 1 else []
            text, choices = f"Add directive {number} of {len(proposals)}?", (*_YES_OR_NO, *every)
            detail = "\n".join([draft.diff(draft.text, proposal.applied()), *proposal.notes])
            if not (answer := await ctx.ask(Question(text, choices, detail, syntax="diff"))):
                break
        if answer != "no":
            draft.text, added = proposal.applied(), added + 1
    return added


# Trials


async def _sound(ctx: Context, proposals: list[_Proposal]) -> list[_Proposal]:
    """Keep the new proposals that pass their trials, and say why each other one is left out."""
    known, sound = {each.key for each in finding.everywhere(ctx.instructions)}, []
    past = cache(partial(_latest_commits, ctx.dirs.repo))
    for proposal in proposals:
        try:
            if (key := proposal.parsed().key) not in known:
                known.add(key)
                await _try_on_examples(ctx, proposal)
                proposal.notes += (
                    f"No file matches {g} yet." for g in finding.unmatched_globs(proposal.parsed())
                )
                proposal.notes.append(await run_in_thread(partial(_replay, proposal, past)))
                sound.append(proposal)
        except _Unsound as fault:
            ctx.notify(one_line(f"left out {proposal}: {fault}", 400))
    return sound


async def _try_on_examples(ctx: Context, proposal: _Proposal) -> None:
    """It must stop one example and pass the other. A pattern that is only too blunt becomes a review."""
    directive = proposal.parsed()
    if directive.verb in ("check", "require"):
        sample, takes_files = _sample(directive), re.search(running.FILES_PLACEHOLDER, directive.words[0])
        ctx.notify(one_line(f"trying the proposal {directive.text}"))  # its command may ask
        if (sample or not takes_files) and (failure := await _failure(ctx, directive, sample)):
            raise _Unsound(f"it does not pass now: {failure}")
        if not (takes_files or directive.before):
            proposal.notes.append("It passes now. It runs on the whole project, so no failure was staged.")
            return
    if not (proposal.fails and proposal.passes):
        raise _Unsound("it came without an example that fails and one that passes")
    bad, good = (f"`{one_line(example, 120)}`" for example in (proposal.fails, proposal.passes))
    if not await _stops(ctx, directive, proposal.fails.strip("`")):
        raise _Unsound(f"it does not catch its own example, {bad}")
    if not await _stops(ctx, directive, proposal.passes.strip("`")):
        proposal.notes.append(f"It catches {bad}, and passes {good}.")
    elif directive.verb in ("forbid", "forbid-code"):
        proposal.notes.append(f"`{proposal.text}` stops the good example too, so a review is proposed.")
        globs = directive.globs.patterns if directive.globs else ()
        proposal.text = " ".join(["review", *(f"in={shlex.quote(glob)}" for glob in globs)])
        await _try_on_examples(ctx, proposal)
    else:
        raise _Unsound(f"it also stops {good}, which keeps the rule")


async def _stops(ctx: Context, directive: Directive, example: str) -> bool:
    base = directive.scope.base
    if directive.verb in ("deny", "ask") or directive.before:
        command = ShellCommand(Effects.of_command(example, Path(base), ctx.env))
        return command.is_awaited_by(directive) if directive.before else bool(command.matches([directive]))
    if directive.verb == "commit":
        return bool(bad_message(directive, history.Commit("", (), 0, 0, example, _sample(directive))))
    names, _, text = example.partition(": ")
    content = f"{text}\n".encode(errors="replace")
    paths = [os.path.normpath(os.path.join(base, name.strip(","))) for name in names.split()]
    seen = Evaluation([directive], [change_between(path, None, content) for path in paths])
    if seen.files("check", "require"):
        # The sandbox has a temporary folder of its own, so the example must lie in the project.
        with tempfile.TemporaryDirectory(prefix="cuecard-example-", dir=base) as folder:
            (file := Path(folder, os.path.basename(paths[0]))).write_bytes(content)
            return bool(await _failure(ctx, directive, [str(file)]))
    found = await running.review(ctx, seen) if directive.verb == "review" else seen.violations()
    if found and found[-1].was_not_run:
        raise _Unsound(found[-1].evidence)
    return bool(found)


def _sample(directive: Directive) -> tuple[str, ...]:
    return tuple(
        islice(finding.files_of(directive.scope.base, directive.globs or compile_globs(["*"])), _SAMPLE)
    )


async def _failure(ctx: Context, directive: Directive, files: Sequence[str]) -> str:
    """Run a directive's command, and give the last line of a failure."""
    base = directive.scope.base
    names = shlex.join(f"./{os.path.relpath(path, base)}" for path in files)
    command = re.sub(running.FILES_PLACEHOLDER, lambda _: names, directive.words[0])
    if base != str(ctx.cwd):
        command = f"cd {shlex.quote(base)} && {command}"
    # A model wrote it, so it passes the guards and approvals of any other command.
    result = await ctx.call_tool("bash", {"command": command})
    last_line = result.text.strip().rpartition("\n")[2] or "it failed"
    if result.is_error and result.status:
        raise _Unsound(f"it could not be tried: {last_line}")
    return last_line if result.is_error else ""


def _replay(proposal: _Proposal, past: Callable[[], _Past]) -> str:
    """Say how many recent commits it would have stopped. If there are any, it becomes a warning."""
    directive = proposal.parsed()
    if directive.verb in ("deny", "ask") or directive.excepted or directive.before:
        return "Commits do not show commands, so it was not replayed."
    if directive.verb in ("check", "require", "review"):
        return "It was not replayed, since that would take a run for each commit."
    try:
        stopped = [each for each, changes in past() if Evaluation([directive], changes).violations([each])]
    except GitError as error:
        return f"It was not replayed, as {error}."
    if not past():
        return "There are no commits to replay it on."
    note = f"It would have stopped {len(stopped)} of the last {count(len(past()), 'commit')}"
    if stopped:
        note += f', such as {stopped[0].id[:7]} "{one_line(stopped[0].subject, 60)}"'
    if stopped and not directive.is_warning:
        proposal.text = re.sub(r"\s+level=\S+", "", proposal.text) + " level=warn"
        note += ". So it is proposed as a warning"
    return f"{note}."


def _latest_commits(repository: Path | None) -> _Past:
    """Leave out merges and a first commit, which adds every file."""
    if not (root := str(repository or "")):
        return []
    commits = history.commits(root, ["HEAD"], f"-{_REPLAYED}", "--no-merges", "--min-parents=1")
    return [(commit, history.changes_of(root, commit.id)) for commit in history.with_paths(root, commits)]
