"""The site's configuration and hooks, on a small manual. `make lint` builds the real one."""

import logging
import re
import shutil

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from support.paths import ROOT

MANUAL = {
    "README.md": "# Home\n\n[a](docs/guide.md#the-c-api) ![b](art/logo.png) `[c](code.md)`",
    "docs/guide.md": "# Guide\n\n## The C++ API\n\n[a](../README.md#home) [b](../examples)",
    "docs/commands.md": '# Commands\n\n<img src="../art/logo.png">\n\n<!-- the commands -->',
    "examples/run.py": "print('[a](nowhere.md)')",
    "art/logo.png": "a picture",
}


def build_site(root, pages):
    shutil.copytree(ROOT / "docs/hooks", root / "docs/hooks")
    shutil.copy(ROOT / "mkdocs.yml", root)
    for path, text in pages.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    nav = ["README.md", "guide.md", "commands.md"]
    build(load_config(str(root / "mkdocs.yml"), nav=nav, watch=[], plugins=[]))
    return root / "build/site"


def links(page):
    article = page.read_text().partition("<article")[2].partition("</article>")[0]
    return re.findall(r'(?:href|src)="([^#"][^"]*)"', article)


def test_links_in_and_out_of_the_manual_work_and_the_commands_are_listed(tmp_path):
    site = build_site(tmp_path, MANUAL)
    assert links(site / "index.html") == ["guide.html#the-c-api", "repository/art/logo.png"]
    assert links(site / "guide.html") == ["index.html#home", "repository/examples.html"]
    assert links(site / "repository/examples.html") == ["examples/run.py.html"]
    assert "[a](nowhere.md)" in (site / "repository/examples/run.py.html").read_text()
    assert (site / "repository/art/logo.png").read_text() == "a picture"
    assert links(site / "commands.html") == ["repository/art/logo.png"]
    commands = (site / "commands.html").read_text()
    assert '<h2 id="detect">' in commands
    assert "<td><code>--weights-key KEY</code></td>" in commands


def test_each_broken_link_and_each_page_outside_the_nav_fails_the_build(tmp_path, caplog):
    broken = ["docs/gone.md", "docs/guide.md#no-heading", "examples/gone.py", "commands.md"]
    pages = MANUAL | {"README.md": "# Home\n\n" + " ".join(f"[a]({link})" for link in broken)}
    pages |= {"docs/stray.md": "# Stray", "NEWS.md": '# News\n\n<img src="gone.png">'}
    with caplog.at_level(logging.WARNING), pytest.raises(Abort):
        build_site(tmp_path, pages)
    for name in ("gone.md", "#no-heading", "gone.py", "gone.png", "commands.md"):
        assert name in caplog.text
    assert {*re.findall(r"- (\S+)", caplog.text)} == {"NEWS.md", "stray.md"}
