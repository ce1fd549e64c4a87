"""`cuecard template`."""

from argparse import ArgumentParser, Namespace

from cuecard.instructions.template import SHIPPED


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--path", action="store_true", help="print where the file is instead")


def run(args: Namespace) -> int:
    print(f"{SHIPPED}\n" if args.path else SHIPPED.read_text("utf-8"), end="")
    return 0
