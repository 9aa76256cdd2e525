from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
BUILD = ROOT / "build"


def built(relative):
    """A program or library that `make test` builds."""
    path = BUILD / relative
    assert path.exists(), f"{path} is missing: run `make native`"
    return path
