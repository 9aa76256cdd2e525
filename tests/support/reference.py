"""Expected values: from torchvision where it has the operator, and else from the formulas.

The formulas are those of docs/operators.md, one sample at a time. Positions are float32, since
range tests are jumps; values are float64 tensors, so that autograd gives the gradients.
"""

import math

import numpy as np
import torch
import torchvision.ops as tv

F = np.float32


def round_half_away(value):
    return F(math.copysign(math.floor(abs(float(value)) + 0.5), value))


def bilinear(image, y, x):
    """Positions are clamped to the map. The slope is 0 where one is clamped or whole."""

    def around(position, size):
        value = min(max(torch.as_tensor(position).item(), 0), size - 1)
        low = math.floor(value)
        return (
            (low, low, 0)
            if low == value
            else (low, low + 1, torch.as_tensor(position).double() - low)
        )

    (top, bottom, dy), (left, right, dx) = around(y, image.shape[1]), around(x, image.shape[2])
    upper, lower = (
        image[:, row, left] * (1 - dx) + image[:, row, right] * dx for row in (top, bottom)
    )
    return upper * (1 - dy) + lower * dy


def bins(a, value):
    """Stacks value(i, j), a vector of channels, for each bin."""
    rows = range(a["output_height"])
    return torch.stack(
        [torch.stack([value(i, j) for j in range(a["output_width"])], -1) for i in rows], -2
    )


def align(image, a, start, size, place=lambda v, u: (v, u)):
    height, width = image.shape[1:]
    zero = image[:, 0, 0] * 0
    if not a["aligned"]:
        size = np.maximum(size, F(1))
    step = size / F([a["output_width"], a["output_height"]])
    start = -size / 2 if start is None else start

    def positions(axis, index):
        count = a["sampling_ratio"] or math.ceil(step[axis])
        return [
            start[axis] + F(index) * step[axis] + F(k + 0.5) * step[axis] / F(count)
            for k in range(count)
        ]

    def value(i, j):
        points = [place(v, u) for v in positions(1, i) for u in positions(0, j)]
        samples = [
            bilinear(image, y, x) if -1 <= y <= height and -1 <= x <= width else zero
            for y, x in points
        ]
        stacked = torch.stack(samples or [zero])
        return stacked.max(0).values if a.get("mode") == "max" else stacked.mean(0)

    return bins(a, value)


def upright(image, a, box, _offsets):
    ends = box * F(a["spatial_scale"]) - F(0.5 * a["aligned"])
    return align(image, a, ends[:2], ends[2:] - ends[:2])


def rotated(image, a, box, _offsets):
    cx, cy = box[:2] * F(a["spatial_scale"]) - F(0.5 * a["aligned"])
    angle = -box[4] if a["clockwise"] else box[4]
    cos, sin = F(math.cos(angle)), F(math.sin(angle))
    size = box[2:4] * F(a["spatial_scale"])
    return align(
        image, a, None, size, lambda v, u: (v * cos - u * sin + cy, v * sin + u * cos + cx)
    )


