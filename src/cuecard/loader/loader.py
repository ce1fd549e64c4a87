"""Puts a workspace, the extensions and a record together as a session, and swaps them on request."""

from collections.abc import Callable, Sequence
from functools import cache

from msgspec.structs import replace

from cuecard.base.errors import ConfigError
from cuecard.base.paths import locate
from cuecard.bundled.index import FEATURES
from cuecard.extension.context import Context
from cuecard.extension.events import Event
from cuecard.extension.rig import Rig
from cuecard.loader import extensions
from cuecard.loader.extensions import Setup
from cuecard.loader.flags import Flags
from cuecard.loader.workspace import Workspace
from cuecard.models.model import cost_of_attempts
from cuecard.models.providers.registry import Providers, with_provider
from cuecard.models.requests import THINKING_LEVELS, ThinkingLevel
from cuecard.runtime.config import RuntimeConfig
from cuecard.runtime.session import Session
from cuecard.sessions.entries import Choices, UsageEntry
from cuecard.sessions.writer import SessionWriter


def split_level(name: str) -> tuple[str, ThinkingLevel | None]:
    """Split a model's name from the thinking level that it may end in, as in `anthropic/MODEL:high`."""
    model, _, level = name.rpartition(":")
    return (model, level) if model and level in THINKING_LEVELS else (name, None)


