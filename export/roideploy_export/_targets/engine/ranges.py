"""The least, usual and greatest shape of each dynamic input."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from roideploy._detector.settings import BOXES_INPUT, COUNT_INPUT, PHOTO_INPUT, Settings
from roideploy_export._graph.nodes import fed_inputs

Shape = Sequence[int]
Range = tuple[Shape, Shape, Shape]

_PHOTO_SIZES = (1, 1), (1080, 1920), (4096, 4096)  # that an end-to-end engine takes by default
_BOX_COUNTS = 1, 32  # the least and the usual number of given boxes


def text_of(shapes: Sequence[Sequence[object]]) -> str:
    return ",".join("x".join(map(str, shape)) for shape in shapes)


def _flag_for(value: ir.Value) -> str:
    """With guesses for its free axes."""
    axes = list(value.shape or ())
    first_lengths = (1, 300, 1000) if len(axes) < 3 else (1, 1, 4)  # of boxes, or of images
    shapes = []
    for first, side in zip(first_lengths, (256, 800, 1344), strict=True):
        guesses = [first, 1, *[side] * len(axes)]
        shapes.append(
            [axis if isinstance(axis, int) else guesses[n] for n, axis in enumerate(axes)]
        )
    return f"--shape {value.name}:{text_of(shapes)}"


def _expect_fit(value: ir.Value, given: Range) -> None:
    assert value.shape is not None
    where = f"the shapes {text_of(given)} for {value.name}"
    if any(len(shape) != value.shape.rank() for shape in given):
        raise ValueError(f"{where} must each have {value.shape.rank()} axes")
    for n, (axis, *lengths) in enumerate(zip(value.shape, *given, strict=True)):
        if isinstance(axis, int) and set(lengths) != {axis}:
            raise ValueError(f"{where} change axis {n}, which the model fixes at {axis}")
        if not 0 <= lengths[0] <= lengths[1] <= lengths[2] < 2**31:
            raise ValueError(
                f"{where} must be the least, the usual and the greatest, in that order"
            )


def detector_ranges(settings: Settings, max_batch: int) -> dict[str, Sequence[Shape]]:
    """Every size that the detector's own resize can give, or photos if the graph resizes them."""
    (least, greatest), channels = settings.size_range(), len(settings.mean)
    sizes, batches = (least, settings.usual_size(), greatest), (1, 1, max_batch)
    ranges: dict[str, Sequence[Shape]] = {}
    if most := settings.max_given_boxes:
        counts = zip(batches, (*_BOX_COUNTS, most), strict=True)
        ranges[BOXES_INPUT] = [(batch, count, settings.box_columns) for batch, count in counts]
        ranges[COUNT_INPUT] = [(batch,) for batch in batches]
    if settings.end_to_end:
        sides = ((1, 1), *sizes[1:]) if not settings.limits_sizes else _PHOTO_SIZES
        photos = zip(batches, sides, strict=True)
        ranges[PHOTO_INPUT] = [(batch, *size, settings.photo_channels) for batch, size in photos]
        return ranges
    ranges["images"] = [(n, channels, *size) for n, size in zip(batches, sizes, strict=True)]
    pairs = ["image_sizes", "photo_ratios"] if settings.takes_photo_ratios else ["image_sizes"]
    return ranges | {name: [(batch, 2) for batch in batches] for name in pairs}


def check_ranges(model: ir.Model, given: Mapping[str, Sequence[Shape]]) -> dict[str, Range]:
    """One shape stands for all three."""
    inputs = {str(value.name): value for value in fed_inputs(model)}
    for name, value in inputs.items():
        if value.shape is None:
            raise ValueError(f"input {name} has no shape in the model, and TensorRT needs its rank")
    ranges: dict[str, Range] = {}
    for name, shapes in given.items():
        if name not in inputs:
            raise ValueError(f"the model has no input {name!r}: its inputs are {', '.join(inputs)}")
        if len(shapes) not in (1, 3):
            raise ValueError(f"{name} needs one shape, or the least, the usual and the greatest")
        ranges[name] = (shapes[0], shapes[len(shapes) // 2], shapes[-1])
        _expect_fit(inputs[name], ranges[name])
    dynamic = [name for name, value in inputs.items() if value.shape and value.shape.is_dynamic()]
    if missing := [name for name in dynamic if name not in ranges]:
        flags = " ".join(_flag_for(inputs[name]) for name in missing)
        raise ValueError(
            f"the least, usual and greatest shape of {' and '.join(missing)} must be given. "
            f"Add, with your own sizes: {flags}"
        )
    return {name: ranges[name] for name in dynamic}
