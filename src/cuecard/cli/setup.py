"""The subcommands that set cuecard up: `models`, `login`, `doctor` and `trust`."""

import platform
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from cuecard.base.callbacks import run_in_thread
from cuecard.base.errors import ConfigError
from cuecard.base.paths import locate
from cuecard.base.style import count, one_line, short, style_for, table
from cuecard.base.version import VERSION
from cuecard.cli.flags import add_settings_flags, base_flags
from cuecard.extension.inspection import Diagnosis
from cuecard.extension.run_info import Host
from cuecard.extension.trust import TrustStore, UserTrustRequest
from cuecard.hosts.commands import NO_KEYS, load
from cuecard.hosts.output import tell, write_json
from cuecard.hosts.process import run_host
from cuecard.hosts.terminal.first_run import ModelSetup
from cuecard.inspection.trial import Trial
from cuecard.instructions.sources import NEEDS_TRUST, TrustRequest, condensed
from cuecard.loader import extensions
from cuecard.loader.loader import split_level
from cuecard.loader.workspace import Workspace
from cuecard.models.client import Client
from cuecard.models.errors import ModelError
from cuecard.models.messages import Usage
from cuecard.models.model import Model, cost
from cuecard.models.providers.keys import SIGN_IN
from cuecard.models.providers.registry import Providers, with_provider


def configure_models(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser.add_argument)


def run_models(args: Namespace) -> int:
    providers = Workspace(base_flags(args)).providers
    models = [_describe(model) for model in providers.usable()]
    for notice in providers.notices:
        tell(notice)
    if args.json:
        write_json(sys.stdout.buffer, {"models": models})
        return 0
    rows = [[style_for(sys.stdout).bold(title) for title in ("MODEL", "API", "WINDOW", "$/M IN", "$/M OUT")]]
    for model in models:
        window = f"{model['contextWindow']:,}" if model["contextWindow"] else "unknown"
        prices = ("unknown" if price is None else f"{price:.2f}" for price in model["cost"].values())
        rows.append([one_line(model["model"]), model["api"], window, *prices])
    print(table(rows, "<<>>>") if models else NO_KEYS)
    return 0


def _describe(model: Model) -> dict[str, Any]:
    # Priced on a small request, since some models cost more past a certain length.
    prices = {"input": cost(model, Usage(input=1000)), "output": cost(model, Usage(output=1000))}
    per_million = {name: None if price is None else round(price * 1000, 6) for name, price in prices.items()}
    return {"model": model.ref, "api": model.api, "contextWindow": model.context_window, "cost": per_million}


def configure_login(parser: ArgumentParser) -> None:
    what = f"whose key to read, from the keyboard or a pipe; `{SIGN_IN}` signs in. Without it, you are asked"
    parser.add_argument("provider", nargs="?", metavar="PROVIDER", help=what)
    add_settings_flags(parser.add_argument)


def set_up(args: Namespace) -> int:
    return 0 if ModelSetup(Workspace(base_flags(args))).run("How will you reach a model?") else 1


def run_login(args: Namespace) -> int:
    if not args.provider:
        if not sys.stdin.isatty():
            args.usage_error("name the PROVIDER whose key is piped in")
        return set_up(args)
    workspace = Workspace(base_flags(args))
    setup, providers = ModelSetup(workspace), workspace.providers
    if args.provider not in providers.names:  # it is not quoted, since it may be the key itself
        raise ConfigError(f"PROVIDER must be one of {', '.join(providers.names)}. The key is asked for.")
    if args.provider == SIGN_IN and SIGN_IN in providers.built_in:
        setup.sign_in()
    elif not setup.save_key(args.provider):
        raise ConfigError("no key was given, so nothing was saved")
    return 0


def configure_doctor(parser: ArgumentParser) -> None:
    what = "also send this model, or your own, a few small requests, which the provider charges for"
    parser.add_argument("--model", nargs="?", const="", metavar="PROVIDER/ID", help=what)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser.add_argument)


def run_doctor(args: Namespace) -> int:
    async def main() -> int:
        found = []
        async for diagnosis in _diagnoses(args):
            found.append(diagnosis)
            if not args.json:
                print(_lines(diagnosis), flush=True)
        if args.json:
            write_json(sys.stdout.buffer, {"checks": to_builtins(found)})
        return int(any(each.status == "error" for each in found))

    return run_host(main)


async def _diagnoses(args: Namespace) -> AsyncIterator[Diagnosis]:
    yield Diagnosis("cuecard", "ok", f"{VERSION}, on Python {platform.python_version()} ({sys.platform})")
    try:
        loader = load(base_flags(args))
        providers = loader.workspace.providers
    except ConfigError as error:
        yield Diagnosis("settings", "error", str(error))
        return
    async with aclosing(loader.session):
        for each in (*_settings(loader.workspace), *await loader.session.diagnoses()):
            yield each
        if args.model == "":
            with suppress(ConfigError):  # a missing key is reported below
                await loader.session.check_suggested_model()
        name = split_level(args.model)[0] if args.model else loader.session.choices.model
        client = None if args.model is None else Client(loader.flags.env)
        async for each in _model(providers, name, client):
            yield replace(each, detail=loader.workspace.secrets.hide(each.detail))


def _settings(workspace: Workspace) -> list[Diagnosis]:
    faults = [Diagnosis("extensions", "error", reason) for reason in extensions.failures(workspace.registry)]
    try:
        workspace.providers.usable()
    except ConfigError as error:
        faults.append(Diagnosis("settings", "error", str(error)))
    notices = [notice for source in workspace.registry.sources.values() for notice in source.notices]
    for notice in dict.fromkeys([*notices, *workspace.providers.notices]):
        if not any(fault.detail in notice for fault in faults):
            faults.append(Diagnosis("settings", "warning", notice))
    read = count(len(workspace.layers), "file")
    return faults or [Diagnosis("settings", "ok", f"{read} read, with no fault")]


