"""Every public name has a docstring that fits its signature, and whose examples run."""

import dataclasses
import doctest
import inspect
import shutil

import griffe
import pytest
import torch
import torchvision
from PIL import Image

import roideploy
import roideploy_export
from roideploy import nn, ops
from support import coco, shapes
from support.paths import DATA, ROOT

MODULES = (roideploy, ops, nn, roideploy_export)
ENTRIES = {"parameters", "attributes", "returns", "yields", "raises"}


def own_members(kind):
    """Its public methods and properties, but for those that PyTorch's modules all have."""
    for name, member in vars(kind).items():
        is_public = not name.startswith("_") or (
            name == "__call__" and not hasattr(kind, "forward")
        )
        if is_public and (inspect.isfunction(member) or isinstance(member, property)):
            yield name, getattr(member, "fget", member)


def public_names():
    found = {}
    for module in MODULES:
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            found[path] = thing
            if inspect.isclass(thing):
                found |= {f"{path}.{own}": member for own, member in own_members(thing)}
            elif dataclasses.is_dataclass(report := thing.__annotations__.get("return")):
                found[report.__name__] = report
    return found


PUBLIC = public_names()


def described(thing):
    """The names that each section of the docstring describes."""
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    sections = griffe.Docstring(thing.__doc__ or "").parse("google", **options)
    return {
        section.kind.value: [
            getattr(entry, "name", "").lstrip("*") for entry in section.value if entry.description
        ]
        for section in sections
        if section.kind.value in ENTRIES
    }


def faults(thing):
    if not thing.__doc__:
        return ["no docstring"]
    sections, signature = described(thing), inspect.signature(thing)
    expected = [name for name in signature.parameters if name != "self"]
    named = sections.get("attributes" if dataclasses.is_dataclass(thing) else "parameters", [])
    found = [f"{name} is not described" for name in expected if name not in named]
    found += [f"{name} does not exist" for name in named if name not in expected]
    is_sentence = "\n" not in thing.__doc__ and not expected  # which says what it gives
    gives = not inspect.isclass(thing) and signature.return_annotation not in (None, "None")
    if gives and not is_sentence and not (sections.get("returns") or sections.get("yields")):
        found.append("the result is not described")
    return found


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_the_parameters_and_the_result(name):
    assert faults(PUBLIC[name]) == []


def test_the_site_finds_each_docstring_without_importing_its_module():
    folders = [ROOT / "python", ROOT / "export"]
    loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
    loader.load("roideploy")
    loader.load("roideploy_export")
    pages = "".join(page.read_text() for page in (ROOT / "docs/api").glob("*.md"))
    for name, thing in PUBLIC.items():
        if dataclasses.is_dataclass(thing):
            assert f"::: {thing.__module__}.{name}\n" in pages
        else:
            assert loader.modules_collection[name].docstring.value == inspect.getdoc(thing), name


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(DATA / "version-1/detector/model.onnx", folder)
    Image.radial_gradient("L").resize((640, 480)).convert("RGB").save(folder / "photo.jpg")
    roideploy_export.export(
        torchvision.ops.RoIAlign(7, 0.25, 2),
        (torch.rand(1, 8, 32, 32), torch.tensor([[0.0, 4, 4, 90, 70]])),
        folder / "pool.onnx",
        dynamic={"rois": [0]},
        exporter="torchscript",
        check=False,
    )
    pictures = [shapes.picture(seed) for seed in range(1000, 1040)]
    coco.write_data_set(folder / "shapes", pictures, shapes.CLASS_NAMES)
    (folder / "shapes/truth.json").rename(folder / "shapes/annotations.json")
    for name in ("model.py", "weights.safetensors"):
        shutil.copy(shapes.FOLDER / name, folder / "shapes")
    options = {"exporter": "torchscript", "check": False, "class_names": shapes.CLASS_NAMES}
    roideploy_export.export(shapes.trained(), None, folder / "shapes.onnx", **options)
    return folder


@pytest.mark.parametrize("name", [n for n, thing in PUBLIC.items() if ">>>" in str(thing.__doc__)])
def test_the_examples_give_what_they_show(name, example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "files"))
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    said = []
    results = doctest.DocTestRunner(verbose=False).run(examples, out=said.append)
    assert results.attempted
    assert not results.failed, "".join(said)
