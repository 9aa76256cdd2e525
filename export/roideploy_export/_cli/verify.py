"""Run two models on the same inputs, and compare their outputs and their times."""

import argparse

from roideploy_export._cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A.onnx")
    parser.add_argument("second", metavar="B", help="an ONNX file or an engine")
    parser.add_argument(
        "--provider",
        default="cpu",
        help="ONNX Runtime's: cpu (the default), cuda, or any other's name",
    )
    options.add_comparison(parser)


def _provider(text: str) -> str:
    from roideploy._extras import require

    known: list[str] = require("onnxruntime").get_available_providers()
    for name in (*known, "CUDAExecutionProvider"):
        if name.lower() in (text.lower(), f"{text.lower()}executionprovider"):
            return name
    raise ValueError(f"ONNX Runtime has no provider {text!r} here; it has {', '.join(known)}")


def run(arguments: argparse.Namespace) -> None:
    from roideploy._run import open_model
    from roideploy._tensorrt.plan import is_engine
    from roideploy_export import _compare, _files, _nodes, _verify

    paths, providers = (arguments.first, arguments.second), [_provider(arguments.provider)]
    if is_engine(arguments.first):
        raise ValueError(f"{arguments.first} is an engine: give the ONNX file first")
    models = [_files.load_model(path) for path in paths if not is_engine(path)]
    inputs = _verify.inputs_for(models[0], arguments.example)
    first, second = (_verify.Run(path, open_model(path, providers), inputs) for path in paths)
    # TensorRT multiplies float32 with the precision of a half.
    rough = len(models) == 1 or any(map(_nodes.has_halves, models))
    _verify.report(
        first,
        second,
        _verify.compare(first, second, _compare.tolerance_for(arguments.tolerance, rough)),
    )
