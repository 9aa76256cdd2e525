"""Brings into the site what the manual links to outside docs/.

The pages are written for reading in the repository. Each file or folder that they link to becomes a
page of the site, and the link is pointed at that page. MkDocs then checks it as it does any other.
"""

import logging
import posixpath
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]

_LOG = logging.getLogger("mkdocs.hooks.repository")
_PICTURES = (".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp")
_BUILD_OUTPUTS = ("__pycache__", "build")
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"
# Code is matched too, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(
    r'(?P<ticks>`+).*?(?P=ticks)|(?:(?<=]\()|(?P<html>(?<= src=")))(?P<target>[^\s()"]+)', re.DOTALL
)


def _site_path(path: str) -> str:
    """From a path in the repository. The root's own pages stand beside those of docs/."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    if path.endswith(".md") and "/" not in path and (ROOT / path).is_file():
        return path
    return f"repository/{path}" + ("" if path.endswith((".md", *_PICTURES)) else ".md")


def _is_text(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"\0" not in opened.read(4096)


def _listing(folder: Path) -> str:
    lines = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name in _BUILD_OUTPUTS:
            continue
        name = f"`{entry.name}/`" if entry.is_dir() else f"`{entry.name}`"
        is_shown = entry.is_dir() or entry.suffix in _PICTURES or _is_text(entry)
        lines.append(f"- [{name}]({quote(entry.name)})" if is_shown else f"- {name}")
    return "\n".join(lines)


def _markdown(path: str) -> str:
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text(encoding="utf-8")
    if source.is_dir():
        body = _listing(source)
    elif _is_text(source):
        language = "cmake" if source.name == "CMakeLists.txt" else source.suffix[1:] or "text"
        body = f"``````{language}\n{source.read_text(encoding='utf-8').rstrip()}\n``````"
    else:
        body = "This file is not text. You will find it at this path in the repository."
    return f"{_UNSEARCHED}# `{path}`\n\n{body}\n"


def _relinked(path: str) -> tuple[str, list[str]]:
    """The page with its links as the site needs them, and the paths to which they lead."""
    folder = path if (ROOT / path).is_dir() else posixpath.dirname(path)
    site_folder = posixpath.dirname(_site_path(path)) or "."
    targets = []

    def relink(match: re.Match[str]) -> str:
        link = urlsplit(match["target"] or "")
        if link.scheme or not link.path or link.path.startswith("/"):
            return match[0]
        target = posixpath.normpath(posixpath.join(folder, unquote(link.path)))
        if match["html"] is not None and not (ROOT / target).is_file():  # MkDocs checks no HTML
            _LOG.warning("%s shows the picture %s, which does not exist", path, link.path)
        targets.append(target)
        relative = posixpath.relpath(_site_path(target), site_folder)
        return link._replace(path=quote(relative)).geturl()

    return _CODE_OR_LINK.sub(relink, _markdown(path)), targets


def on_files(files: Files, config: MkDocsConfig) -> Files:
    manual = {f"docs/{page.src_uri}": page for page in files.documentation_pages()}
    waiting = [*manual, *(page.name for page in ROOT.glob("*.md"))]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        if path.endswith(_PICTURES):
            files.append(File.generated(config, _site_path(path), abs_src_path=str(ROOT / path)))
            continue
        text, targets = _relinked(path)
        if path in manual:
            manual[path].content_string = text
        else:
            files.append(File.generated(config, _site_path(path), content=text))
        for target in targets:
            is_outside_manual = not target.startswith(("docs/", ".."))
            if is_outside_manual and target not in seen and (ROOT / target).exists():
                seen.add(target)
                waiting.append(target)
    return files
