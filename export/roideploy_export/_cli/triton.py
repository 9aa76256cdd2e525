"""Write an ONNX file or an engine into a repository for Triton Inference Server, or serve one."""

import argparse
import shlex
from pathlib import Path

from roideploy._core.platform import RUNS_TRITON
from roideploy_export._cli import options
from roideploy_export._io.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s MODEL -o REPOSITORY [options]\n       %(prog)s --serve REPOSITORY [FLAG ...]"
    )
    parser.set_defaults(refuse=parser.error)
    add = parser.add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help="an ONNX file or an engine")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="REPOSITORY",
        help="the folder of models, which is made if it is missing",
    )
    add("--name", help="under which it is served (default: the file's name)")
    add(
        "--takes",
        choices=("photos", "tensors"),
        help="write only the model that takes a detector's encoded photos, or the graph's tensors",
    )
    add(
        "--server-path",
        metavar="PATH",
        help="where the server will see the repository, such as /models in a container",
    )
    add(
        "--onnx",
        type=Path,
        metavar="FILE",
        help="for an engine that roideploy did not build: the file from which it was built",
    )
    options.add_tiles(parser)
    add(
        "--serve",
        nargs=argparse.REMAINDER,
        help="start the server of the 'triton' extra on loopback, for a repository's models that "
        "take photos. What follows the repository goes to tritonserver",
    )


def _serve(repository: str, *flags: str) -> int:
    from roideploy_export._targets.triton import server

    return server.serve(server.find_models(Path(repository)), flags)


def _write(arguments: argparse.Namespace) -> None:
    from roideploy_export._targets.triton import add_model

    *others, main = add_model(
        arguments.model,
        arguments.output,
        arguments.name or arguments.model.stem,
        arguments.server_path,
        arguments.takes,
        arguments.onnx,
        arguments.tile,
        arguments.overlap,
    )
    if not RUNS_TRITON:
        say(f"Wrote {main.folder}. Triton's server needs Linux, so copy the repository there.")
        return
    if arguments.server_path:
        say("The server listens on loopback, so a container for it needs --network host.")
    for model in others:
        say(
            f"Wrote {model.folder}, which takes the graph's tensors. A server with the "
            f"{model.back_end} back end loads it with {shlex.join(model.arguments)}"
        )
    if main.takes == "tensors":
        say(f"Wrote {main.folder}. Start the server with:", f"  {main.command}")
        return
    say(
        f"Wrote {main.folder}, which takes photos. With the 'triton' extra, serve it with:",
        f"  {shlex.join(['roideploy', 'triton', '--serve', str(arguments.output)])}",
        "Or start a server whose Python has roideploy with:",
        f"  {main.command}",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.serve is None:
        if not (arguments.model and arguments.output):
            arguments.refuse("give MODEL and -o REPOSITORY, or --serve REPOSITORY")
        _write(arguments)
        return 0
    for_writing = ("model", "output", "name", "takes", "server_path", "onnx", "tile", "overlap")
    if not arguments.serve or any(getattr(arguments, name) for name in for_writing):
        arguments.refuse("--serve takes a repository that is already written, and comes first")
    return _serve(*arguments.serve)