class Loader:
    """`setups` are the host's and the embedder's own extensions. They run last, and again at each reload.

    `commands` registers the built-in slash commands, ahead of users' extensions.
    """

    def __init__(
        self,
        flags: Flags,
        listener: Callable[[Event], None] | None = None,
        setups: Sequence[Setup] = (),
        commands: Callable[["Loader", Rig], None] = lambda loader, rig: None,
    ) -> None:
        worktree = None
        if flags.worktree is not None:
            from cuecard.workspace.worktrees import enter

            worktree = enter(locate(flags.cwd, flags.home, flags.env), flags.worktree, flags.env)
            flags = replace(flags, cwd=worktree.cwd, worktree=None)
        self.flags, self._setups, self._commands = flags, list(setups), commands
        self._picked: str | None = None  # the model that was picked for the user, until they are told
        self.workspace = Workspace(flags)
        config, record = self._configure(self.workspace), self._open(flags.resume)
        self.session = Session(config, record)
        if listener:
            self.session.listen(listener)
        if worktree:
            self.session.notify(worktree.notice)
            for warning in worktree.warnings:
                self.session.notify(warning, "warning")
        try:
            self._adopt(record, self._choices(record.choices))
        except BaseException:
            record.close()
            raise

    def price(self, spent: UsageEntry) -> float | None:
        """Return dollars, or None if unknown. The first look-up is slow, so never do it between steps."""
        if spent.cost is not None:
            return spent.cost
        try:
            model = self.workspace.providers.resolve(spent.model)
            return cost_of_attempts(model, spent.attempts or [(spent.usage, None)])
        except ConfigError:
            return None

    async def reload(self) -> None:
        """Swap settings and extensions whole, or raise ConfigError and keep the old ones."""
        session = self.session
        async with session.working():
            try:
                workspace = Workspace(self.flags)
                workspace.secrets.carry_on_from(self.workspace.secrets)
                config, known = self._configure(workspace), extensions.failures(session.config.registry)
                for failure in extensions.failures(config.registry):
                    if failure not in known:
                        raise ConfigError(failure)
                if session.choices.model:
                    workspace.providers.resolve(session.choices.model)
            except ConfigError as error:
                raise ConfigError(f"nothing was reloaded: {error}") from None
            await session.reload(config)
            self.workspace = workspace
            if not session.choices.model:
                session.choose(replace(session.choices, model=self._choices(Choices()).model), wait=True)
            session.system_prompt()  # reports any new faults now, and not at the next message

    async def open_session(self, name: str | None) -> None:
        """Go on with a saved session, or with a new one under the same choices."""
        async with self.session.working():
            if name and self.workspace.store.find(name).stem == self.session.id:
                return
            present, record = self.session.choices, self._open(name)
            await self.session.switch(record, "resume" if name else "new")
            self._adopt(record, record.choices if record.choices.model else present)

    def _open(self, name: str | None) -> SessionWriter:
        cwd, save = self.workspace.dirs.cwd, self.flags.save
        if name:
            return SessionWriter.resume(cwd, self.workspace.store.find(name), save=save)
        return SessionWriter(cwd, self.workspace.store.here if save else None)

    def _choices(self, saved: Choices) -> Choices:
        """Take the flags, then what the session kept, then the settings."""
        flags, settings = self.flags, self.workspace.settings
        given = flags.options
        base = given if given.system_prompt or given.system_template else saved
        model, level = split_level(flags.model or saved.model or settings.model_roles.default or "")
        if not model:
            model = self._picked = self.session.suggested_model = self._pick_model()
        elif "/" not in model:
            part, model = model, with_provider(self.workspace.providers, model)
            if part not in (model, model.partition("/")[2]):
                self.session.suggested_model = model
        thinking = flags.thinking or level or saved.thinking or settings.default_thinking_level
        return Choices(
            model or None, thinking, base.system_prompt, base.system_template, given.append or saved.append
        )

    def _pick_model(self) -> str:
        """Return the suggested model of a provider that has a key, if there is one."""
        try:
            providers = self.workspace.providers
        except ConfigError:  # reported later, when a model is resolved
            return ""
        try:
            return providers.default() or ""
        except ConfigError as error:  # the saved keys cannot be read
            self.session.notify(str(error), "warning")
            return ""

    def _adopt(self, record: SessionWriter, choices: Choices) -> None:
        session = self.session
        for problem in record.problems:
            session.notify(problem, "warning", "session")
        for mode, is_on in session.modes:
            if mode.starts_on:
                session.set_mode(mode.id, True)
            elif is_on and mode.reminder:
                session.notify(mode.reminder)
        session.choose(choices, wait=True)  # last, since any write would save it too

    def _setup(self, rig: Rig) -> None:
        self._commands(self, rig)
        rig.on("session_start", self._tell_of_picked_model, writes=False)

    def _tell_of_picked_model(self, ctx: Context, event: Event) -> None:
        if self._picked and self._picked == self.session.choices.model:
            how = "--model chooses another, and `/model PROVIDER/ID --save` keeps it"
            self.session.notify(f"using {self._picked}, its provider's suggested model; {how}")
        self._picked = None

    def _configure(self, workspace: Workspace) -> RuntimeConfig:
        extensions.install_all(workspace, self._setup, self._setups)
        workspace.note_refusals()
        flags, settings = workspace.flags, workspace.settings

        @cache
        def models() -> Providers:
            for notice in workspace.providers.notices:
                self.session.context.warn_once(notice)
            return workspace.providers

        return RuntimeConfig(
            dirs=workspace.dirs,
            env=flags.env,
            read=workspace.instructions,
            models=models,
            secrets=workspace.secrets,
            trust=workspace.trusted,
            registry=workspace.registry,
            name=flags.name,
            settings=workspace.values,
            context=settings.context,
            compaction=settings.compaction,
            tools=replace(settings.tools, approval_mode=_approval_mode(workspace)),
            triggers=settings.ttsr,
            only_tools=flags.tools,
            max_steps=flags.max_steps,
            skip_broken_guards=bool(flags.features.get("skip_broken_guards")),
        )


def _approval_mode(workspace: Workspace) -> str:
    """Return the mode that the flags choose, or else the settings, or else an extension."""
    flags, setting = workspace.flags, workspace.settings.tools.approval_mode
    for flag in (flag for feature in FEATURES for flag in feature.flags):
        if flag.approval_mode and flags.features.get(flag.dest):
            return flag.approval_mode
    if flags.auto_approve:
        return "yolo"
    return workspace.registry.default_approval_mode if setting == "write" else setting
