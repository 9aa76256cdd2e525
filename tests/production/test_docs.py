"""Runs the manual's examples: the `python` and `console` blocks of each page, in order."""

import ast
import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torchvision
from PIL import Image
from safetensors.torch import load_file

from roideploy_export._cli import make_parser
from support import cli, detectors, shapes, triton
from support.paths import ROOT

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("roideploy ")]


def run_line(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "roideploy":
        printed = cli.succeeds(*arguments).out
        if arguments[0] == "convert":  # it also succeeds with nothing to replace or to compare
            assert re.search(r"with \d+ replaced", printed)
            assert "Not verified" not in printed
        return printed
    assert program == "python"
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def run_page(page):
    """Returns the names that its Python defines. A server that it starts gets a free port."""
    names, address = {}, "127.0.0.1:8000"
    with contextlib.ExitStack() as stack:
        for language, text in blocks(page, "python", "console", "sh"):
            if language == "python":
                exec(compile(text.replace("127.0.0.1:8000", address), str(page), "exec"), names)
            elif language == "console":
                assert all(map(run_line, text.replace("\\\n", " ").splitlines()))
            elif served := re.search(r"serving/bin/roideploy triton --serve (\S+)", text):
                address = (
                    f"127.0.0.1:{stack.enter_context(triton.serving(served[1])).ports['http']}"
                )
    return names


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python", "console") and p not in (README, TUTORIAL)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, monkeypatch):
    Image.fromarray(detectors.WIDE).save("photo.jpg")
    # Pretrained detectors cannot be downloaded everywhere, so a small seeded one stands in.
    monkeypatch.setattr(
        torchvision.models, "get_model", lambda *_, **__: detectors.small("mask", thin=True)
    )
    assert run_page(page) or any(Path().glob("*.onnx"))


def test_the_readme_draws_the_picture_that_it_shows():
    run_page(README)
    paths = ("results/photo.detected.jpg", ROOT / "docs/detected.jpg")
    drawn, shown = (np.array(Image.open(path), int) for path in paths)
    assert np.mean(np.abs(drawn - shown) > 40) < 0.005


def test_the_tutorial_finds_the_same_shapes_before_and_behind_the_server():
    names = run_page(TUTORIAL)
    outputs, expected = names["outputs"], ["disc"] * 4 + ["square", "triangle"]
    local = [names["detector"].class_names[label] for label in names["found"]["labels"]]
    served = [
        n for n, score in zip(outputs["names"], outputs["scores"], strict=True) if score > 0.5
    ]
    assert sorted(local) == sorted(served) == expected


def test_the_example_trains():
    run_line("python examples/shapes/train.py mine.safetensors --steps 2")
    assert load_file("mine.safetensors").keys() == shapes.untrained().state_dict().keys()


def test_the_example_fine_tunes_on_a_voc_folder_and_prints_how_to_export():
    for folder in ("Annotations", "JPEGImages"):
        Path("data", folder).mkdir(parents=True)
    Image.fromarray(detectors.WIDE).save("data/JPEGImages/a.jpg")
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>150</xmax><ymax>90</ymax></bndbox>"
    text = f"<annotation><object><name>cat</name>{box}</object></annotation>"
    Path("data/Annotations/a.xml").write_text(text)
    printed = run_line("python examples/voc/fine_tune.py data cats --body resnet --steps 2")
    _, _, *model, _, _ = shlex.split(printed.decode().splitlines()[-1])
    assert "| cat " in cli.succeeds("eval", *model, "--annotations", "data").out


def test_each_message_that_troubleshooting_lists_is_one_that_users_meet():
    sources = [*(ROOT / "python").rglob("*.py"), *(ROOT / "export").rglob("*.py")]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    with pytest.raises(Exception, match="roideploy") as unregistered:
        onnxruntime.InferenceSession(ROOT / "tests/data/version-1/RoIAlign.onnx")
    known = "\n".join([*texts, str(unregistered.value)])
    cells = re.findall(
        r"^\| (`.*?`) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE
    )
    messages = [message for cell in cells for message in re.findall("`(.*?)`", cell)]
    assert len(messages) > 25
    assert [message for message in messages if message not in known] == []


def test_the_architecture_draws_the_layers_that_the_linter_enforces():
    listed = re.findall(
        r"^containers = .*?^layers = (\[.*?])",
        (ROOT / "pyproject.toml").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    library, exporter = map(ast.literal_eval, listed)
    ((_, drawing),) = blocks(ROOT / "docs/architecture.md", "text")
    drawn = re.findall(r"^    (\w.*?)  ", drawing.partition("plugins/")[0], re.MULTILINE)
    assert drawn == exporter + library


def test_the_other_commands_parse_and_the_links_lead_somewhere():
    for page in PAGES:
        for _, text in blocks(page, "sh"):
            assert all(make_parser().parse_args(arguments) for arguments in commands(text))
        for link in re.findall(r"]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
