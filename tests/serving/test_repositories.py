"""What `roideploy triton` writes and prints.

The server from pip has no back end for ONNX Runtime or TensorRT, so their configurations are read
with Triton's own schema.
"""

import contextlib
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from numpy.testing import assert_allclose
from tritonclient.grpc import model_config_pb2 as schema

from roideploy._runtime import tensorrt
from roideploy._runtime.tensorrt import metadata
from roideploy_export import build_engine
from roideploy_export._targets.triton import server
from support import cases, cli, constant_detector, graphs, reference, stored, triton
from support.paths import DATA
from support.tensorrt import need_headers

DETECTOR = DATA / "version-1/detector/model.onnx"
LOOPBACK = "--http-address=127.0.0.1 --grpc-address=127.0.0.1 --metrics-address=127.0.0.1"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def read_config(path):
    config = text_format.Parse(Path(path).read_text(), schema.ModelConfig())
    return config, [(t.name, t.data_type, list(t.dims)) for t in (*config.input, *config.output)]


def test_an_onnx_file_with_awkward_names():
    case, name = cases.make("RoIAlign").astype(np.float16), 'ré"}\nbackend: "python" # \\'
    model = graphs.one_node(*case, dynamic=[(0, 2, 3), (0,)])
    model.graph.input[1].name = model.graph.node[0].input[1] = name
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("output", 10, ["K", 5, 3, 4]))
    onnx.save(model, "my head.onnx")
    printed = cli.succeeds("triton", "my head.onnx", "-o", "my models").out
    assert shlex.split(printed.splitlines()[-1]) == [
        "tritonserver",
        f"--model-repository={Path('my models').resolve()}",
        *LOOPBACK.split(),
    ]
    config, tensors = read_config("my models/my head/config.pbtxt")
    assert (config.name, config.platform, config.backend, config.max_batch_size) == (
        "my head",
        "onnxruntime_onnx",
        "",
        0,
    )
    assert tensors == [
        ("input_0", schema.TYPE_FP16, [-1, 5, -1, -1]),
        (name, schema.TYPE_FP32, [-1, 5]),
        ("output", schema.TYPE_FP16, [-1, 5, 3, 4]),
    ]

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(*config.model_operations.op_library_filename)
    session = onnxruntime.InferenceSession(
        "my models/my head/1/model.onnx", options, ["CPUExecutionProvider"]
    )
    (found,) = session.run(None, dict(zip(["input_0", name], case.inputs, strict=True)))
    assert_allclose(found, reference.expect(case.astype(np.float32))[0], atol=2e-3)
    assert "exists already" in cli.fails("triton", "my head.onnx", "-o", "my models")
    assert "cannot be the name" in cli.fails(
        "triton", "my head.onnx", "-o", "my models", "--name", "../up"
    )


def test_an_engine():
    need_headers(11)
    build_engine(
        "m.onnx", "m.engine", shapes=graphs.save_dynamic(cases.make("CropAndResize"), "m.onnx")
    )
    printed = cli.succeeds("triton", "m.engine", "-o", "models", "--server-path", "/models").out
    assert "--backend-config=tensorrt,plugins=/models/m/libroideploy_trt11_static.so" in printed
    config, tensors = read_config("models/m/config.pbtxt")
    assert config.platform == "tensorrt_plan"
    assert tensors[2:] == [
        ("input_2", schema.TYPE_INT32, [-1]),
        ("output", schema.TYPE_FP32, [-1, 5, 3, 4]),
    ]
    assert Path("models/m/1/model.plan").read_bytes() == Path("m.engine").read_bytes()
    assert (
        Path("models/m/libroideploy_trt11_static.so").read_bytes()
        == tensorrt.plugin_library(11, True).read_bytes()
    )


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_an_engine_that_does_not_list_its_tensors_is_never_batched():
    need_headers(11)
    shapes = graphs.save_dynamic(cases.make("RoIAlign"), "m.onnx")
    build_engine("m.onnx", "m.engine", shapes=shapes)
    cli.succeeds("triton", "m.engine", "-o", "listed")
    Path("m.engine").write_bytes(Path("m.engine").read_bytes().replace(b"roideploy:1:", b"x" * 12))
    assert metadata.read_tensors("m.engine") == [{}, {}]

    assert "with --onnx" in cli.succeeds("triton", "m.engine", "-o", "unlisted").err
    config, tensors = read_config("unlisted/m/config.pbtxt")
    assert (config.max_batch_size, tensors) == (1, [])  # where 0 would be the engine's own limit

    model = onnx.load("m.onnx")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("output", 1, ["K", 5, 3, 4]))
    onnx.save(model, "m.onnx")
    cli.succeeds("triton", "m.engine", "-o", "named", "--onnx", "m.onnx")
    assert read_config("named/m/config.pbtxt") == read_config("listed/m/config.pbtxt")
    assert "is for an engine" in cli.fails("triton", "m.onnx", "-o", "x", "--onnx", "m.onnx")


