"""Takes apart arguments such as file.py:name, in which a path may have a drive's colon."""

import os


def split_at_colons(text: str) -> list[str]:
    drive, rest = os.path.splitdrive(text)
    first, colon, others = rest.partition(":")
    return [drive + first, *(split_at_colons(others) if colon else ())]
