import argparse
import json
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from numpy.testing import assert_allclose

import roideploy
from support import cli
from support.paths import ROOT

SOURCE = """
import torch, torchvision

class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 2, 1)

    def forward(self, image, rois):
        return torchvision.ops.roi_align(self.conv(image), rois, 2)

def build():
    return Head(), (torch.rand(1, 3, 8, 8), torch.tensor([[0.0, 1, 1, 6, 5]]))

def broken():
    return 1 / 0

def number():
    return 3

def branching():
    class Branching(Head):
        def forward(self, image, rois):
            return super().forward(image, rois) if image.sum() > 0 else image
    return Branching(), build()[1]
"""
STATE = {"conv.weight": torch.arange(6.0).reshape(2, 3, 1, 1), "conv.bias": torch.tensor([1.0, -2])}
FAST = ("-o", "out.onnx", "--exporter", "torchscript")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my model é.py").write_text(SOURCE)
    (tmp_path / "head.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


def assert_has_the_weights():
    image, rois = torch.rand(1, 3, 8, 8), torch.tensor([[0.0, 1, 1, 6, 5], [0, 2, 0, 7, 7]])
    (found,) = roideploy.session("out.onnx").run(
        None, {"image": image.numpy(), "rois": rois.numpy()}
    )
    assert_allclose(
        found, torchvision.ops.roi_align(torch.conv2d(image, *STATE.values()), rois, 2), atol=1e-5
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda path: torch.save(STATE, path),
        lambda path: torch.save(STATE, path, _use_new_zipfile_serialization=False),
        lambda path: safetensors.torch.save_file(STATE, path),
        lambda path: torch.save({"state_dict": {f"module.{k}": v for k, v in STATE.items()}}, path),
        lambda path: torch.save(
            {
                "optimizer": torch.optim.SGD([torch.ones(1)]).state_dict(),
                "model": STATE,
                "args": argparse.Namespace(rate=0.1),
                "best": np.float64(0.3),
                "version": torch.__version__,
            },
            path,
        ),
    ],
    ids=["state dict", "legacy", "safetensors", "data parallel", "training checkpoint"],
)
def test_weights(save):
    save("weights.bin")
    result = cli.succeeds(
        "export", "my model é.py:build", *FAST, "--weights", "weights.bin", "--dynamic", "rois:0"
    )
    assert "mapped nodes: 1 RoIAlign" in result.out
    assert "largest difference from PyTorch" in result.out
    assert not result.err
    assert_has_the_weights()


def test_a_module_path_and_an_example_file():
    torch.save(STATE, "w.pt")
    np.savez("example.npz", rois=np.array([[0, 1, 1, 6, 5.0]] * 2), image=np.ones((1, 3, 8, 8)))
    cli.succeeds(
        "export", "head:Head", "-o", "out.onnx", "--weights", "w.pt", "--example", "example.npz"
    )
    assert_has_the_weights()


def test_a_choice_between_two_sets_of_weights():
    torch.save({"model": {key: value * 0 for key, value in STATE.items()}, "ema": STATE}, "w.pt")
    command = ("export", "head.py:build", *FAST, "--weights", "w.pt", "--dynamic", "rois:0")
    assert "has 2 different sets of weights: model, ema" in cli.fails(*command)
    assert not cli.succeeds(*command, "--weights-key", "ema").err
    assert_has_the_weights()


def test_a_branch_in_a_trace_is_refused_with_its_line():
    command = ("export", "head.py:branching", *FAST, "--random-weights")
    assert re.search(r"head.py:24: .* if image.sum\(\) > 0 else image\. No", cli.fails(*command))
    assert not cli.succeeds(*command, "--allow-fixed-branches").err


OWN_WEIGHTS = """
import copy, torch
from head import Head, build

def example(model):
    return model, build()[1]

def seeded():
    torch.manual_seed(0)
    return example(Head())

a_global = example(Head())

def half_loaded():
    model = Head()
    model.load_state_dict({"conv.bias": torch.zeros(2)}, strict=False)
    return example(copy.deepcopy(model).double().float())

def lazy():
    model = Head()
    model.conv = torch.nn.LazyConv2d(2, 1)
    return example(model)

def no_statistics():
    norm = torch.nn.BatchNorm2d(2)
    norm.weight.data = torch.tensor([0.5, 2])
    return torch.nn.Sequential(norm), torch.ones(1, 2, 3, 3)

def loaded():
    model = Head()
    model.load_state_dict(torch.load("w.pt"))
    return example(copy.deepcopy(model).double().float())

def assigned():
    model = Head()
    model.load_state_dict(torch.load("w.pt"), assign=True)
    return example(model)
"""


