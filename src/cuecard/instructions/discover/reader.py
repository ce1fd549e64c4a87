"""Read candidates and what they import, within the switches, the limits and the user's trust."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cuecard.base import files
from cuecard.base.files import DecodedText, Unreadable, inside, printable
from cuecard.base.paths import ProjectPaths
from cuecard.base.redaction import HIDDEN_KEY
from cuecard.base.secret_files import is_secret_file
from cuecard.instructions import front_matter
from cuecard.instructions.candidate import Candidate, Import
from cuecard.instructions.formats import Format, is_rule_path
from cuecard.instructions.front_matter import FrontMatter
from cuecard.instructions.options import Options, switched_off
from cuecard.instructions.sources import FAILED, NEEDS_TRUST, SWITCHED_OFF, WITHHELD, TrustRequest

IMPORT_DEPTH = 5
REPEAT_LIMIT = 4 * files.TOTAL_LIMIT  # characters gone over again, for files that many others reach

_WITH_FRONT_MATTER = ("sticky", "rule", "skill", "command", "agent")
_WITH_IMPORTS = ("sticky", "context", "rule")
# What git leaves for a link where links are off: a file that holds only the target's path.
_FLATTENED_LINK = r"(?:[\w. /-]*\.(?:md|mdc)|[./]*\.\w+rules)\n?"
_NOT_IMPLICIT = r"(?im)^[^#\n]{0,200}\ballow_implicit_invocation[\"']?\s*:\s*[\"']?(?:false|no|off)\b"
_DATA_FILES = (".toml", ".json", ".yml", ".yaml", ".roomodes")


class Reader:
    def __init__(self, dirs: ProjectPaths, options: Options, spent: int = 0) -> None:
        self.dirs = dirs
        self.options = options
        self.spent = spent  # bytes, towards the limit on all files
        self.trust_requests: dict[TrustRequest, None] = {}
        self.imported: dict[tuple[Path, bool], Candidate] = {}
        self._texts: dict[str, DecodedText] = {}
        self._repeated = 0

    def read_all(self, candidates: Iterable[Candidate]) -> None:
        # Read the most important files first, in case the limit on all files is reached.
        ordered = sorted(candidates, key=lambda c: (not c.is_user_owned, bool(c.format.suffixes), -c.rank))
        for candidate in ordered:
            apply_switches(candidate, self.dirs, self.options)
            if candidate.status is None:
                self._read(candidate, has_front_matter=candidate.kind in _WITH_FRONT_MATTER)
            if candidate.status is None and candidate.kind == "skill":
                _read_codex_policy(candidate)
        rules = {candidate.real for candidate in ordered if candidate.kind in ("rule", "sticky")}
        # A withheld file's imports are followed too, so that one `cuecard trust` covers them all.
        queue = deque((candidate, 0) for candidate in ordered if candidate.kind in _WITH_IMPORTS)
        while queue:
            importer, depth = queue.popleft()
            for target in self._find_imports(importer):
                apply_switches(target, self.dirs, self.options)
                if depth == IMPORT_DEPTH:
                    target.refuse(f"is imported more than {IMPORT_DEPTH} deep", "import it from higher up")
                elif target.status is None:
                    self._read(target, has_front_matter=os.path.realpath(target.path) in rules)
                    queue.append((target, depth + 1))

    def _read(self, candidate: Candidate, *, has_front_matter: bool) -> None:
        try:
            text = self._open(candidate, candidate.path)
            if not candidate.status and (target := _link_target(candidate.real, text.text)):
                text = self._open(candidate, target)
            if candidate.kind in ("command", "agent") and candidate.path.name.endswith(_DATA_FILES):
                front = self._data_prompt(candidate, text)
            elif has_front_matter or (
                candidate.kind in ("context", "import") and is_rule_path(candidate.real)
            ):
                front = _without_leading_blank_lines(front_matter.parse(text.text))
            else:
                front = FrontMatter({}, text.text)
        except Unreadable as error:
            if not candidate.status:
                candidate.refuse(str(error), code=FAILED)
            return
        candidate.front = front
        if candidate.status:
            return
        for problem in filter(None, (text.problem, *front.problems, front.lost_words)):
            candidate.warn(str(problem))
        if not front.body.strip() and not front.fields:
            candidate.skip("is empty")
        elif not front.body.strip() and candidate.kind != "skill":
            candidate.refuse("is empty but for its front matter")

    def _open(self, candidate: Candidate, path: Path) -> DecodedText:
        """Read the file that holds a candidate's text. One that a guard denies is not opened."""
        candidate.real, candidate.origin = os.path.realpath(path), printable(path)
        is_users = candidate.is_user_owned
        if _is_indirect(candidate) and (reason := self.options.why_withheld(path, is_user_owned=is_users)):
            is_link = candidate.real != str(candidate.path)
            link = f"links to {printable(candidate.real)}, which " if is_link else ""
            candidate.refuse(f"{link}is withheld ({reason})", code=WITHHELD)
            return DecodedText("")
        text = self._text(path, candidate.real)
        if _is_indirect(candidate) and not is_users:
            self._require_trust(candidate, text)
        return text

    def _data_prompt(self, candidate: Candidate, text: DecodedText) -> FrontMatter:
        front = front_matter.parse_data_file(text.text, candidate.path)
        if candidate.status or not (link := re.fullmatch(r"file://([^\0\n]+)", front.body.strip())):
            return front
        target = Path(files.absolute(link[1], candidate.path.parent, self.dirs.home))
        if not os.path.isfile(target):
            raise Unreadable(f"takes its prompt from {target}, which does not exist")
        return FrontMatter(front.fields, self._open(candidate, target).text)

    def _text(self, path: Path, real: str) -> DecodedText:
        if real in self._texts:
            self._repeated += len(self._texts[real].text)
            if self._repeated > REPEAT_LIMIT:
                raise Unreadable("is reached by so many links that they pass the limit of 64 MiB")
        else:
            size = files.size_of(real)
            if size <= files.FILE_LIMIT and self.spent + size > files.TOTAL_LIMIT:
                raise Unreadable(f"is {size:,} bytes, which would pass the limit of 16 MiB on all files")
            data = files.read_bytes(path)
            self.spent += len(data)
            text = files.decode(data)
            if (safe := self.options.hide_secrets(text.text, [real])) != text.text:
                text = DecodedText(safe, f"holds an API key or another secret, which is sent as {HIDDEN_KEY}")
            self._texts[real] = text
        return self._texts[real]

    def _require_trust(self, candidate: Candidate, text: DecodedText) -> None:
        """Skip a project's untrusted import or link that leaves the project or reaches a likely secret."""
        how = f"is named by {candidate.named_by}" if candidate.named_by else "is imported"
        link = f"links to {printable(candidate.real)}"
        if not self._stays_inside(candidate):
            what = f"{how} from outside the project" if candidate.is_named else f"{link}, outside the project"
        elif any(map(is_secret_file, (str(candidate.path), candidate.real))):
            what = f"{how}, but may hold secrets" if candidate.is_named else f"{link}, which may hold secrets"
        else:
            return
        digest = hashlib.sha256(os.fsencode(candidate.real) + b"\0" + text.text.encode()).hexdigest()
        request = TrustRequest(candidate.shown, what, digest)
        self.trust_requests[request] = None
        if request not in self.options.trusted:
            candidate.refuse(f"{what} and is not trusted", "run `cuecard trust` to allow it", NEEDS_TRUST)

    def _stays_inside(self, candidate: Candidate) -> bool:
        if self.dirs.project and inside(candidate.real, self.dirs.project):
            return True
        # A file above the project may use what lies below it, unless that would take in the whole home.
        return inside(candidate.real, candidate.base) and not inside(self.dirs.home or "/", candidate.base)

    def _find_imports(self, importer: Candidate) -> Iterator[Candidate]:
        """Record the importer's imports, and yield the files that are new."""
        if "@" not in importer.front.body and "#[[" not in importer.front.body:
            return
        from cuecard.instructions.discover.imports import imports_of

        row, is_users = Format("", importer.format.provider, "import"), importer.is_user_owned
        for start, end, path in imports_of(importer, self.dirs):
            new = Candidate(path, row, importer.base, is_users, importer.rank, path.name)
            target = self.imported.setdefault((path, is_users), new)
            importer.imports.append(Import(start, end, target))
            if target is new:
                yield target


