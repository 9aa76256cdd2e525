"""Runs the manual's examples: the `python` and `console` blocks of each page, in order."""

import re
import shlex
import sys

import pytest
import torchvision
from PIL import Image

from roideploy_export._cli import make_parser
from support import cli, detectors
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("roideploy ")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python", "console")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    Image.fromarray(detectors.WIDE).save("photo.jpg")
    # Pretrained detectors cannot be downloaded everywhere, so a small seeded one stands in.
    monkeypatch.setattr(
        torchvision.models, "get_model", lambda *_, **__: detectors.small("mask", thin=True)
    )
    names, ran = {}, 0
    for language, text in blocks(page, "python", "console"):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            ran += 1
        else:
            ran += len([cli.succeeds(*arguments) for arguments in commands(text)])
    assert ran >= len(blocks(page, "python", "console"))


def test_the_other_commands_parse_and_the_links_lead_somewhere():
    for page in PAGES:
        for _, text in blocks(page, "sh"):
            assert all(make_parser().parse_args(arguments) for arguments in commands(text))
        for link in re.findall(r"]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
