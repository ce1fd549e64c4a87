"""Decides which calls run in the sandbox, and tells the user and the model what it has done."""

import asyncio
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread, uninterrupted
from cuecard.base.files import entries, inside, real
from cuecard.base.processes import Launch
from cuecard.base.style import first_few
from cuecard.base.writing import write_private
from cuecard.bundled.sandbox.boundary import Finding, Intent, SandboxError
from cuecard.bundled.sandbox.confinement import Run, Sandbox
from cuecard.bundled.sandbox.hints import likely_causes
from cuecard.bundled.sandbox.settings import SandboxSettings, choice_files
from cuecard.extension.context import Context
from cuecard.extension.decisions import ApprovalOption, Blocked, Choice, Decision, Question
from cuecard.extension.events import AfterToolCall, CheckedCall
from cuecard.extension.inspection import Diagnosis, WhyRequest
from cuecard.extension.results import Output, ToolError
from cuecard.extension.rig import CommandError
from cuecard.extension.tools import Arguments, Tool, with_flag
from cuecard.workspace.effects import OUTSIDE_SANDBOX

WAY_OUT = f"If the command needs that, repeat it with `{OUTSIDE_SANDBOX}: true`, which asks the user."
_CHOICE = Choice("sandbox", "Sandbox", "run this and later commands unasked, confined to this project")
_KEEP_OR_NOT = (Choice("yes", "Yes", "keep it"), Choice("no", "No", "take it back"))
_WATCH_SECONDS = 1  # between looks at what a job has done
_ABILITIES = {"none": "neither read nor change", "read": "read but not change", "write": "read and change"}


class _Call(Struct):
    is_confined: bool | None = None  # as it was judged, even if the user changes the mode before it starts
    findings: list[Finding] | None = None  # while it is waited for
    run: Run | None = None
    report: str = ""


