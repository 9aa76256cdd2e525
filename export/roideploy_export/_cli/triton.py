"""Write an ONNX file or an engine into a model repository for Triton Inference Server."""

import argparse
from pathlib import Path

from roideploy_export._io.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file or an engine")
    add("-o", "--output", required=True, type=Path, metavar="REPOSITORY")
    add("--name", help="under which it is served (default: the file's name)")
    add(
        "--server-path",
        metavar="PATH",
        help="where the server will see the repository, such as /models in a container",
    )


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._targets.triton import add_model

    name = arguments.name or arguments.model.stem
    command = add_model(arguments.model, arguments.output, name, arguments.server_path)
    say(f"Wrote {arguments.output / name}. Start the server with:", f"  {command}")
