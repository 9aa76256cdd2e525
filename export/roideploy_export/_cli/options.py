"""The options and argument types that several commands share."""

import argparse
import contextlib
import math
from collections.abc import Callable

RUNTIMES = ("onnxruntime", "openvino")  # those that run an ONNX file


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")


def share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def shape(text: str) -> tuple[int, ...]:
    axes = text.lower().replace("×", "x").split("x")
    if not all(axis.strip().isdecimal() for axis in axes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1x256x50x76")
    return tuple(map(int, axes))


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=amount,
        help="the difference allowed, as a share of a value's size "
        "(default: 0.001; 0.005 on a GPU; 0.02 in half precision)",
    )


def add_exif(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--exif",
        choices=("apply", "ignore"),
        help="whether a photo is turned upright by its EXIF tag (default: as in the training)",
    )


def _tile(text: str) -> int | tuple[int, ...]:
    sides = shape(text)
    return sides if len(sides) > 1 else sides[0]


def add_tiles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tile",
        type=_tile,
        metavar="PIXELS",
        help="search a larger photo in tiles of this side, or of HxW; 0 takes it whole",
    )
    parser.add_argument(
        "--overlap", type=int, metavar="PIXELS", help="between tiles (default: a fifth of one)"
    )


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=count, metavar="N", help="on a CPU (default: one for each core)"
    )


def add_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        choices=RUNTIMES,
        help="what runs an ONNX file (default: onnxruntime, or what `tune` chose)",
    )
    add_precision(parser)


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        help="in which OpenVINO computes (default: float32, or what `tune` chose)",
    )


def add_target(parser: argparse.ArgumentParser, cpu: str) -> None:
    parser.add_argument(
        "--target",
        choices=("cpu", "tensorrt"),
        default="cpu",
        help=f"{cpu} (the default), or `roideploy engine`",
    )


def add_annotations(parser: argparse.ArgumentParser, use: str, required: bool = False) -> None:
    parser.add_argument(
        "--annotations",
        required=required,
        metavar="PATH",
        help=f"a COCO or LVIS file, or a folder of Pascal VOC, YOLO or DOTA files, {use}",
    )
    parser.add_argument(
        "--shared-classes",
        action="store_true",
        help="leave out the classes that only the model or only the annotations have",
    )


def add_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--classes",
        metavar="FILE",
        help="the model's classes as the annotations call them, one a line",
    )


def class_names(arguments: argparse.Namespace) -> list[str] | None:
    from roideploy_export._io.class_names import read_class_names

    return read_class_names(arguments.classes) if arguments.classes else None


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sigmas",
        type=share,
        nargs="+",
        metavar="SIGMA",
        help="one for each keypoint, if those are not COCO's 17",
    )
    add_angles(parser)


def add_angles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--angles",
        choices=("degrees", "radians"),
        help="whether a bbox of five numbers is detectron2's or mmrotate's, if that is not plain",
    )


def add_examples(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--example", action="append", default=[], metavar="FILE", help=f"{meaning}; may be repeated"
    )


def add_comparison(parser: argparse.ArgumentParser) -> None:
    add_examples(parser, "an .npz file of inputs, a photo or a folder (default: made-up inputs)")
    add_tolerance(parser)