class SandboxMode:
    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self.problem = ""  # why it cannot start, once that is known
        self._sandbox: Sandbox | None = None
        self._starting, self._asking = asyncio.Lock(), asyncio.Lock()
        self._calls: defaultdict[tuple[str, str], _Call] = defaultdict(_Call)
        self._watch: asyncio.TimerHandle | None = None
        self._was_offered = self._has_named_dotenv = self._has_named_edits = False

    def _call(self, ctx: Context) -> _Call:
        return self._calls[ctx.subagent, ctx.call.id if ctx.call else ""]

    async def start(self, ctx: Context) -> Sandbox | None:
        """Return the sandbox, or None if it cannot start."""
        async with self._starting:
            if not (self._sandbox or self.problem):
                await uninterrupted(self._create(ctx))
        return self._sandbox

    async def prepare(self, ctx: Context) -> Sandbox | None:
        """Start the sandbox if the mode calls for it, or else tell the user why it cannot start."""
        if ctx.approval_mode != "sandbox":
            return None
        if not (sandbox := await self.start(ctx)):
            ctx.warn_once(f"the sandbox cannot start, so commands ask first: {self.problem}")
        return sandbox

    def adapt(self, ctx: Context, tools: dict[str, Tool]) -> None:
        for name, tool in tools.items():
            if tool.is_confinable and ctx.approval_mode == "sandbox":
                checked = replace(tool, run=partial(self._run, tool))
                tools[name] = with_flag(checked, OUTSIDE_SANDBOX, self.settings.for_model())

    async def judge(self, ctx: Context, call: CheckedCall) -> Decision | None:
        state = self._call(ctx)
        state.is_confined = None
        if ctx.approval_mode != "sandbox":
            return None
        if call.command is None:
            return Decision("allow") if self._keeps_to_temp(call) else None
        if not (call.effects.is_confined or call.args.get(OUTSIDE_SANDBOX)):
            return None  # its tool may start the command in any way, so it asks as in any other mode
        sandbox = await self.prepare(ctx)
        state.is_confined = bool(sandbox) and call.effects.is_confined
        if state.is_confined:
            return Decision("allow")
        reason = "runs outside the sandbox"
        remedy = "in the terminal, or widen the sandbox with sandbox.writable or sandbox.network"
        if not sandbox:
            reason = "runs a command unconfined, since the sandbox cannot start"
            remedy = "by mending the sandbox, or by leaving that mode"
        return Decision("ask", reason, "outside-sandbox", remedy=remedy)

    async def wrap(self, ctx: Context, launch: Launch) -> Launch:
        state = self._call(ctx) if launch.origin == "model" else _Call()
        by_mode = ctx.approval_mode == "sandbox" and launch.origin in ("model", "project")
        if not (by_mode if state.is_confined is None else state.is_confined):
            return launch
        if not (sandbox := await self.start(ctx)):
            raise ToolError(f"The sandbox cannot start: {self.problem}.")
        intent = Intent.of(ctx.parts[0].effects) if state.findings is not None and _is_awaited(ctx) else None
        starting: asyncio.Future[tuple[Launch, Run, list[Finding]]]
        starting = asyncio.ensure_future(run_in_thread(lambda: sandbox.start(launch, intent)))
        try:
            confined, state.run, findings = await uninterrupted(starting)
        except (SandboxError, OSError) as error:
            message = f"The command did not run, since the sandbox failed: {error}. {WAY_OUT}"
            raise ToolError(message) from None
        except asyncio.CancelledError:
            if not starting.exception():
                confined, run, _ = starting.result()
                for callback in confined.on_exit:
                    callback()
                self._inspect(ctx, sandbox, run)
            raise
        self._tell(ctx, findings)
        if not (intent or self._watch):
            self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._look, ctx, sandbox)
        return replace(confined, on_exit=(*confined.on_exit, partial(self._inspect, ctx, sandbox, state.run)))

    async def after_call(self, ctx: Context, event: AfterToolCall) -> str:
        """Accept the protected files that an approved call wrote, and say what the sandbox did."""
        call, state = event.call, self._call(ctx)
        if self._sandbox and self._sandbox.is_busy:
            if not (state.is_confined or event.is_error or call.read_only):
                paths = (*call.paths, *(each.path for each in event.changes))
                self._sandbox.accept(str(real(path)) for path in paths)
            await self.settle(ctx)
        report, state.report = state.report, ""
        if event.is_error or not (dropped := self._dropped(call)):
            return report
        note = ctx.shorten(
            f"{dropped} is private to the sandbox, and is deleted when the session ends. "
            "What should last belongs in the project, or in a folder of sandbox.writable."
        )
        ctx.warn_once(note)
        return "\n".join(filter(None, [report, f"[{note}]"]))

    async def settle(self, ctx: Context) -> None:
        """Put to the user the changes to protected files that are neither the repository's nor theirs."""
        async with self._asking:
            if not (sandbox := self._sandbox) or not sandbox.is_busy:
                return
            findings, changes = sandbox.inspect()
            if changes and ctx.can_ask:
                names = first_few([change.path for change in changes])
                text = f"Protected files changed while a sandboxed command ran: {names}. Keep that?"
                detail = ctx.redact(ctx.shorten("\n".join(change.diff() for change in changes)))
                if await ctx.ask(Question(ctx.shorten(text), _KEEP_OR_NOT, detail, syntax="diff")) == "yes":
                    sandbox.allow(changes)
            self._tell(ctx, findings + sandbox.take_back(changes) if changes else findings)

    async def temporary_directory(self, ctx: Context) -> str | None:
        sandbox = await self.prepare(ctx)
        return sandbox.temp if sandbox else None

    def locate(self, ctx: Context, path: Path) -> Path:
        if self._sandbox and ctx.approval_mode == "sandbox" and ".." not in path.parts:
            return Path(self._sandbox.from_outside(str(path)))
        return path

    def end(self, ctx: Context) -> None:
        sandbox, self._sandbox, self.problem = self._sandbox, None, ""
        if self._watch:
            self._watch.cancel()
            self._watch = None
        if sandbox:
            self._inspect(ctx, sandbox)
            sandbox.close()

    async def _run(self, tool: Tool, ctx: Context, arguments: Arguments) -> Output:
        """Run a call. It fails if the sandbox kept it from the effect that it would have had outside."""
        state = self._call(ctx)
        findings = state.findings = []
        try:
            output = await tool.run(ctx, arguments)
            if state.run:
                await self.settle(ctx)
        except asyncio.CancelledError:
            if sandbox := self._sandbox:  # no question will come, and nothing may stay without one
                self._tell(ctx, sandbox.take_back(sandbox.inspect()[1]))
            raise
        finally:
            run, state.run, state.findings = state.run, None, None
        if not (run and (sandbox := self._sandbox)):
            return output
        causes = list(likely_causes(ctx, output, run.boundary, sandbox))
        for cause in causes:
            ctx.warn_once(ctx.shorten(f"the sandbox may have stopped a command. {cause.text}"))
        lines = [each.text for each in findings]
        has_failed = any(each.is_failure for each in (*findings, *causes))
        if causes or has_failed:
            verdict = "has made this call fail" if has_failed else "is a likely cause"
            lines.append(" ".join([f"The sandbox {verdict}.", *(each.text for each in causes), WAY_OUT]))
        dotenvs = ", ".join(path for path, cover in run.boundary.covers.items() if cover == os.devnull)
        if dotenvs and not self._has_named_dotenv:
            self._has_named_dotenv, unless = True, "unless sandbox.readable names it"
            ctx.notify(ctx.shorten(f"sandboxed programs run without {dotenvs}, {unless}"))
            lines.append(f"Programs run without {dotenvs}, which the sandbox hides {unless}.")
        if run.boundary.edited and not self._has_named_edits:
            self._has_named_edits = True
            lines.append(
                f"Git cannot read the unstaged changes to {first_few(run.boundary.edited)}, which the "
                "sandbox hides. Run what stashes or compares the whole tree outside it: pre-commit would "
                "misreport, and lint-staged would stop with other files' changes taken out."
            )
        state.report = ctx.shorten("\n".join(f"[{line}]" for line in lines))
        if has_failed and not output.is_error:
            return replace(output, is_error=True, ending="The sandbox kept it from having its whole effect.")
        return output

    def _inspect(self, ctx: Context, sandbox: Sandbox, ended: Run | None = None) -> None:
        """Check what programs have done. What needs the user waits for `settle`, if that will come."""
        try:
            findings, changes = sandbox.inspect(ended)
            if changes and not (ctx.can_ask and sandbox is self._sandbox):
                findings += sandbox.take_back(changes)
        except OSError as error:
            findings = [Finding(f"The sandbox could not check what a command did: {error}.")]
        self._tell(ctx, findings)

    def _look(self, ctx: Context, sandbox: Sandbox) -> None:
        """Watch the jobs between turns. Within one, each call's end does, when its own writes are known."""
        self._watch = None
        if sandbox.is_busy:
            if not ctx.session.busy:
                self._inspect(ctx, sandbox)
            self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._look, ctx, sandbox)

    def _tell(self, ctx: Context, findings: Sequence[Finding]) -> None:
        for finding in findings:
            ctx.notify(ctx.shorten(finding.text), "warning" if finding.is_failure else "info")
        if (awaiting := self._call(ctx).findings) is not None:
            awaiting += findings
        elif failures := [finding.text for finding in findings if finding.is_failure]:
            ctx.send(ctx.redact(ctx.shorten("\n".join(failures))))

    def _keeps_to_temp(self, call: CheckedCall) -> bool:
        """Say whether a file tool's call concerns only the sandbox's temporary directory."""
        if not (self._sandbox and call.paths and call.effects.is_complete):
            return False
        return all(inside(real(path), self._sandbox.temp) for path in call.paths)

    def _dropped(self, call: CheckedCall) -> Path | None:
        """Return a place that ends with the session, if the call wrote a document or moved a file there."""
        effects, sandbox = call.effects, self._sandbox
        if effects.is_edit and self._keeps_to_temp(call):
            return Path(call.args.get("path") or call.paths[0])
        if sandbox and effects.is_confined and any(sandbox.is_lasting(str(path)) for path in effects.deletes):
            targets = (path for path in effects.writes if path not in (*effects.deletes, Path(os.devnull)))
            return next((path for path in targets if not sandbox.is_lasting(str(path))), None)
        return None

    def offer(self, ctx: Context, call: CheckedCall, why: Decision) -> ApprovalOption | None:
        """Add the sandbox to the choices of a session's first question about a command."""
        would_help = why.code in ("exec", "unconfined") and ctx.approval_mode != "sandbox"
        if self._was_offered or not would_help or call.command is None or not _is_installed(ctx):
            return None
        self._was_offered = True

        async def choose() -> None:
            try:
                ctx.notify(await self._switch_on(ctx))
            except CommandError as error:
                ctx.notify(str(error), "warning")
                raise Blocked(f"the user allowed this command only in the sandbox, and {error}.") from None

        return ApprovalOption(_CHOICE, choose)

    async def command(self, ctx: Context, args: str) -> str:
        if args == "on":
            return await self._switch_on(ctx)
        if args == "off":
            for choice in choice_files(ctx.dirs):
                choice.unlink(missing_ok=True)
            if ctx.approval_mode == "sandbox":
                ctx.set_approval_mode("write")
            return "The sandbox is off."
        if args:
            raise CommandError("/sandbox takes on or off")
        if not await self.start(ctx):
            return f"The sandbox cannot start: {self.problem}."
        if ctx.approval_mode == "sandbox":
            return self.settings.for_user()
        return "The sandbox is off. With /sandbox on, commands run unasked, confined to this project."

    async def diagnose(self, ctx: Context) -> Diagnosis:
        if await self.start(ctx):
            self.end(ctx)
            found = Diagnosis("sandbox", "ok", "it starts, so --sandbox can run commands unasked")
        else:
            found = Diagnosis("sandbox", "warning", f"it cannot start, so commands ask first: {self.problem}")
        if paths := _set_aside(ctx):
            detail = f"{found.detail}; an earlier release moved these out of projects: {', '.join(paths)}"
            return Diagnosis("sandbox", "warning", ctx.shorten(detail), "move them back, or delete them")
        return found

    def explain(self, ctx: Context, request: WhyRequest) -> Iterator[str]:
        if ctx.approval_mode != "sandbox":
            return
        try:
            sandbox = Sandbox(ctx, self.settings)
        except SandboxError as error:
            yield f"The sandbox cannot start, so commands ask first: {error}."
            return
        try:
            if request.path:
                access = sandbox.access(str(real(request.path)))
                yield f"In the sandbox, a command can {_ABILITIES[access]} it."
            else:
                yield "Unless a permission denies it or asks, it runs unasked in the sandbox."
        finally:
            sandbox.close()

    async def _switch_on(self, ctx: Context) -> str:
        self.problem = ""  # the user may have mended it since
        if not await self.start(ctx):
            raise CommandError(f"the sandbox cannot start: {self.problem}")
        ctx.set_approval_mode("sandbox")
        if choices := choice_files(ctx.dirs):
            write_private(choices[0], os.fsencode(ctx.dirs.checkouts[0]) + b"\n")
        return self.settings.for_user()

    async def _create(self, ctx: Context) -> None:
        try:
            self._sandbox = await run_in_thread(lambda: Sandbox(ctx, self.settings))
        except (SandboxError, OSError) as error:
            self.problem = str(error)
            return
        for path in await run_in_thread(self._sandbox.left_by_killed_sessions):
            note = f"{path} may be the work of a sandboxed command whose session was killed. Check it."
            ctx.notify(ctx.shorten(note), "warning")
        for name in self._sandbox.missing:
            ctx.warn_once(f"sandbox.writable names {name}, which does not exist; create it first")


def _is_installed(ctx: Context) -> bool:
    program = "sandbox-exec" if sys.platform.startswith("darwin") else "bwrap"
    return bool(ctx.dirs.project and shutil.which(program, path=ctx.env.get("PATH")))


def _is_awaited(ctx: Context) -> bool:
    """Say whether the call is a plain command, which has ended when the call does."""
    return [part.tool_name for part in ctx.parts] == ["bash"] and not ctx.parts[0].args.get("background")


def _set_aside(ctx: Context) -> list[str]:
    """List the files that release 0.2.0 moved out of projects, which may be the only copies."""
    folders = entries(ctx.dirs.own_dir / "set-aside").values() if ctx.dirs.own_dir else ()
    return sorted(each.path for folder in folders for each in entries(folder.path).values())
