"""Class names, as users list them."""

import codecs
import re

from roideploy_export._io.files import StrPath, expect_file


def is_background(name: str) -> bool:
    return re.sub(r"[\W_]", "", name).casefold() in ("background", "bg")


def read_class_names(path: StrPath) -> list[str]:
    """One a line, in the order of their labels. Empty lines do not count."""
    content = expect_file(path, "class names file").read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} of {path} is not UTF-8: save the file as UTF-8") from None
    names = [name for line in re.split("[\r\n]", text) if (name := line.strip())]
    is_json = text.lstrip().startswith(("[", "{")) and text.rstrip().endswith(("]", "}"))
    if not names or "\0" in text or (is_json and '"' in text):
        raise ValueError(f"{path} must be UTF-8 text with a class name on each line")
    return names
