"""A directory's settings and trust, read once, and the instructions that follow from them."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from cuecard.base.data_files import merged
from cuecard.base.errors import ConfigError
from cuecard.base.files import inside
from cuecard.base.paths import locate
from cuecard.base.redaction import to_hide
from cuecard.extension.registry import Registry
from cuecard.extension.run_info import RunInfo
from cuecard.extension.trust import TrustStore
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.discover.plugins import claude_plugins
from cuecard.instructions.discover.tool_settings import value_at
from cuecard.instructions.sources import NEEDS_TRUST
from cuecard.loader.flags import Flags
from cuecard.loader.settings import combine, flag_layers, project_layers, user_layers, validated_setting
from cuecard.models.providers.registry import Providers
from cuecard.sessions.entries import Choices
from cuecard.sessions.store import Store
from cuecard.workspace.agent_settings import Packages, find_guard_files
from cuecard.workspace.secrets import Secrets


class Workspace:
    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self.dirs = locate(flags.cwd, flags.home, flags.env, profile=flags.profile)
        if flags.profile not in (None, "default") and self.dirs.home and not self.dirs.user_dirs[-1].is_dir():
            raise ConfigError(f"--profile: {self.dirs.user_dirs[-1]} does not exist")
        self.trusted = TrustStore(self.dirs)
        user, given = user_layers(self.dirs), flag_layers(self.dirs, flags.configs)
        project = project_layers(self.dirs, self.trusted)
        # The settings along the walk can widen the walk, which may bring in more of them.
        if (wanted := combine([*user, *project, *given])[1].discovery.boundary) != "repo":
            self.dirs = locate(flags.cwd, flags.home, flags.env, boundary=wanted, profile=flags.profile)
            project = project_layers(self.dirs, self.trusted, project)
        self.dirs = self.dirs.adding(flags.added_dirs)
        self._keys_in_env = frozenset(v.strip() for name, v in flags.env.items() if name.endswith("_API_KEY"))
        self._to_hide = cache(to_hide)  # it is asked at every redaction, and the keys seldom change
        self.secrets = Secrets(self.dirs, flags.env, self._keys)
        self._plugins = cache(partial(claude_plugins, self.dirs))
        self.layers = [*user, *project, *given]
        self.values, self.settings = combine(self.layers)
        self.options = replace(
            flags.options,
            personality=self.settings.personality,
            switches=tuple(switch for layer in self.layers for switch in layer.switches),
            skill_settings=self.settings.skills,
            ttsr=self.settings.ttsr,
            trusted=self.trusted,
            withheld=lambda path: self.registry.withheld(path, "import"),
            withheld_by_user=lambda path: self.registry.withheld(path, "user-import"),
        )
        self.registry: Registry = Registry(sources={layer.source.path: layer.source for layer in self.layers})
        self.registry.trust_requests += [layer.trust_request for layer in self.layers if layer.trust_request]

    @cached_property
    def run_info(self) -> RunInfo:
        flags = self.flags
        return RunInfo(
            dirs=self.dirs,
            env=flags.env,
            host=flags.host,
            flags=flags.features,
            only_tools=flags.tools,
            options=self.options,
            settings_files=tuple(layer.file for layer in self.layers),
            trusted=self.trusted,
            plugins=self._plugins,
            guard_files=cache(partial(find_guard_files, self.dirs, flags.env)),
            packages=Packages(self.dirs),
            read_setting=self._read_setting,
        )

    def _read_setting(self, key: str, shape: type[Any]) -> Any:
        values: dict[str, Any] = {}
        for layer in self.layers:
            if (value := value_at(layer.values, *key.split("."))) is None:
                continue
            field = msgspec.field(default_factory=shape, name=key)
            holder = msgspec.defstruct("Holder", [("value", shape, field)])
            source, notices = self.registry.sources[layer.source.path], list[str]()
            values = merged(values, validated_setting(key, value, holder, layer.file, notices))
            self.registry.sources[source.path] = replace(source, notices=(*source.notices, *notices))
        return msgspec.convert(values[key], shape, strict=False) if values else shape()

    def note_refusals(self) -> None:
        """Stop asking for trust in each file of which the user has refused all that is not granted."""
        requests = [request for request in self.registry.trust_requests if request not in self.trusted]
        refused = {each.path for each in requests} - {
            r.path for r in requests if not self.trusted.is_refused(r)
        }
        for key, source in self.registry.sources.items():
            if source.code == NEEDS_TRUST and source.path in refused:
                notices = tuple(notice for notice in source.notices if "`cuecard trust" not in notice)
                remedy = "you refused it; `cuecard trust ITEM` grants it"
                self.registry.sources[key] = replace(source, notices=notices, remedy=remedy)

    def instructions(self, agent: str = "main", choices: Choices | None = None) -> Instructions:
        """Read the files afresh. A session's `choices` stand in for the prompt flags."""
        if not self.dirs.cwd.is_dir():  # or its instructions would seem to have been deleted
            raise ConfigError(f"the working directory {self.dirs.cwd} no longer exists")
        options = replace(self.options, agent=agent, hide_secrets=self.secrets.hide)
        if choices:
            base = {"system_prompt": choices.system_prompt, "system_template": choices.system_template}
            options = replace(options, append=choices.append, **base)
        return Instructions(self.dirs, options)

    def switched_off(self, key: str) -> Collection[str]:
        """List what is off among things that are not a project's files, such as features and models."""
        return {
            switch.value
            for switch in self.options.switches
            if switch.key == key and not switch.project_only and inside(self.dirs.cwd, switch.under or "/")
        }

    def _keys(self) -> list[str]:
        """List the keys that must never be shown, sent or stored, longest first."""
        keys = self._keys_in_env | self.registry.secrets
        with suppress(ConfigError):  # reported later, when a model is resolved
            keys |= self.providers.secrets()
        return self._to_hide(keys)

    @cached_property
    def providers(self) -> Providers:
        """Endpoints and keys come only from the user's files and the environment."""
        folders = reversed(self.dirs.user_dirs)
        files = [
            (f / name, f == self.dirs.own_dir) for f in folders for name in ("models.yaml", "models.yml")
        ]
        return Providers(files, self.flags.env, self.switched_off("disabledProviders"), self.dirs.own_dir)

    @property
    def store(self) -> Store:
        return Store.at(self.dirs, self.flags.session_dir)