def test_a_detector_keeps_the_model_that_takes_tensors():
    flags = ("--name", "m", "--server-path", "/models")
    printed = cli.succeeds("triton", DETECTOR, "-o", "both", *flags).out
    assert printed.endswith(f"  tritonserver --model-repository=/models/m/photos {LOOPBACK}\n")
    for takes in ("photos", "tensors"):
        printed = cli.succeeds("triton", DETECTOR, "-o", takes, "--takes", takes, *flags).out
        assert printed.endswith(f"  tritonserver --model-repository=/models {LOOPBACK}\n")
    nested = {f"m/photos/{name}": content for name, content in contents("photos").items()}
    assert contents("both") == contents("tensors") | nested
    config, tensors = read_config("both/m/config.pbtxt")
    assert (config.platform, config.max_batch_size) == ("onnxruntime_onnx", 0)
    assert tensors[:2] == [
        ("images", schema.TYPE_FP32, [-1, 3, -1, -1]),
        ("image_sizes", schema.TYPE_INT32, [-1, 2]),
    ]


def test_a_detectors_engine_takes_photos_with_no_cpp_plugins(monkeypatch):
    build_engine(DATA / "version-2/mmdet/model.onnx", "m.engine", max_batch=12)
    monkeypatch.setattr(tensorrt, "plugin_library", lambda *_: None)
    assert "give --takes photos" in cli.fails("triton", "m.engine", "-o", "models")
    assert not cli.succeeds("triton", "m.engine", "-o", "models", "--takes", "photos").err
    assert contents("models/m/1")["model.plan"] == Path("m.engine").read_bytes()
    config, tensors = read_config("models/m/config.pbtxt")
    assert (config.backend, config.max_batch_size, tensors[-1][0]) == ("python", 12, "masks")


@contextlib.contextmanager
def as_tritonserver(command, search_path):
    """Runs a command for which `tritonserver` is the one from pip, with those packages."""
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(place) for place in search_path])
            program, variables = stack.enter_context(server.assembled())
        Path("tritonserver").write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
        Path("tritonserver").chmod(0o755)
        variables["PATH"] = os.pathsep.join([os.getcwd(), variables["PATH"]])
        yield stack.enter_context(triton.running(shlex.split(command), **variables))


def test_the_printed_command_starts_a_server_whatever_the_names():
    printed = cli.succeeds("triton", DETECTOR, "-o", "mes modèles", "--name", "chat & chien").out
    assert printed.endswith(f"{LOOPBACK}\n")
    photo, expected = stored.results(DETECTOR.parent)
    with (
        as_tritonserver(printed.splitlines()[-1], [triton.PACKAGES, *sys.path]) as started,
        started.client("grpc") as client,
    ):
        (rows,) = client.detect("chat_chien", [triton.encoded(photo)])
    assert_allclose(rows["boxes"], expected["boxes"], **stored.POSITIONS)


def test_a_server_accepts_scalars_and_says_that_numpy_2_is_too_new_for_it():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 16]> g (float x) => (float y) { y = Relu(x) }'
    )
    onnx.save(model, "scalar.onnx")
    cli.succeeds("triton", "scalar.onnx", "-o", "models")
    # The server itself checks the tensors, whichever back end then runs them.
    config = Path("models/scalar/config.pbtxt")
    config.write_text(
        config.read_text().replace('platform: "onnxruntime_onnx"', 'backend: "python"')
    )
    Path("models/scalar/1/model.py").write_text("class TritonPythonModel:\n  execute = list\n")
    cli.succeeds("triton", DETECTOR, "-o", "models", "--takes", "photos")
    command = "tritonserver --model-repository=models --exit-on-error=false"
    with (
        as_tritonserver(command, [*sys.path, triton.PACKAGES]) as started,
        started.client("grpc") as client,
    ):
        assert client.triton.is_model_ready("scalar"), started.log()
        assert not client.triton.is_model_ready("model")
        assert f"cannot work with NumPy {np.__version__}: install 'numpy<2'" in started.log()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give MODEL and -o REPOSITORY"),
        ("m.onnx", "give MODEL and -o REPOSITORY"),
        ("--serve", "--serve takes a repository"),
        ("m.onnx --serve photos", "--serve takes a repository"),
        ("--serve missing", "there is no repository missing"),
        ("--serve .", "has no model that takes photos"),
        ("--serve photos", "with the 'triton' extra"),
        ("--serve renamed", "rename renamed/a b"),
        ("m.onnx -o photos --takes photos", "exists already"),
        ("pool.onnx -o new --takes photos", "is not a detector"),
    ],
)
def test_what_is_refused(arguments, message):
    cli.succeeds("triton", constant_detector.save("m.onnx"), "-o", "photos", "--takes", "photos")
    shutil.copytree("photos/m", "renamed/a b")
    Path("pool.onnx").symlink_to(DATA / "version-1/RoIAlign.onnx")
    before = contents(".")
    assert message in cli.fails("triton", *arguments.split())
    assert contents(".") == before
