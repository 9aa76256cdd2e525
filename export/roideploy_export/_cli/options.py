"""Argument types that several commands share."""

import argparse
import math


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def amount(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return value


def shape(text: str) -> tuple[int, ...]:
    axes = text.lower().replace("×", "x").split("x")
    if not all(axis.strip().isdecimal() for axis in axes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1x256x50x76")
    return tuple(map(int, axes))


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=amount,
        help="the difference allowed, as a share of an output's greatest value "
        "(default: 0.001, or 0.02 in half precision)",
    )


def add_comparison(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--example", metavar="FILE.npz", help="the inputs (default: made-up ones)")
    add_tolerance(parser)
