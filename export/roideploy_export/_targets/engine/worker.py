"""Builds one engine, in a process of its own, so that a crash inside TensorRT ends only this one.

It reads a job as JSON from stdin, and reports in JSON lines on stdout. All else goes to stderr.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from roideploy._core import native
from roideploy._core.device import NO_DEVICE, cuda_devices
from roideploy._runtime import tensorrt
from roideploy._runtime.cuda_libraries import why_tensorrt_fails
from roideploy._runtime.tensorrt.metadata import TENSORS_KEY, pack_metadata
from roideploy._runtime.tensorrt.plan import spell_capabilities


def _send(channel: TextIO, **message: Any) -> None:
    print(json.dumps(message), file=channel, flush=True)


def _monitor(trt: Any, channel: TextIO) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self._steps: dict[str, int] = {}

        def phase_start(self, phase: str, _parent: str | None, steps: int) -> None:
            self._steps[phase] = steps
            _send(channel, progress=[phase, 0, steps])

        def step_complete(self, phase: str, step: int) -> bool:
            _send(channel, progress=[phase, step + 1, self._steps[phase]])
            return True

        def phase_finish(self, phase: str) -> None:
            _send(channel, progress=[phase, self._steps[phase], self._steps[phase]])

    return Monitor()


def _cause(trt: Any, *others: str) -> str:
    """A plugin's own message if there is one, and else the first error: the rest only follow."""
    errors = tensorrt.logger(trt).take()
    ours = [text for text in errors if text.partition(":")[0] in native.operators()]
    # The parser says of such a plugin only that it was not found.
    if not cuda_devices() and any("Cuda Error in" in text for text in errors):
        others = ("NVIDIA's plugin for it needs a GPU even to build, and none was found", *others)
    # With no GPU, TensorRT-RTX logs this over and over, and builds all the same.
    others += tuple(text for text in errors if "cudaError 35" not in text)
    return " ".join(ours[:1] or others[:1] or errors[:1])


def _parse(trt: Any, network: Any, path: str) -> Any:
    parser = trt.OnnxParser(network, tensorrt.logger(trt))
    if parser.parse_from_file(path):
        return parser
    if not parser.num_errors:
        raise RuntimeError(f"TensorRT cannot parse the model: {_cause(trt)}")
    first = parser.get_error(0)
    name = first.node_name() or f"number {first.node()}"
    place = f"node {name} ({first.node_operator()})" if first.node() >= 0 else "the model"
    raise RuntimeError(f"TensorRT cannot parse {place}: {_cause(trt, first.desc())}")


def _use_cache(config: Any, path: Path) -> Any:
    """A cache that is damaged, or from another device, is started anew."""
    for content in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def _aim_at(trt: Any, config: Any, capabilities: list[int]) -> None:
    known = [int(name[2:]) for name in trt.ComputeCapability.__members__ if name[:2] == "SM"]
    if unknown := [capability for capability in capabilities if capability not in known]:
        raise ValueError(
            f"TensorRT-RTX builds for compute capability {spell_capabilities(known)}, and not for "
            f"{spell_capabilities(unknown)}. For other GPUs, install the 'tensorrt' extra"
        )
    config.num_compute_capabilities = len(capabilities)
    for index, capability in enumerate(capabilities):
        target = getattr(trt.ComputeCapability, f"SM{capability}")
        if not config.set_compute_capability(target, index):
            raise RuntimeError(f"TensorRT-RTX refuses {target.name}: {_cause(trt)}")


def _describe(tensors: Iterable[Any]) -> dict[str, Any]:
    return {
        tensor.name: [tensorrt.numpy_dtype(tensor.dtype.name).name, list(tensor.shape)]
        for tensor in tensors
    }


def _builder(trt: Any) -> Any:
    try:
        return trt.Builder(tensorrt.logger(trt))
    except TypeError:  # which is all that its bindings say when it cannot start
        cause = why_tensorrt_fails(trt.__name__) if cuda_devices() else NO_DEVICE
        raise RuntimeError(
            f"TensorRT cannot start: {cause or _cause(trt)}. Only TensorRT-RTX builds with no "
            "usable GPU"
        ) from None


def build(job: dict[str, Any], channel: TextIO) -> None:
    trt: Any = tensorrt.load(tensorrt.BUILDERS)
    builder = _builder(trt)
    tensorrt.register(trt, job["plugins"])
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    tensorrt.logger(trt).take()
    parser = _parse(trt, network, job["model"])  # noqa: F841  (it owns the weights)
    inputs = _describe(map(network.get_input, range(network.num_inputs)))
    outputs = _describe(map(network.get_output, range(network.num_outputs)))
    network.name, dropped = pack_metadata(
        job["metadata"] | {TENSORS_KEY: json.dumps([inputs, outputs])}
    )

    config = builder.create_builder_config()
    config.progress_monitor = monitor = _monitor(trt, channel)  # noqa: F841
    if not job["tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if job["compute_capabilities"]:
        _aim_at(trt, config, job["compute_capabilities"])
    if job["shapes"]:
        profile = builder.create_optimization_profile()
        for name, shapes in job["shapes"].items():
            profile.set_shape(name, *shapes)
        config.add_optimization_profile(profile)
    cache = _use_cache(config, Path(job["cache"]))
    tensorrt.logger(trt).take()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError(f"TensorRT could not build the engine: {_cause(trt)}")
    Path(job["engine"]).write_bytes(plan)
    if cache is not None:
        Path(job["new_cache"]).write_bytes(cache.serialize())
    _send(channel, done=[f"{trt.__name__} {trt.__version__}", dropped, inputs, outputs])


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as pipe:
        os.dup2(2, 1)
        try:
            build(json.load(sys.stdin), pipe)
        except Exception as error:
            _send(pipe, error=str(error))
    os._exit(0)  # TensorRT's objects do not survive being destroyed in Python's order
