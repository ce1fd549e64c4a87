"""Codex: one file a directory from the repository's root down, within a shared budget of bytes."""

import os
from typing import Any

from cuecard.instructions.discover.tool_settings import texts
from cuecard.instructions.spans import Span
from cuecard.other_agents.predictions.agent import Piece, SimulatedAgent
from cuecard.other_agents.predictions.inventory import InstructionFile
from cuecard.other_agents.predictions.options import Settings, inline_settings

BUDGET = 32_768
_ORIGIN = ""  # the key under which a layer of settings holds the path of its own file
_IF_TRUSTED = "Codex: the project's .codex/config.toml applies (if you trust the project in Codex)"


class Codex(SimulatedAgent):
    title = "Codex"
    version = "0.177.3"
    reads = ("AGENTS.override.md", "AGENTS.md")

    def start(self) -> None:
        home = self.environment.user("codex")
        user, flags = self._config(home, "config.toml"), self._overrides()
        markers = Settings([user, *flags]).texts("project_root_markers", default=[".git"])
        walk = self.environment.walk(self.environment.nearest(*markers) or self.environment.cwd)
        project = [self._config(directory, ".codex/config.toml") for directory in walk]
        settings = Settings([user, *project, *flags])
        if any(key.startswith(("project_doc", "model_instr", "developer_")) for c in project for key in c):
            self.doubts.append(_IF_TRUSTED)
        self.not_modelled("the setting profile", settings.get("profile") or self.args.has("-p"))

        for named in settings.texts("model_instructions_file"):
            self.sent += self.whole(named, "named by model_instructions_file", "system", bom=True)
        for text in settings.texts("developer_instructions"):
            origin = next(c for c in reversed(settings) if "developer_instructions" in c).get(_ORIGIN)
            span = Span(text, "append", origin)
            self.sent.append(Piece(origin or "", "append", (span,), "sets developer_instructions"))

        # Unlike a project's, an empty global override hides nothing.
        override, plain = (self.find(home, name) for name in self.reads)
        if (pieces := self.whole(override, "the global file", bom=True)) and override and plain:
            self.hide(plain, override)
        self.sent += pieces or self.whole(plain, "the global file", bom=True)

        names = dict.fromkeys([*self.reads, *settings.texts("project_doc_fallback_filenames")])
        budget = settings.get("project_doc_max_bytes")
        if not isinstance(budget, int | None):
            self.doubts.append("Codex: project_doc_max_bytes is not a whole number; predicting without it")
        found = [path for directory in walk if (path := self.first(directory, names))]
        self._spend(found, max(budget, 0) if isinstance(budget, int) else BUDGET)

    def remedy_for(self, file: InstructionFile) -> str:
        if "/" in file.name or self.find(file.directory, "AGENTS.md"):
            return super().remedy_for(file)
        return f'add project_doc_fallback_filenames = ["{file.name}"] to .codex/config.toml'

    def _spend(self, paths: list[str], budget: int) -> None:
        pieces = [p for path in paths for p in self.whole(path, "between the root and here", bom=True)]
        excess = sum(len(self.disk.data(piece.path)) for piece in pieces) - budget
        shown = " or ".join(map(self.show, paths))
        remedy = f"take {excess:,} bytes out of {shown}, or raise project_doc_max_bytes in .codex/config.toml"
        left = budget
        for piece in pieces:
            data = self.disk.data(piece.path)
            if len(data) > left:
                effect = f"only its first {left:,} of {len(data):,} bytes fit" if left else "none of it fits"
                reason = f"{effect} in the {budget:,} that Codex allows the project's files together"
                piece = self.cut(piece, data[:left].decode(errors="replace"), reason, remedy)
            left = max(left - len(data), 0)
            if piece.spans:
                self.sent.append(piece)

    def _config(self, directory: str | None, name: str) -> dict[str, Any]:
        if not (path := self.find(directory, name)):
            return {}
        return self._anchored(self.settings(directory, name), os.path.dirname(path)) | {_ORIGIN: path}

    def _overrides(self) -> list[dict[str, Any]]:
        layers = []
        for pair in self.args.values("-c", "--config"):
            key, _, value = pair.partition("=")
            layers.append(inline_settings(pair, ".toml") or {key.strip(): value})  # what is not TOML is text
        return [self._anchored(layer, self.environment.cwd) for layer in layers]

    def _anchored(self, layer: dict[str, Any], base: str) -> dict[str, Any]:
        """Return the layer, with its one path made absolute."""
        key = "model_instructions_file"
        paths = texts(layer.get(key))
        return layer | {key: self.environment.absolute(paths[0], base)} if paths else layer