@pytest.mark.parametrize("name", ["seeded", "a_global", "half_loaded", "lazy", "no_statistics"])
def test_a_function_that_leaves_weights_random_is_refused(name, tmp_path):
    (tmp_path / "own.py").write_text(OWN_WEIGHTS)
    error = cli.fails("export", f"own.py:{name}", *FAST)
    assert re.search(
        r"would be random.* (conv\.weight|0\.running_mean).*--weights.*--random-weights", error
    )
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("name", ["loaded", "assigned"])
def test_a_function_that_loads_its_weights_needs_no_option(name, tmp_path):
    (tmp_path / "own.py").write_text(OWN_WEIGHTS)
    torch.save(STATE, "w.pt")
    assert not cli.succeeds("export", f"own.py:{name}", *FAST, "--dynamic", "rois:0").err
    assert_has_the_weights()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["head.py"], "must be file.py:name"),
        (["gone.py:build"], "there is no Python file gone.py"),
        (["gone.module:build"], "No module named 'gone'"),
        (["head.py:biuld"], "has no 'biuld'; it defines Head, build"),
        (["head.py:broken"], "ZeroDivisionError: division by zero\n  at "),
        (["head.py:number"], "gives a int"),
        (["head.py:Head"], "gives no example inputs"),
        (["head.py:branching"], "head.py:"),
        (["head.py:build", "--dynamic", "rois"], "such as image:0,2,3"),
        (["head.py:build", "--dynamic", "image:1"], "axis 1 of image cannot be dynamic"),
        (["head.py:build", "--dynamc", "rois:0"], "unrecognized arguments: --dynamc"),
        (["head.py:build", "--weights", "gone.pt"], "there is no weights file gone.pt"),
        (["head.py:build", "--weights", "head.py"], "is not a PyTorch checkpoint"),
        (["head.py:build", "--weights", "short.pt"], "it lacks conv.bias; it also has other"),
        (["head.py:build", "--weights", "wide.pt"], "conv.bias has shape [3] there, and [2] in"),
        (["head.py:build", "--weights", "cut.pt"], "or is damaged"),
        (["head.py:build", "--weights", "nan.pt"], "the model has NaN in conv.bias"),
        (["head.py:build", "--proposals", "9"], "counts are only for an R-CNN"),
        (["head.py:build", "--example", "head.py"], "is not an .npz file"),
        (["head.py:build", "--example", "names.npz"], "do not fit forward(image, rois)"),
        (["head.py:build", "-o", "head.py"], "is also an input"),
        (["head.py:build", "-o", "."], "not a regular file"),
        (["head.py:build", "-o", "head.py/out.onnx"], "cannot write head.py/out.onnx"),
    ],
)
def test_errors(arguments, message, tmp_path):
    torch.save({"conv.weight": STATE["conv.weight"], "other": torch.ones(1)}, "short.pt")
    torch.save(STATE | {"conv.bias": torch.ones(3)}, "wide.pt")
    torch.save(STATE | {"conv.bias": torch.full((2,), torch.nan)}, "nan.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "wide.pt").read_bytes()[:-99])
    np.savez("names.npz", x=np.ones(1))
    (tmp_path / "out.onnx").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    weights = [] if "--weights" in arguments else ["--random-weights"]
    assert message in cli.fails("export", "-o", "out.onnx", *weights, *arguments)
    assert {
        path: path.read_bytes() for path in tmp_path.iterdir() if path.name != "__pycache__"
    } == before


@pytest.mark.parametrize(
    "options", [[], ["--fp16", "--exporter", "torchscript"]], ids=["dynamo", "fp16"]
)
@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("rfcn", "1 PSRoIPool, 1 PSRoIAlign"),
        ("deformable_rfcn", "4 DeformPSRoIPool"),
        ("crop_faster_rcnn", "1 CropAndResize"),
        ("region_classifier", "1 RoIAlign"),
    ],
)
def test_examples(name, nodes, options):
    spec = f"{ROOT}/examples/{name}.py:build"
    result = cli.succeeds(
        "export",
        spec,
        "--random-weights",
        "-o",
        "out.onnx",
        "--dynamic",
        "image:0,2,3",
        "rois:0",
        *options,
    )
    assert f"mapped nodes: {nodes}\n" in result.out
    assert "largest difference from PyTorch" in result.out


def test_info():
    facts = json.loads(cli.succeeds("info", "--json").out)
    assert facts["cpu_isa"] in ("avx512", "avx2", "sse2", "neon")
    assert facts["ort_library"] == roideploy.ort_library_path()
    assert isinstance(facts["cuda_architectures"], list)
    assert facts["ort_library"] in cli.succeeds("info").out
