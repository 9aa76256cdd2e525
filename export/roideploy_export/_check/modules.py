"""Runs an exported module against the original."""

from collections.abc import Iterator

from roideploy._runtime.runner import Runner, cast_feeds
from roideploy_export._check.outputs import compare_outputs
from roideploy_export._check.progress import Progress, silent
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import (
    Arrays,
    MismatchError,
    is_finite,
    outliers,
    without_shared_infinities,
)
from roideploy_export._check.ties import Run
from roideploy_export._check.variations import (
    Axes,
    count_variations,
    strided_variations,
    variations,
)

_SKIP = "skip the check with --no-check, or check=False"


def _cases(
    original: Runner, example: Arrays, axes: Axes, progress: Progress
) -> Iterator[tuple[str, Arrays, Arrays]]:
    """The example, and then inputs that show whether a size or a branch was baked in."""
    total = 1 + count_variations(example, axes)
    progress(f"checking the example (1 of {total})")
    yield "", example, (first := original(example))
    finite = [name for name, values in first.items() if is_finite(values)]
    unvaried = {(name, axis) for name in axes for axis in axes[name]}

    def inputs() -> Iterator[tuple[str, Arrays]]:
        for place, (how, feeds) in enumerate(variations(example, axes), 2):
            progress(f"checking inputs where {how} ({place} of {total})")
            yield how, feeds
        if unvaried:
            yield from strided_variations(example, axes)

    for how, feeds in inputs():
        try:
            expected = original(feeds)
        except Exception:
            continue  # the model itself does not take these
        if all(is_finite(expected[name]) for name in finite if name in expected):
            yield f" once {how}", feeds, expected
            unvaried = {(n, a) for n, a in unvaried if feeds[n].shape[a] == example[n].shape[a]}
    if unvaried:
        names = " or ".join(f"axis {axis} of {name}" for name, axis in sorted(unvaried))
        raise ValueError(
            f"the model took no other length on {names}, so the file may hold for the example's "
            f"alone: leave that out of the dynamic axes, or {_SKIP}"
        )


def _are_close(expected: Arrays, found: Arrays, tolerance: float) -> bool:
    pairs = (without_shared_infinities(wanted, found[name]) for name, wanted in expected.items())
    return all(a.shape == b.shape and not outliers(a, b, tolerance).any() for a, b in pairs)


def check_module(
    original: Runner,
    exported: Runner,
    example: Arrays,
    axes: Axes,
    tolerance: float,
    progress: Progress = silent,
    with_its_choices: Run | None = None,
) -> Tally:
    """`with_its_choices` is the original, with the file's top-k wherever that is as good."""
    tally = Tally()
    for when, feeds, expected in _cases(original, example, axes, progress):
        try:
            found = list(exported(cast_feeds(exported, feeds)).values())
        except Exception as error:
            raise MismatchError(f"the exported model fails{when}: {error}") from None
        if len(found) != len(expected):
            raise MismatchError(
                f"the exported model has {len(found)} outputs, and PyTorch {len(expected)}{when}"
            )
        named = dict(zip(expected, found, strict=True))
        if with_its_choices and not _are_close(expected, named, tolerance):
            expected = with_its_choices(feeds)
        tally.add(compare_outputs(original, feeds, expected, named, tolerance))
        if fault := tally.first_fault:
            raise MismatchError(f"the exported model disagrees with PyTorch{when}: {fault}")
    if tally.is_empty:
        raise ValueError(
            "every output was empty, so the check compared nothing: give an example for which "
            f"the model returns values, or {_SKIP}"
        )
    return tally
