"""A tool, and how one is made from a function."""

import inspect
import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.extension.context import Context
from cuecard.extension.decisions import SubCall
from cuecard.extension.events import Kind
from cuecard.extension.results import FileChange, Output, ToolError
from cuecard.models.requests import ToolSpec
from cuecard.workspace.effects import Access

Arguments = dict[str, Any]


class Owner(Struct, frozen=True):
    """The extension that registered something."""

    name: str
    path: str | None = None  # its file, for tracing
    bundled: bool = False


CUECARD = Owner("cuecard", bundled=True)


class LineLabels(Struct, frozen=True):
    """How a tool labels the lines that it quotes from a file, so that the edit tool can refer to them."""

    separator: str = "\t"  # between a line's number and its text
    separator_name: str = "a tab"  # for the tool's description
    heading: Callable[[Context, str, str], str] | None = None  # the line above a file, from its name and text


class Tool(Struct, frozen=True):
    """All that the pipeline and the hosts know about a tool."""

    spec: ToolSpec
    run: Callable[[Context, Arguments], Awaitable[Output]]
    access: Access = "write"
    check: Callable[[Arguments], Arguments] = dict  # raises ToolError, or gives the arguments tidied
    # The files that a call names. Declaring them brings the approvals for paths.
    paths: Callable[[Context, Arguments], Sequence[Path | str]] | None = None
    preview: Callable[[Context, Arguments], FileChange | None] | None = None  # runs in a thread
    kind: Kind = "other"
    title: Callable[[Arguments], str] | None = None  # what a call is about; its arguments are unchecked
    concurrent: bool = False  # calls next to each other in a reply run side by side
    # A message from the user skips a call that has not begun, even if it only reads, as for a long wait.
    gives_way: bool = False
    # The shell command that a call runs. For a tool named `bash`, it is the argument `command` by default.
    command: Callable[[Arguments], str | None] | None = None
    aliases: tuple[str, ...] = ()  # an MCP tool's names in rules and hooks, less `mcp__`; Claude Code's first
    # It does what the bundled tool of its name does, so features may extend it or stand in for it. A
    # standard tool starts its command by `ctx.run(origin="model")`, which is how the sandbox confines it.
    standard: bool = False
    # Such a call is neither held nor tracked. By default its command decides, or else `access`.
    read_only: Callable[[Context, Arguments], bool] | None = None
    # The plain calls that guards and hooks see in place of this one, or None to see the call itself.
    parts: Callable[[Context, Arguments], Sequence[SubCall] | None] | None = None
    reports_changes: bool = False  # in `Output.changes`, so the project need not be compared
    max_chars: int | None = None  # a lower limit on its results than `ctx.result_limit`
    is_offered: Callable[[Context], bool] | None = None  # at each step; by default, always
    pinned: bool = False  # offered whatever `--tools` says, as an RPC client's own tools are
    with_labels: Callable[[LineLabels], "Tool"] | None = None  # makes this tool again, with other labels
    owner: Owner = CUECARD  # set by `rig.tool`

    @property
    def is_edit(self) -> bool:
        """Whether `Edit` rules govern it."""
        return self.kind == "edit" and self.access == "write"

    @property
    def is_confinable(self) -> bool:
        """Whether it runs commands, and in a way that the sandbox can confine."""
        return self.standard and (self.command is not None or self.spec.name == "bash")

    def command_in(self, arguments: Arguments) -> str | None:
        """Return the shell command of a call. To replace `bash` must not be a way round the rules."""
        if self.command:
            return self.command(arguments)
        given = arguments.get("command") if self.spec.name == "bash" else None
        if isinstance(given, list):
            return shlex.join(map(str, given))
        return None if given is None else str(given)