async def _model(providers: Providers, name: str | None, client: Client | None) -> AsyncIterator[Diagnosis]:
    """Check a model's set-up and, given a client, try it."""
    if not name:
        yield _no_model(providers, is_needed=client is not None)
        return

    def corrected(refused: Model, error: ModelError) -> Model | None:
        return (
            providers.with_key(providers.resolve(refused.ref)) if providers.correct(refused, error) else None
        )

    try:
        ref = with_provider(providers, name)
        model = await run_in_thread(lambda: providers.with_key(providers.resolve(ref)))
    except ConfigError as error:
        yield Diagnosis("model", "error", str(error))
        return
    if not client:
        yield Diagnosis("model", "ok", _described(model), "`cuecard doctor --model` tries it.")
        return
    async with aclosing(client):
        await providers.look_up(model, client, again=True)
        model = providers.with_key(providers.resolve(ref))
        yield Diagnosis("model", "ok", _described(model))
        yield _window(model)
        async for diagnosis in Trial(client, model, corrected).run():
            yield diagnosis


def _no_model(providers: Providers, *, is_needed: bool) -> Diagnosis:
    refs = []
    with suppress(ConfigError):  # reported with the settings
        refs = [model.ref for model in providers.usable()]
    if not refs:
        detail = "none is chosen, and no provider has a key"
        return Diagnosis("model", "error", detail, "Run `cuecard login`.")
    detail = f"none is chosen; `cuecard models` lists {count(len(refs), 'model')} that can be used"
    fix = f"Pass `--model {refs[0]}`, or keep one with `/model {refs[0]} --save`."
    return Diagnosis("model", "error" if is_needed else "warning", detail, fix)


def _described(model: Model) -> str:
    return f"{model.ref}, over {model.api} at {model.base_url.partition('?')[0]}"


def _window(model: Model) -> Diagnosis:
    if not (window := model.context_window):
        detail = "unknown, so nothing is compacted until the server refuses"
        return Diagnosis("window", "warning", detail, "Set `contextWindow` for it in models.yml.")
    if window < 16_000:
        detail = f"{window:,} tokens, which one file can fill"
        return Diagnosis("window", "warning", detail, model.window_advice)
    return Diagnosis("window", "ok", f"{window:,} tokens")


def _lines(diagnosis: Diagnosis) -> str:
    style = style_for(sys.stdout)
    paint = {"ok": style.green, "warning": style.yellow, "error": style.red, "skipped": style.dim}
    line = f"{paint[diagnosis.status](f'{diagnosis.status:<8}')} {one_line(diagnosis.name):<10} "
    fix = f"\n{'':<20}{style.dim(one_line(diagnosis.fix))}" if diagnosis.fix else ""
    return line + one_line(diagnosis.detail) + fix


def configure_trust(parser: ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group().add_argument
    action("--show", action="store_true", help="list what is asked for, and grant nothing")
    action("--refuse", action="store_true", help="say no, and be asked no more until it changes")
    action("--revoke", action="store_true", help="forget all that this project was granted or refused")
    items = "act only on the items whose line in --show holds this text"
    parser.add_argument("items", nargs="*", metavar="ITEM", help=items)
    user = "act on what other tools' user files ask for, which holds in every project"
    parser.add_argument("--user", action="store_true", help=user)
    add_settings_flags(parser.add_argument)


def run_trust(args: Namespace) -> int:
    flags = replace(base_flags(args), host=Host(run_code=False))
    dirs = locate(flags.cwd, flags.home, flags.env, profile=flags.profile)
    store, name = TrustStore(dirs), partial(short, cwd=dirs.cwd, home=dirs.home)
    problems: list[str] = []

    def asked_for() -> list[TrustRequest]:
        session = load(flags).session
        sources = session.config.registry.sources.values()
        problems[:] = [notice for each in sources if each.code != NEEDS_TRUST for notice in each.notices]
        requests = session.trust_requests(thorough=not args.user)
        return [request for request in requests if isinstance(request, UserTrustRequest) == args.user]

    def holds(request: TrustRequest, item: str) -> bool:
        return item in f"{name(request.path)} {request.what}"

    def status(request: TrustRequest) -> str:
        return "trusted" if request in store else "refused" if store.is_refused(request) else "not trusted"

    def is_chosen(request: TrustRequest) -> bool:
        """With no ITEM, take all that has had no answer."""
        if args.items:
            return any(holds(request, item) for item in args.items)
        return status(request) == "not trusted"

    if args.revoke:
        if args.items:
            raise ConfigError("--revoke forgets every answer; to take one item back, use --refuse ITEM")
        rows = [["revoked", name(each.path), one_line(each.what)] for each in store.revoke(user=args.user)]
        print(table(rows) or "Nothing was trusted here.")
        return 0
    requests = asked_for()
    for item in args.items:
        if not any(holds(request, item) for request in requests):
            raise ConfigError(f"nothing that needs trust holds {item!r}; `cuecard trust --show` lists it all")
    if args.refuse:
        store.refuse(filter(is_chosen, requests))
    elif not args.show:
        # A grant can bring more into reach: a trusted import's own imports, or a wider walk.
        while new := [each for each in requests if is_chosen(each) and each not in store]:
            store.grant(new)
            requests = asked_for()
    for problem in condensed(problems):
        tell(problem)
    rows = [[status(each), name(each.path), one_line(each.what)] for each in requests]
    who = "Other tools' user files ask" if args.user else "This project asks"
    print(table(rows) or f"{who} for nothing that needs trust.")
    return 0
