"""What a trace bakes in is shown and caught, and a tie in a module is no fault."""

import functools
import warnings

import numpy as np
import pytest
import torch
import torchvision.ops as tv

import roideploy_export
from roideploy_export._check.tensors import MismatchError
from roideploy_export._commands import export as export_command
from support import spoiling
from support.modules import Function

DYNAMIC = {"features": [0, 2, 3], "rois": [0]}


@pytest.fixture
def export(tmp_path):
    def export(function, features=None, **options):
        features = torch.randn(2, 3, 20, 20) if features is None else features
        example = (features, torch.tensor([[0.0, 1, 1, 6, 5], [1, 2, 0, 7, 7]]))
        options = {"exporter": "torchscript", "dynamic": DYNAMIC} | options
        return roideploy_export.export(Function(function), example, tmp_path / "m.onnx", **options)

    return export


def skipping_empty_levels(features, rois):
    levels = ((rois[:, 3] - rois[:, 1]) > 12).long()
    pooled = features.new_zeros(rois.shape[0], 3, 2, 2)
    for level in range(2):
        chosen = (levels == level).nonzero()[:, 0]
        if chosen.numel() == 0:
            continue
        pooled[chosen] = tv.roi_align(features, rois[chosen], 2, 1 / (level + 1), 2)
    return pooled


@pytest.mark.parametrize("dynamic", [DYNAMIC, {}], ids=["dynamic", "fixed"])
def test_a_level_that_the_example_missed(export, dynamic):
    with pytest.raises(MismatchError, match="disagrees with PyTorch once"):
        export(skipping_empty_levels, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda f, r: f / f.abs().max().item(), "once the values are new"),
        (lambda f, r: f * int(f.shape[2]) / int(f.shape[3]), "once axis 2 of features is"),
        (lambda f, r: f + torch.ones(int(f.shape[0]), 1, 1, 1), "model fails once"),
        (lambda f, r: f.log(), "NaN or infinite values in the original"),
        (lambda f, r: f + torch.rand_like(f), "output output differs by"),
    ],
    ids=["a value", "the aspect ratio", "the batch", "NaN", "noise"],
)
def test_what_is_baked_in_or_is_no_number(export, function, message):
    with pytest.raises(MismatchError, match=message):
        export(function)


def test_an_example_of_zeros_hides_nothing(export):
    with pytest.raises(MismatchError, match="once the values are new"):
        export(lambda f, r: f * (1 + torch.jit.is_tracing()), torch.zeros(2, 3, 20, 20))


def guarded(features, rois):
    assert features.shape[1] == 3
    if rois.shape[1] != 5:
        raise ValueError("five columns")
    return tv.roi_align(features, rois, 2) * torch.tensor(2.0)


def test_a_guard_is_harmless(export):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert export(guarded).checked.keys() == {"output output"}


@pytest.mark.parametrize("fp16", [False, True])
def test_the_best_boxes_of_many_that_tie(export, fp16):
    def best(features, rois):
        pooled = tv.roi_align(features, rois, 2, sampling_ratio=2)
        order = pooled.mean((1, 2, 3)).topk(2).indices
        return pooled[order], order

    assert export(best, fp16=fp16).difference < (1e-2 if fp16 else 1e-5)


def test_a_check_of_nothing_is_refused(export, tmp_path):
    with pytest.raises(ValueError, match=r"compared nothing: give an example.*--no-check"):
        export(lambda f, r: tv.roi_align(f, r[:0], 2))
    assert not list(tmp_path.iterdir())


def test_an_axis_that_could_not_be_varied_is_refused(export):
    with pytest.raises(ValueError, match="no other length on axis 3 of features, so"):
        export(lambda f, r: f + torch.ones(20))
    assert export(lambda f, r: f + torch.ones(20), dynamic={"features": [0, 2]}).checked


def in_chunks(features, rois):
    starts = range(0, rois.shape[0], 256)
    return torch.cat([tv.roi_align(features, rois[n : n + 256], 2) for n in starts])


