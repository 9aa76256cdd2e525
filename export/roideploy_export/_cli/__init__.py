"""The `roideploy` command. Each command imports what it needs only when it runs."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from roideploy._core.platform import STOP_SIGNALS
from roideploy_export._cli import (
    bench,
    convert,
    detect,
    engine,
    errors,
    eval,
    export,
    info,
    quantize,
    triton,
    tune,
    verify,
)
from roideploy_export._io.addresses import without_secrets
from roideploy_export._io.text import escaped

_COMMANDS = (export, engine, detect, eval, quantize, tune, convert, verify, triton, bench, info)
_CLOSED_PIPE = 141  # the status that a shell gives for SIGPIPE


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(**options, allow_abbrev=False)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """A command that has `settings` also takes them with no flag."""
        parsed, rest = super().parse_known_args(args, namespace)
        if hasattr(parsed, "settings") and re.match(r"[\w.]+[.=]", rest[0] if rest else ""):
            count = next((n for n, word in enumerate(rest) if word.startswith("--")), len(rest))
            parsed.settings, rest = [*parsed.settings, *rest[:count]], rest[count:]
        return parsed, rest

    def error(self, message: str) -> NoReturn:
        message = escaped(without_secrets(message))
        self.exit(2, f"{self.prog}: error: {message}\nSee '{self.prog} --help'.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import roideploy

        print(f"roideploy {roideploy.__version__}")
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="roideploy", description="Deploy PyTorch detectors on fast region-of-interest kernels."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--debug", action="store_true", help="show tracebacks and all warnings"
        )
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a name's letters
    arguments = make_parser().parse_args(argv)
    # Unwinding removes scratch files, which the default handlers would leave behind.
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        with errors.quiet_libraries(enabled=not arguments.debug):
            return int(arguments.run(arguments) or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except (Exception, KeyboardInterrupt) as error:
        if arguments.debug:
            raise
        if errors.was_interrupted(error):
            print("roideploy: interrupted", file=sys.stderr)
            return 128 + signal.SIGINT
        print(f"roideploy: error: {errors.explain(error)}", file=sys.stderr)
        return 1
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
