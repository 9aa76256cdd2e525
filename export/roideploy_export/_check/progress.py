"""How a check tells what it is working on."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(_phrase: str) -> None:
    pass
