"""`cuecard dump`."""

from argparse import ArgumentParser, Namespace

from cuecard.cli.shared import flags_from, message_from
from cuecard.cli.subject import add_subject_flags, past_request
from cuecard.hosts.printing import write_text
from cuecard.hosts.process import claim_stdout, run_host
from cuecard.hosts.progress import show_notices
from cuecard.loader.assembly import Loader


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "message", nargs="*", metavar="MESSAGE", help="show what `cuecard -p MESSAGE` would send"
    )
    add_subject_flags(parser, agents=False)


def run(args: Namespace) -> int:
    out = claim_stdout()

    def show(body: bytes) -> int:
        if out.isatty():
            write_text(out, body.decode())
        else:
            out.write(body)
            out.flush()
        return 0

    if found := past_request(args):
        if args.message:
            args.usage_error("a past request takes no MESSAGE; for the next one of a session, use -r")
        return show(found[0].body(found[1]))
    flags, text = flags_from(args), message_from(args.message)

    async def main() -> int:
        runtime = Loader(flags, show_notices).runtime
        try:
            return show(await runtime.dump(text))
        finally:
            await runtime.aclose()

    return run_host(main)
