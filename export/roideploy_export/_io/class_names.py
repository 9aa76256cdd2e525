"""Class names, as users list them."""

import re

from roideploy_export._io.files import StrPath, expect_file
from roideploy_export._io.text import read_text


def is_background(name: str) -> bool:
    return re.sub(r"[\W_]", "", name).casefold() in ("background", "bg")


def read_class_names(path: StrPath) -> list[str]:
    """One a line, in the order of their labels. Empty lines do not count."""
    text = read_text(expect_file(path, "class names file"))
    names = [name for line in re.split("[\r\n]", text) if (name := line.strip())]
    is_json = text.lstrip().startswith(("[", "{")) and text.rstrip().endswith(("]", "}"))
    if not names or "\0" in text or (is_json and '"' in text):
        raise ValueError(f"{path} must be UTF-8 text with a class name on each line")
    return names
