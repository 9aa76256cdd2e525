"""A detector as a model of Triton's Python back end. Only a server can import this.

The `model.py` of each repository that users have stored imports `TritonPythonModel` from here. So
that name stays, and so do the files, tensors and parameters that it reads.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from roideploy._core.arrays import Array
from roideploy._detector import Detector
from roideploy._runtime.session import CPU, CUDA, Provider
from roideploy._runtime.tuned import as_tuned
from roideploy._serving.answers import BadRequestError, Request, answer


def _expect_working_numpy() -> None:
    """A back end that was built for NumPy 1 garbles every tensor under NumPy 2."""
    if np.__version__.startswith("1."):
        return
    ramp = triton.Tensor("ramp", np.arange(2, dtype=np.int32))
    if triton.Tensor.from_dlpack("copy", ramp.to_dlpack()).as_numpy().tolist() != [0, 1]:
        raise RuntimeError(
            f"this Triton's Python back end cannot work with NumPy {np.__version__}: "
            "install 'numpy<2' in its Python"
        )


def _tiles(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `Detector`'s options that it has."""
    options = {}
    for name in config["parameters"].keys() & {"tile", "overlap"}:
        sides = (text := config["parameters"][name]["string_value"]).split("x")
        if not all(side.isdecimal() for side in sides):
            raise ValueError(f"{name} is {text!r}, but must be a whole number of pixels")
        options[name] = [*map(int, sides)] if sides[1:] else int(text)
    return options


def _open_detector(arguments: Mapping[str, str], config: Mapping[str, Any]) -> Detector:
    folder = Path(arguments["model_repository"], arguments["model_version"])
    kind, device = arguments["model_instance_kind"], int(arguments["model_instance_device_id"])
    threads = config["parameters"].get("threads", {}).get("string_value")
    if threads is not None and not threads.isdecimal():
        raise ValueError(f"threads is {threads!r}, but must be a whole number above 0")
    if (folder / "model.plan").exists():
        if kind == "GPU" and device != 0:
            raise ValueError("an engine runs on the first GPU: choose it with CUDA_VISIBLE_DEVICES")
        return Detector(folder / "model.plan", masks="rle", **_tiles(config))
    providers: dict[str, list[Provider]] = {
        "CPU": [CPU],
        "GPU": [(CUDA, {"device_id": device}), CPU],
    }
    path = folder / "model.onnx"
    runtime = "onnxruntime" if kind == "GPU" else as_tuned(path, None, None).runtime
    return Detector(
        path,
        providers.get(kind),
        runtime=runtime,
        threads=threads and int(threads),
        masks="rle",
        **_tiles(config),
    )


def _read_request(request: Any) -> Request:
    inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
    # Triton only counts the inputs, so the optional one may have come in place of the photo.
    photos, thresholds = inputs.get("photo", ()), inputs.get("score_threshold")
    thresholds = None if thresholds is None else thresholds.ravel()
    return Request(list(np.ravel(photos)), thresholds, inputs.get("given_boxes"))


class TritonPythonModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        _expect_working_numpy()
        config = json.loads(arguments["model_config"])
        self._detector = _open_detector(arguments, config)
        self._outputs = [output["name"] for output in config["output"]]

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Takes the requests that Triton has batched. Each succeeds or fails by itself."""
        answers = answer(self._detector, [_read_request(request) for request in requests])
        return [self._respond(outputs) for outputs in answers]

    def _respond(self, outputs: Mapping[str, Array] | Exception) -> Any:
        if isinstance(outputs, BadRequestError):
            error = triton.TritonError(str(outputs), triton.TritonError.INVALID_ARG)
        elif isinstance(outputs, Exception):
            error = triton.TritonError(f"{type(outputs).__name__}: {outputs}")
        elif missing := [name for name in self._outputs if name not in outputs]:
            error = triton.TritonError(f"config.pbtxt lists {missing[0]}, which this model lacks")
        else:
            tensors = [triton.Tensor(name, outputs[name]) for name in self._outputs]
            return triton.InferenceResponse(tensors)
        return triton.InferenceResponse(error=error)
