"""What a detector needs outside its graph. It travels in the model's metadata."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from roideploy._detector.rules import RULES, Rules
from roideploy._photos.loading import WHITES, Loading, expect_choices

FORMAT_VERSION = 6
PHOTO_INPUT, THRESHOLD_INPUT = "image", "score_threshold"  # of an end-to-end graph
BOXES_INPUT, COUNT_INPUT = "given_boxes", "given_count"  # of a graph with no proposal network
HEAD_OUTPUTS = ("class_scores", "embeddings")  # which a graph has on request
SEMANTIC = "semantic"  # the output of a panoptic model, which has no row for each detection
_KEY, _NAMES_KEY = "roideploy.detector", "roideploy.class_names"

Size = tuple[int, int]  # height and width

_CHOICES = {
    "framework": tuple(RULES),
    # BGR reverses the first three channels. The last is grey in each of several.
    "channel_order": ("RGB", "BGR", "grey"),
    "resize": ("pytorch", "rounded", "pillow", "opencv", "none"),
    # Upright boxes, detectron2's rotated ones, and mmrotate's three.
    "box_convention": ("xyxy", "degrees", "le90", "le135", "oc"),
}


def _rounded_up(size: Sequence[int], least: Sequence[int] | None, divisor: int) -> Size:
    height, width = map(max, size, least or size)
    return -(-height // divisor) * divisor, -(-width // divisor) * divisor


def _with_usual_loader(settings: "Settings") -> "Settings":
    loader = settings.rules.usual_loader
    has_bands = loader == "any" and len(settings.mean) not in (1, 3)
    return dataclasses.replace(settings, loader="raw" if has_bands else loader)


@dataclass(frozen=True)
class Border:
    """Pixels that are added right of and below the resized photo, and count as part of it."""

    size: Sequence[int] | None  # the least height and width
    divisor: int
    pixel: Sequence[float]  # in the graph's channel order
    is_square: bool = False  # before the above apply. Formats up to 5 lack it


@dataclass(frozen=True)
class Panoptic:
    """How detections and the semantic head's classes are merged into segments."""

    things: int  # the classes of detections. The labels of stuff follow theirs
    stuff: int  # the head has a channel for each, and one for all things
    min_score: float  # of a detection that becomes a segment
    max_overlap: float  # the share of its mask that better ones may cover
    min_stuff_area: float  # in the photo's pixels


