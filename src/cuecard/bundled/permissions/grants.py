"""What skills, commands and agent types allow and deny, which holds while they are in use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from cuecard.extension.context import Context
from cuecard.extension.decisions import Blocked
from cuecard.extension.file_commands import documents_in_use
from cuecard.extension.trust import trust_request
from cuecard.instructions.documents import Document
from cuecard.instructions.sources import TrustRequest
from cuecard.workspace.rules import Origin, Rule, parse_rule


def request_for(ctx: Context, document: Document) -> TrustRequest | None:
    """Return what must be trusted before a grant holds. The user's own cuecard and omp files need nothing."""
    path = ctx.cwd / document.path
    if not document.allowed_tools or any(path.is_relative_to(folder) for folder in ctx.dirs.user_dirs):
        return None
    rules = ", ".join(document.allowed_tools)
    what = f"allows {rules} while it is in use"
    return trust_request(path, what, rules.encode(errors="replace"), user=ctx.dirs.is_users(path))


def granted_rules(ctx: Context) -> Iterator[Rule]:
    """Yield the rules of the command, the skills and the agent types that are in use."""
    for document in documents_in_use(ctx):
        if document.guard_keys:
            yield from _limits_of(document)
        request = request_for(ctx, document)
        if request and request not in ctx.trust:
            remedy = "cuecard trust --user" if ctx.dirs.is_users(ctx.cwd / document.path) else "cuecard trust"
            ctx.warn_once(
                f"{ctx.shorten(document.path)}: its allowed-tools will not apply until you run `{remedy}`"
            )
        else:
            yield from _grants_of(ctx, document)


def _grants_of(ctx: Context, document: Document) -> Iterator[Rule]:
    origin = Origin(document.path, is_users=False)
    for text in document.allowed_tools:
        text = text.replace("${CLAUDE_SKILL_DIR}", os.path.dirname(document.path))
        with suppress(ValueError):  # `cuecard check` reports it
            yield parse_rule(text.replace("${CLAUDE_PROJECT_DIR}", str(ctx.root)), "allow", origin)


def _limits_of(document: Document) -> list[Rule]:
    """List what a skill, a command or an agent type denies itself. That needs no trust."""
    from cuecard.bundled.permissions.guard_file import Entry, GuardFile
    from cuecard.bundled.permissions.translations import opencode

    origin, guards = Origin(document.path, is_users=False, yields_to_yolo=True), document.guards
    values = {
        "permissions": {"deny": list(guards.get("disallowed", ()))},
        "permission": guards.get("permission"),
    }
    file, entries = GuardFile(Path(document.path), "native", origin, values), []
    for tool, patterns in guards.get("only", {}).items():
        entries += [Entry("deny", tool), *(Entry("allow", tool, pattern) for pattern in patterns)]
    entries += (Entry("ask", tool) for tool in guards.get("unclear", ()))
    file.read_lists()
    file.restrict(chain(opencode(file), entries))
    if file.faults:
        raise Blocked(f"the limits in {document.path} cannot be read: {file.faults[0].cause}")
    return file.rules
