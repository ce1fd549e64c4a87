"""`cuecard trust`."""

from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from cuecard.cli.shared import add_settings_flags, place_flags
from cuecard.hosts.progress import tell
from cuecard.inspection.style import one_line, short, table
from cuecard.instructions.place import locate
from cuecard.instructions.sources import Claim
from cuecard.loader import trust
from cuecard.loader.assembly import Loader


def configure(parser: ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group().add_argument
    action("--show", action="store_true", help="list what is asked for, and grant nothing")
    action("--revoke", action="store_true", help="take back all that this project was granted")
    add_settings_flags(parser.add_argument)


def run(args: Namespace) -> int:
    flags = replace(place_flags(args), run_code=False)
    place = locate(flags.cwd, flags.home, flags.env, profile=flags.profile)

    problems: list[str] = []

    def asked_for() -> list[Claim]:
        loader = Loader(flags)
        sources = loader.runtime.loadout.registry.sources.values()
        problems[:] = [
            notice for source in sources for notice in source.notices if trust.REMEDY not in notice
        ]
        return list(dict.fromkeys(loader.claims(below=True)))

    if args.revoke:
        rows = [("revoked", claim) for claim in trust.revoke(place)]
    else:
        claims, granted = asked_for(), trust.granted(place)
        # A grant can bring more into reach: a trusted import's own imports, or a wider walk.
        while not args.show and any(claim not in granted for claim in claims):
            trust.grant(place, claims)
            claims, granted = asked_for(), trust.granted(place)
        rows = [("trusted" if claim in granted else "not trusted", claim) for claim in claims]
    lines = [
        [status, short(claim.path, place.cwd, place.home), one_line(claim.what)] for status, claim in rows
    ]
    nothing = (
        "Nothing was trusted here." if args.revoke else "This project asks for nothing that needs trust."
    )
    for problem in problems:
        tell(problem)
    print(table(lines) or nothing)
    return 0
