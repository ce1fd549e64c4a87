"""Sets up a model by plain question and answer: before the terminal's first session, and for `login`."""

import asyncio
import getpass
import sys
from collections.abc import Sequence
from contextlib import aclosing, suppress

from cuecard.base.errors import ConfigError
from cuecard.base.processes import open_browser
from cuecard.base.style import one_line, style_for
from cuecard.loader.flags import Flags
from cuecard.loader.settings import save_default_model
from cuecard.loader.workspace import Workspace
from cuecard.models.model import Model
from cuecard.models.providers.credentials import Login
from cuecard.models.providers.keys import SIGN_IN
from cuecard.models.providers.registry import Providers

_WAYS = ("Paste an API key", "Continue with ChatGPT (Plus or Pro)", "Use a server on this machine")


def offer(flags: Flags) -> None:
    """Ask for a model if there is none that could be used."""
    if flags.model or flags.resume:
        return
    workspace = Workspace(flags)
    try:
        if workspace.settings.model_roles.default or workspace.providers.usable():
            return
    except ConfigError:  # the terminal reports it, and can still show the instructions
        return
    ModelSetup(workspace).run("cuecard needs a model. How will you reach one?")


class ModelSetup:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._providers = workspace, workspace.providers
        self._style = style_for(sys.stdout)

    def run(self, question: str) -> bool:
        """Ask until a model is set up or the user skips it, and say which."""
        while (way := self._choose(question, _WAYS, "skips")) is not None:
            try:
                if (self._take_key, self.sign_in, self._use_local_server)[way]():
                    return True
            except ConfigError as error:
                print(self._style.red(one_line(str(error))), end="\n\n")
        return False

    def save_key(self, provider: str) -> bool:
        """Read a key from the keyboard or a pipe, and save it. Return False if none is given."""
        text = ""
        with suppress(EOFError, UnicodeError):
            if sys.stdin.isatty():
                text = getpass.getpass(f"Key for {provider} (hidden): ")
            else:
                text = sys.stdin.buffer.read(2**16).decode("utf-8-sig")
        if not (key := text.strip(" \t\r\n'\"")):
            return False
        if not (key.isascii() and key.isprintable()) or " " in key or "_KEY=" in key:
            raise ConfigError(
                "That is not a key alone: it holds a space, a variable's name or an odd character."
            )
        with (store := self._providers.keys.store).editing() as logins:
            logins[provider] = Login(key)
        print(f"The key is saved in {store.path}, which only you can read.")
        if source := self._providers.outranks_saved_key(provider):
            print(self._style.yellow(f"It is not used for now, since {source} comes first."))
        self._say_what_is_used(provider)
        return True

    def sign_in(self) -> bool:
        from cuecard.models.providers.chatgpt import sign_in

        def show(url: str) -> None:
            print(f"Sign in at this address:\n\n{url}\n")
            print("If the browser is on another machine, paste the address that it ends on here.", flush=True)
            open_browser(url, env)

        env = self._workspace.flags.env
        login = sign_in(self._providers.keys.store, env, show)
        print(f"Signed in{f' as {one_line(login.account)}' if login.account else ''}.", end=" ")
        print("The chatgpt/ models use your ChatGPT plan; its settings show and limit that use.")
        asyncio.run(_list_the_plan(self._providers, self._workspace.flags))
        self._say_what_is_used(SIGN_IN)
        return True

    def _take_key(self) -> bool:
        rows = self._providers.built_in
        names = [n for n, row in rows.items() if row.key_names and row.url and not row.local]
        names = [name for name in names if name in self._providers.names]
        chosen = self._choose("Whose key is it?", names, "goes back")
        return chosen is not None and self.save_key(names[chosen])

    def _use_local_server(self) -> bool:
        refs = asyncio.run(_local_models(self._providers, self._workspace.flags))
        if (chosen := self._choose("Which model?", refs, "goes back")) is None:
            return False
        path = save_default_model(self._workspace.dirs, refs[chosen])
        print(f"{one_line(refs[chosen])} is saved as your model, in {path}.")
        return True

    def _say_what_is_used(self, provider: str) -> None:
        used = self._workspace.settings.model_roles.default or self._providers.default()
        suggested = self._providers.suggested(provider) or f"{provider}/ID"
        if used and used.startswith(f"{provider}/"):
            print(f"cuecard will use {used}. `cuecard doctor --model {used}` tries it.")
        else:
            print(f"To use it, pass --model {suggested}, or type `/model {suggested} --save`.")

    def _choose(self, question: str, choices: Sequence[str], on_enter: str) -> int | None:
        """Return the index of the choice whose number or name is typed, or None for an empty answer."""
        print(self._style.bold(question))
        for number, choice in enumerate(choices, 1):
            print(f"  {self._style.cyan(f'{number:>2}')}  {one_line(choice)}")
        answers = {text: n for n, choice in enumerate(choices) for text in (choice.lower(), str(n + 1))}
        while True:
            try:
                answer = input(f"Number (Enter {on_enter}): ").strip().lower()
            except (EOFError, UnicodeError):
                answer = ""
            if not answer or answer in answers:
                print()
                return answers.get(answer)
            print(f"Type a number from 1 to {len(choices)}.")


async def _list_the_plan(providers: Providers, flags: Flags) -> None:
    """Learn which models the account has, since it may not be the one that was signed in before."""
    from cuecard.models.client import Client

    if SIGN_IN in providers.names and (suggested := providers.suggested(SIGN_IN)):
        async with aclosing(Client(flags.env)) as client:
            await providers.still_offered(suggested, client, again=True)


async def _local_models(providers: Providers, flags: Flags) -> list[str]:
    """Ask each kind of local server for its models, at its usual address or the one in its variable."""
    from cuecard.models.client import Client
    from cuecard.models.providers.lookup import served_ids

    async def refs(server: Model) -> list[str]:
        return [f"{server.provider}/{name}" for name in await served_ids(client, server)]

    names = [name for name, row in providers.built_in.items() if row.local and name in providers.names]
    servers = [providers.with_key(providers.resolve(f"{name}/any")) for name in names]
    async with aclosing(Client(flags.env)) as client:
        found = [ref for each in await asyncio.gather(*map(refs, servers)) for ref in each]
    if not found:
        tried = ", ".join(f"{server.provider} at {server.base_url.partition('?')[0]}" for server in servers)
        raise ConfigError(f"No server with a model answered. These were tried: {tried}.")
    return found
