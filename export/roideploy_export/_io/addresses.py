"""The addresses of cameras and streams, which often hold passwords."""

import re

_SCHEME = r"(?!file:)[a-zA-Z][a-zA-Z0-9+]+://"  # one letter would be a drive


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(_SCHEME, source))


def without_secrets(text: str) -> str:
    """Cuts it at the host of its first address, since a path or a query may hold a password too."""
    if not (found := re.search(rf"\b{_SCHEME}([^/?#]*)(.*)", text, re.DOTALL)):
        return text
    # After a later @, what looks like a host may be the start of a password.
    host = "" if "@" in found[2] else found[1].rpartition("@")[2]
    return text[: found.start(1)] + host
