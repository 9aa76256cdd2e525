"""The annotation of a NumPy array of any type."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