def _without_leading_blank_lines(front: FrontMatter) -> FrontMatter:
    """The blank lines after front matter are dropped along with it."""
    body = front.body.lstrip("\n") if front.line > 1 else front.body
    return replace(front, body=body, line=front.line + len(front.body) - len(body))


def _read_codex_policy(skill: Candidate) -> None:
    """Read the file beside a skill with which Codex keeps it from the model."""
    path = f"{os.path.dirname(skill.path)}/agents/openai.yaml"
    with suppress(Unreadable):
        if os.path.isfile(path) and re.search(_NOT_IMPLICIT, files.read_text(path).text):
            skill.unlisted_by = "agents/openai.yaml"


def _is_indirect(candidate: Candidate) -> bool:
    return candidate.is_named or candidate.real != str(candidate.path)


def _link_target(real: str, text: str) -> Path | None:
    if len(text) > 1024 or not re.fullmatch(_FLATTENED_LINK, text):
        return None
    target = os.path.normpath(os.path.join(os.path.dirname(real), text.strip()))
    return Path(target) if target != real and os.path.isfile(target) else None


def apply_switches(candidate: Candidate, dirs: ProjectPaths, options: Options) -> None:
    if candidate.status:
        return
    provider = "" if candidate.kind == "import" else candidate.format.provider
    if flag := _flag(candidate.kind, options):
        candidate.skip(f"switched off by {flag}", f"run without {flag}")
    elif switch := switched_off(options, dirs, candidate.path, provider, _ids(candidate)):
        candidate.skip(switch.reason, switch.remedy, SWITCHED_OFF)


def _flag(kind: str, options: Options) -> str:
    if kind in ("rule", "sticky") and not options.rules:
        return "--no-rules"
    if kind == "context" and not options.context_files:
        return "--no-agents-md"
    if kind == "skill" and not options.skills:
        return "--no-skills"
    if kind == "skill" and not options.skill_settings.enabled:
        return "`skills.enabled: false`"
    if kind == "personality" and options.personality == "none":
        return "`personality: none`"
    return ""


def _ids(candidate: Candidate) -> tuple[str, ...]:
    """Return what `disabledExtensions` may call it: omp's ids, and the section that would hold it."""
    name, level = candidate.name, "user" if candidate.is_user_owned else "project"
    return {
        "context": (f"context-file:{level}:{candidate.path.name}", "agents_md"),
        "sticky": ("rule:RULES" if candidate.is_user_owned else "rule:RULES@project", "rules"),
        "rule": (f"rule:{name}", "rules"),
        "skill": (f"skill:{name}", "skills"),
        "command": (f"slash-command:{name}", f"prompt:{name}"),
        "append": ("append",),
    }.get(candidate.kind, ())