@pytest.mark.parametrize(
    ("function", "exporter", "message"),
    [
        (lambda f, r: f * 2 if f.shape[3] > 900 else f + 1, "dynamo", "branch on a size.*> 900"),
        (lambda f, r: r[:300] if r.shape[0] > 300 else r + 1, "dynamo", "branch on a size.*> 300"),
        (lambda f, r: f * (int(f.shape[3] / 500) + 1), "dynamo", "became a Python number"),
        (lambda f, r: torch.cat([p + 1 for p in f.split(512, 2)], 2), "dynamo", "size of a loop"),
        (lambda f, r: torch.cat([p + 1 for p in torch.split(f, 512, 2)], 2), "dynamo", "a loop"),
        (lambda f, r: r if torch.equal(f, 0 * f) else r + 1, "torchscript", "a branch"),
        (in_chunks, "torchscript", r"the size of a loop.*range\(0"),
        (lambda f, r: r / torch.tensor([f.shape[1]]), "torchscript", "values of a new tensor"),
    ],
)
def test_what_no_variation_reaches_is_refused(export, function, exporter, message):
    with pytest.raises(ValueError, match=rf"the trace fixes .*{message}.*--allow-fixed-branches"):
        export(function, exporter=exporter)
    export(function, exporter=exporter, allow_fixed_branches=True)


def padded_if_odd(features, _rois):
    odd = features.shape[3] % 2
    if odd == 1:
        features = torch.nn.functional.pad(features, (0, odd))
    return features


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_branch_whose_other_side_was_checked_needs_no_flag(export, exporter):
    odd = torch.randn(2, 3, 20, 21)
    export(padded_if_odd, odd, exporter=exporter)
    with pytest.raises(ValueError, match=r"fixes a branch .* if odd == 1"):
        export(padded_if_odd, odd, exporter=exporter, check=False)


def test_a_slice_by_a_size_and_a_returned_size_are_harmless(export):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = export(lambda f, r: (f[:, :, : f.shape[2] - 1], r.shape[0]))
    assert report.outputs.keys() == {"output_0"}


def test_a_parallel_module_with_numpy_examples(tmp_path):
    example = (np.ones((1, 3, 9, 9)), np.array([[0.0, 1, 1, 6, 5]]))
    model = torch.nn.DataParallel(tv.RoIAlign(2, 1, 2))
    options = {"exporter": "torchscript", "dynamic": {"rois": [0]}}
    report = roideploy_export.export(model, example, tmp_path / "m.onnx", **options)
    assert report.inputs == {"input": "float32 [1, 3, 9, 9]", "rois": "float32 [rois_0, 5]"}


@pytest.mark.filterwarnings("ignore")
def test_a_script_that_cannot_be_exported_is_named(export):
    with pytest.raises(ValueError, match=r"as it was before torch\.jit\.script"):
        export(torch.jit.script(tv.RoIAlign(2, 1.0, 2)))


def test_torchvisions_own_checks_are_harmless_to_dynamo_too(export):
    assert export(guarded, exporter="dynamo").checked


class BestQueries(torch.nn.Module):
    """Hundreds of its scores lie closer together than float16 can tell."""

    def __init__(self):
        super().__init__()
        self.score = torch.nn.Linear(8, 1)

    def forward(self, tokens):
        best = self.score(tokens)[:, 0].topk(900).indices
        return tokens[best]


def test_a_top_k_that_rounding_reorders_is_no_fault_but_a_wrong_one_is(tmp_path, monkeypatch):
    export = functools.partial(
        roideploy_export.export, BestQueries(), torch.randn(9000, 8), tmp_path / "m.onnx"
    )
    assert export(exporter="torchscript", fp16=True).difference < 0.01

    def save_with_the_worst(model, path, save=export_command.save_model):
        spoiling.changing_attribute("TopK", 0, "largest", 0)(model)
        save(model, path)

    monkeypatch.setattr(export_command, "save_model", save_with_the_worst)
    with pytest.raises(MismatchError, match="disagrees with PyTorch"):
        export(exporter="torchscript")


def as_in_transformers(features, rois):
    """Each line is one that PyTorch's exporter gets wrong, or lacks."""
    height, width = features.shape[2:]
    sizes = torch.as_tensor([(height, width)])
    centres = torch.linspace(0.5, width - 0.5, width) / sizes[0, 1]
    share = features.sigmoid()
    clamped = [share.clamp(0.0, most).clamp(min=least) for least, most in ((0.3, 1.0), (0.6, 0.9))]
    running = (*torch.cummax(features.round(), 3), *torch.cummin(rois, 0))
    return centres, *clamped, *running, features.masked_fill(features < -1, -torch.inf)


def test_what_models_with_attention_do_beside_it(export):
    assert export(as_in_transformers, exporter="dynamo").difference < 1e-5