@dataclass(frozen=True)
class Settings:
    min_size: int
    max_size: int
    fixed_size: Sequence[int] | None  # height and width, in place of those two
    size_divisible: int
    mean: Sequence[float]  # of samples divided by `white`, in the graph's channel order
    std: Sequence[float]
    class_names: Sequence[str] | None = None  # by label
    max_batch: int | None = None  # of an engine
    # Format 1 has none of the rest, and means these defaults.
    framework: str = "torchvision"  # whose way it is to round sizes and to finish results
    channel_order: str = "RGB"
    resize: str = "pytorch"  # whose bilinear one. With "none", the sizes above are only usual ones
    border: Border | None = None
    padded_size: Sequence[int] | None = None  # the least height and width of the graph's input
    pad_value: float = 0.0  # after normalising
    mask_threshold: float = 0.5  # a negative one asks for probabilities, as uint8
    box_convention: str = "xyxy"
    # Formats 1 and 2 lack this.
    end_to_end: bool = False  # the graph itself prepares photos and finishes results by the above
    # Format 4 adds these. `Loading` explains the first three.
    loader: str = "any"
    exif: str | None = "apply"
    samples: str = "uint8"
    score_threshold: float | None = None  # below which the graph gives nothing, if that is known
    # Format 5 adds these.
    nms_threshold: float | None = None  # between detections, if that is known
    nms_across_classes: bool = False
    max_given_boxes: int | None = None  # in one run of a graph that takes the caller's boxes
    tile: Sequence[int] | None = None  # the height and width of the windows on a larger photo
    overlap: int = 0  # between those
    # Format 6 adds these.
    floors_sizes: bool = False  # whatever the framework usually does
    scale_factor: Sequence[float] | None = None  # of the height and width. Sizes are usual ones
    keeps_ratio: bool = False  # it then only fits the photo into the size that those give
    panoptic: Panoptic | None = None

    def __post_init__(self) -> None:
        expect_choices(self, _CHOICES)
        Loading(loader=self.loader, exif=self.exif, samples=self.samples)  # which checks those

    @property
    def rules(self) -> Rules:
        own = RULES[self.framework]
        return dataclasses.replace(own, rounds_sizes=False) if self.floors_sizes else own

    @property
    def limits_sizes(self) -> bool:
        """Otherwise the graph's input grows with the photo."""
        return self.resize != "none" and not self.scale_factor

    @property
    def loading(self) -> Loading:
        return Loading(self.photo_channels, self.loader, self.exif, self.samples, bool(self.tile))

    @property
    def white(self) -> int:
        return WHITES[self.samples]

    @property
    def channel_indices(self) -> list[int]:
        """For each channel of the graph's input, the photo's that it takes."""
        first = [2, 1, 0] if self.channel_order == "BGR" else []
        return [*first, *range(len(first), self.photo_channels)]

    @property
    def photo_dtype(self) -> str:
        """Of an end-to-end graph's input. TensorRT has no uint16."""
        return "uint8" if self.samples == "uint8" else "float32"

    @property
    def first_label(self) -> int:
        return self.rules.first_label

    @property
    def photo_channels(self) -> int:
        return 1 if self.channel_order == "grey" else len(self.mean)

    @property
    def is_rotated(self) -> bool:
        return self.box_convention != "xyxy"

    @property
    def box_columns(self) -> int:
        return 5 if self.is_rotated else 4

    @property
    def takes_boxes(self) -> bool:
        return self.max_given_boxes is not None

    @property
    def takes_photo_ratios(self) -> bool:
        return self.is_rotated and self.rules.suppresses_in_photo and not self.takes_boxes

    @property
    def clips_in_photo(self) -> bool:
        return self.rules.clips_in_photo and not self.takes_boxes

    @property
    def image_input(self) -> str:
        return PHOTO_INPUT if self.end_to_end else "images"

    def _scaled(self, height: int, width: int) -> Size:
        if self.fixed_size is not None:
            return self.fixed_size[0], self.fixed_size[1]
        return self.rules.scaled(height, width, self.min_size, self.max_size)

    def resized(self, height: int, width: int) -> Size:
        if not self.scale_factor:
            return self._scaled(height, width) if self.limits_sizes else (height, width)
        down, across = self.scale_factor
        size = max(int(height * down + 0.5), 1), max(int(width * across + 0.5), 1)
        return self.rules.scaled(height, width, *sorted(size)) if self.keeps_ratio else size

    def bordered(self, resized: Sequence[int]) -> Size:
        """What the graph gets as an image's size, and clips boxes to."""
        border = self.border or Border(None, 1, ())
        inner = [max(resized)] * 2 if border.is_square else resized
        return _rounded_up(inner, border.size, border.divisor)

    def padded(self, resized: Sequence[int]) -> Size:
        """The sides of the graph's input."""
        return _rounded_up(self.bordered(resized), self.padded_size, self.size_divisible)

    def usual_size(self) -> Size:
        """The graph's input for a wide 3:2 photo."""
        return self.padded(self._scaled(2000, 3000))

    def size_range(self) -> tuple[Size, Size]:
        """The least and the greatest sides of the graph's input."""
        least, greatest = self.fixed_size or (1, 1), self.fixed_size or (self.max_size,) * 2
        return self.padded(least), self.padded(greatest)

    def to_metadata(self) -> dict[str, str]:
        fields = dataclasses.asdict(self)
        # The names are an entry of their own, which an engine can do without.
        names = fields.pop("class_names")
        text = json.dumps({"format_version": FORMAT_VERSION, **fields})
        return {_KEY: text} | ({_NAMES_KEY: json.dumps(names)} if names else {})

    @staticmethod
    def from_metadata(metadata: Mapping[str, str]) -> "Settings | None":
        if _KEY not in metadata:
            return None
        try:
            fields = json.loads(metadata[_KEY])
            if (version := fields.pop("format_version")) in range(1, FORMAT_VERSION + 1):
                for name, kind in (("border", Border), ("panoptic", Panoptic)):
                    fields[name] = fields.get(name) and kind(**fields[name])
                names = json.loads(metadata.get(_NAMES_KEY, "null"))
                settings = Settings(**fields, class_names=names)
                return settings if version >= 4 else _with_usual_loader(settings)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"the model's {_KEY} metadata is damaged: {error}") from None
        raise ValueError(
            f"the detector has format version {version}, "
            f"but this roideploy reads up to {FORMAT_VERSION}; upgrade it"
        )