def tool_from(function: Callable[..., Any], *, schema: dict[str, Any] | None = None, **traits: Any) -> Tool:
    """Make a tool from a function's name, docstring and annotations. A parameter `ctx` gets the context."""
    parameters = dict(inspect.signature(function).parameters)
    wants_context = parameters.pop("ctx", None) is not None
    # Only the parameters' annotations are evaluated: the others may name what only a type checker imports.
    written = {
        name: each.annotation for name, each in parameters.items() if each.annotation is not each.empty
    }
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    types = get_type_hints(SimpleNamespace(__annotations__=written), namespace, include_extras=True)
    fields = [_field(parameter, types.get(parameter.name, Any)) for parameter in parameters.values()]
    shape = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    optional = {name for name, parameter in parameters.items() if parameter.default is not parameter.empty}

    def convert(arguments: Arguments) -> Arguments:
        # Models often write null for an argument that they mean to leave out.
        given = {
            name: value for name, value in arguments.items() if value is not None or name not in optional
        }
        try:
            converted = msgspec.convert(given, shape, strict=False, dec_hook=_path_from)
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments: {error}. The parameters are: {', '.join(parameters)}.") from None
        return {name: getattr(converted, name) for name in given}

    async def run(ctx: Context, arguments: Arguments) -> Output:
        arguments = {name: _located(ctx, value) for name, value in arguments.items()}
        bound = partial(function, **({"ctx": ctx} if wants_context else {}), **arguments)
        return _output(await (bound() if inspect.iscoroutinefunction(function) else run_in_thread(bound)))

    spec = ToolSpec(function.__name__, inspect.getdoc(function) or "", schema or _schema(shape))
    return Tool(spec, run, check=convert, **traits)


def with_flag(tool: Tool, name: str, sentence: str) -> Tool:
    """Give a tool one more boolean parameter, described by `sentence`. The tool's own `run` never sees it."""

    def check(arguments: Arguments) -> Arguments:
        try:
            is_set = msgspec.convert(arguments.get(name) or False, bool, strict=False)
        except msgspec.ValidationError:
            raise ToolError(f"Bad arguments: `{name}` must be true or false.") from None
        return tool.check(without(arguments)) | ({name: True} if is_set else {})

    def without(arguments: Arguments) -> Arguments:
        return {key: value for key, value in arguments.items() if key != name}

    schema = tool.spec.parameters
    schema = schema | {"properties": schema.get("properties", {}) | {name: {"type": "boolean"}}}
    spec = ToolSpec(tool.spec.name, f"{tool.spec.description} {sentence}", schema)
    return replace(tool, spec=spec, check=check, run=lambda ctx, arguments: tool.run(ctx, without(arguments)))


def _field(parameter: inspect.Parameter, kind: Any) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"a tool's parameters must have plain names, unlike {parameter}")
    if parameter.default is parameter.empty:
        return parameter.name, kind
    return parameter.name, kind, parameter.default


def _path_from(kind: type, value: object) -> PurePath:
    """Teach msgspec the one type that it lacks and that tools often take."""
    if not issubclass(kind, PurePath):
        raise NotImplementedError
    return kind(msgspec.convert(value, str))


def _located(ctx: Context, value: Any) -> Any:
    """Resolve a `Path` as the guards do, since an embedder's working directory need not be the process's."""
    if isinstance(value, list):
        return [_located(ctx, item) for item in value]
    return ctx.path(str(value)) if isinstance(value, Path) else value


def _path_schema(kind: type) -> dict[str, Any]:
    if not issubclass(kind, PurePath):
        raise TypeError(f"a tool cannot take a parameter of type {kind.__name__}, which JSON does not have")
    return {"type": "string"}


def _schema(shape: type) -> dict[str, Any]:
    """Build the JSON schema, as short as it can be, since it goes into every request."""
    definitions = msgspec.json.schema(shape, schema_hook=_path_schema)["$defs"]
    own = definitions.pop("Arguments")
    for value in own["properties"].values():
        if not value.get("default"):
            value.pop("default", None)
        choices = [choice for choice in value.get("anyOf", ()) if choice != {"type": "null"}]
        if len(choices) == 1:
            del value["anyOf"]
            value.update(choices[0])
    schema = {"type": "object", "properties": own["properties"], "required": own["required"]}
    return schema | {"$defs": definitions} if definitions else schema


def _output(result: object) -> Output:
    if isinstance(result, Output):
        return result
    if result is None or isinstance(result, str):
        return Output.of(result or "Done.")
    return Output.of(msgspec.json.encode(result, enc_hook=str).decode())
