import datetime

import pytest

from cuecard.base.paths import locate
from cuecard.inspection.survey import survey
from cuecard.instructions.catalog import Instructions
from cuecard.instructions.commands import expand
from cuecard.instructions.options import Options
from cuecard.instructions.render import Facts, render
from cuecard.instructions.spans import joined
from cuecard.other_agents.predictions import read_by_others

FACTS = Facts(date=datetime.date(2030, 1, 2), model="acme/m", tools=(("read", "Reads."), ("bash", "Runs.")))


class Loaded:
    """One start of cuecard in the sandbox: its instructions, its prompt, and every status."""

    def __init__(self, box, cwd=".", *, boundary="repo", env=(), profile=None, sections=(), **options):
        self.box = box
        box.path(cwd).mkdir(parents=True, exist_ok=True)
        home = options.pop("home", box.home)
        self.place = locate(box.path(cwd), home, box.env | dict(env), boundary=boundary, profile=profile)
        self.instructions = Instructions(self.place, Options(**options))
        self.prompt = render(
            self.instructions,
            FACTS,
            dict(sections),
            survey(self.instructions, read_by_others(self.instructions.dirs, box.env)),
        )
        self.text = self.prompt.text
        self.base = self.prompt.blocks[0].text
        self.notices = [notice for source in self.prompt.sources for notice in source.notices]

    def source(self, name):
        (source,) = (s for s in self.prompt.sources if s.path == str(self.box.path(name)))
        return source

    def skipped(self, name):
        """The reason of a file that must have been skipped."""
        source = self.source(name)
        assert source.status == "skipped", source
        return source.reason

    def order(self, *markers):
        """Those of the markers that the prompt holds, in its order. None may be there twice."""
        assert all(self.text.count(marker) <= 1 for marker in markers), self.text
        return sorted((marker for marker in markers if marker in self.text), key=self.text.index)

    def expand(self, name, args=""):
        """The message that `/name args` sends, before any inline command has run."""
        expansion = expand(self.instructions.command(name), args, self.place, lambda path: None, "SESSION")
        self.notices += expansion.notices
        return joined(expansion.spans)

    def arriving(self, *names):
        documents = self.instructions.governing([self.box.path(name) for name in names]).documents
        return [joined(document.spans).strip() for document in documents]


@pytest.fixture
def start(box):
    return lambda *args, **options: Loaded(box, *args, **options)