def deformable(image, a, box, offsets):
    scale, group, count = F(a["spatial_scale"]), a["group_size"], a["sample_per_part"]
    sides = (a["output_width"], a["output_height"])
    start = F([round_half_away(v) for v in box[:2]]) * scale - F(0.5)
    size = np.maximum(
        (F([round_half_away(v) for v in box[2:]]) + 1) * scale - F(0.5) - start, F(0.1)
    )
    classes = 1 if offsets is None else len(offsets) // 2
    planes = image.reshape(classes, -1, group, group, *image.shape[1:])

    def positions(klass, axis, index):
        step = size[axis] / F(sides[axis])
        base = torch.tensor(start[axis] + F(index[axis]) * step)
        if offsets is not None:
            x, y = (int(F(index[n]) / F(sides[n]) * F(offsets.shape[2 - n])) for n in range(2))
            base = base + offsets[2 * klass + axis, y, x].float() * a["trans_std"] * size[axis]
        every = (base + F(m) * (step / F(count)) for m in range(count))
        return [p for p in every if -0.5 <= p <= image.shape[2 - axis] - 0.5]

    def value(klass, i, j):
        plane = planes[klass, :, i * group // sides[1], j * group // sides[0]]
        columns = positions(klass, 0, (j, i))
        samples = [bilinear(plane, y, x) for y in positions(klass, 1, (j, i)) for x in columns]
        return torch.stack(samples or [plane[:, 0, 0] * 0]).mean(0)

    return bins(a, lambda i, j: torch.cat([value(klass, i, j) for klass in range(classes)]))


def moved_bins(image, a, box, offsets):
    """Each bin is that of aligned RoIAlign on a box that its offsets have moved."""
    ends = box * F(a["spatial_scale"]) - F(0.5)
    size = ends[2:] - ends[:2]
    step = size / F([a["output_width"], a["output_height"]])
    zero = image[:, 0, 0] * 0

    def positions(axis, i, j):
        start = offsets[axis, i, j].float() * a["gamma"] * size[axis] + ends[axis]
        count = a["sampling_ratio"] or math.ceil(step[axis])
        base = start + F((j, i)[axis]) * step[axis]
        return [base + F(k + 0.5) * step[axis] / F(count) for k in range(count)]

    def value(i, j):
        height, width = image.shape[1:]
        columns = positions(0, i, j)
        samples = [
            bilinear(image, y, x) if -1 <= y <= height and -1 <= x <= width else zero
            for y in positions(1, i, j)
            for x in columns
        ]
        return torch.stack(samples or [zero]).mean(0)

    return bins(a, value)


def unrounded(image, a, box, _offsets):
    start, end = box[:2] * F(a["spatial_scale"]), (box[2:] + 1) * F(a["spatial_scale"])
    step = (end - start) / F([a["output_width"], a["output_height"]])

    def value(i, j):
        left, top = np.floor(F([j, i]) * step + start).clip(0).astype(int)
        right, bottom = np.ceil(F([j + 1, i + 1]) * step + start).clip(0).astype(int)
        cells = image[:, top:bottom, left:right].flatten(1)
        return cells.max(1).values if cells.numel() and (end > start).all() else image[:, 0, 0] * 0

    return bins(a, value)


def crop(image, a, box, _offsets):
    def position(axis, index, count):
        first, last, limit = box[axis], box[axis + 2], F(image.shape[1 + axis] - 1)
        if count == 1:
            at = F(0.5) * (first + last) * limit
        elif index == count - 1:
            at = last * limit
        else:
            at = first * limit + F(index) * ((last - first) * limit / F(count - 1))
        if not 0 <= at <= limit:
            return None
        return round_half_away(at) if a["mode"] == "nearest" else at

    def value(i, j):
        y, x = position(0, i, a["output_height"]), position(1, j, a["output_width"])
        return (
            image[:, 0, 0] * 0 + a["extrapolation_value"]
            if None in (y, x)
            else bilinear(image, y, x)
        )

    return bins(a, value)


FORMULAS = {
    "RoIAlign": upright,
    "RoIAlignRotated": rotated,
    "RoIPoolUnrounded": unrounded,
    "DeformPSRoIPool": deformable,
    "DeformRoIPool": moved_bins,
    "CropAndResize": crop,
}


def by_formula(case, tensors):
    op, a, _ = case
    if op == "MultiScaleRoIAlignRotated":
        return rotated_pyramid(case, tensors)
    formula = FORMULAS[op]
    offsets = tensors[2] if "Deform" in op and len(tensors) > 2 else [None] * len(case.boxes)
    rows = [
        formula(tensors[0][int(image)].double(), a, box, offsets[n])
        for n, (image, box) in enumerate(zip(case.indices, case.coordinates, strict=True))
    ]
    channels = case.features.shape[1] // a.get("group_size", 1) ** 2
    return (
        torch.stack(rows)
        if rows
        else torch.zeros(0, channels, a["output_height"], a["output_width"])
    )


def rotated_pyramid(case, tensors):
    a, maps = case.attributes, tensors[1:]
    output = maps[0].new_zeros(
        len(case.boxes), maps[0].shape[1], a["output_height"], a["output_width"]
    )
    for n, (image, box) in enumerate(zip(case.indices, case.coordinates, strict=True)):
        area = box[2] * box[3]
        level = (F(a["level_areas"]) <= area).sum()
        if area >= 0 or len(maps) == 1:
            on_level = a | {"spatial_scale": a["spatial_scales"][level]}
            output[n] = rotated(maps[level][int(image)].double(), on_level, box, None)
    return output


def roi_align(features, rois, a, scale):
    if a["aligned"] and not a["sampling_ratio"]:
        # An inverted side has no samples, like an empty one, but makes torchvision fail.
        rois = torch.cat([rois[:, :3], rois[:, 3:].maximum(rois[:, 1:3])], 1)
    size = (a["output_height"], a["output_width"])
    return tv.roi_align(features, rois, size, scale, a["sampling_ratio"], bool(a["aligned"]))


def by_torchvision(case, tensors):
    op, a, _ = case
    size = (a["output_height"], a["output_width"])
    if op == "RoIAlign":
        return roi_align(*tensors, a, a["spatial_scale"])
    if op == "RoIPool":
        return tv.roi_pool(*tensors, size, a["spatial_scale"])
    if op == "PSRoIAlign":  # NaN for an empty grid
        return tv.ps_roi_align(*tensors, size, a["spatial_scale"], a["sampling_ratio"]).nan_to_num()
    if op == "PSRoIPool":
        return TruePSRoIPool.apply(*tensors, size, a["spatial_scale"])
    rois, *maps = tensors
    area = tv.box_area(rois[:, 1:])
    levels = (torch.tensor(a["level_areas"])[:, None] <= area).sum(0)
    output = maps[0].new_zeros(len(rois), maps[0].shape[1], *size)
    for level, scale in enumerate(a["spatial_scales"]):
        rows = (levels == level) & ((area >= 0) | (len(maps) == 1))
        output[rows] = roi_align(maps[level], rois[rows], a, scale)
    return output


class TruePSRoIPool(torch.autograd.Function):
    """torchvision's backward pass is the gradient of its forward pass on a map one cell smaller."""

    @staticmethod
    def forward(ctx, features, rois, size, scale):
        ctx.arguments, ctx.shape = (rois, size, scale), features.shape
        return tv.ps_roi_pool(features, rois, size, scale)

    @staticmethod
    def backward(ctx, incoming):
        gradient = incoming.new_zeros(ctx.shape)
        smaller = gradient[..., :-1, :-1].clone().requires_grad_()
        if smaller.numel():
            with torch.enable_grad():
                tv.ps_roi_pool(smaller, *ctx.arguments).backward(incoming)
            gradient[..., :-1, :-1] = smaller.grad
        return gradient, None, None, None


def expect(case, gradients=True):
    """The output, a seeded gradient for it, and the gradient of each input that has one."""
    tensors = [
        torch.tensor(array).requires_grad_(array.ndim == 4 and gradients) for array in case.inputs
    ]
    formula = (
        case.op in {*FORMULAS, "MultiScaleRoIAlignRotated"} - {"RoIAlign"}
        or case.attributes.get("mode") == "max"
    )
    output = (by_formula if formula else by_torchvision)(case, tensors).to(
        tensors[1 - case.boxes_at].dtype
    )
    incoming = (
        torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        .bfloat16()
        .to(output.dtype)
    )
    if output.requires_grad:
        output.backward(incoming)
    found = {
        n: (torch.zeros_like(t) if t.grad is None else t.grad).numpy()
        for n, t in enumerate(tensors)
        if t.requires_grad
    }
    return output.detach().numpy(), incoming.numpy(), found
