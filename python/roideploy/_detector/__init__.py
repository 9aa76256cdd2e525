"""Runs an exported R-CNN on photos, with no PyTorch."""

import functools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy._detector.inputs import prepare
from roideploy._detector.results import finish
from roideploy._detector.settings import THRESHOLD_INPUT, Settings, Size
from roideploy._photos import Photo, as_pixels
from roideploy._runtime.runner import SessionRunner, open_model
from roideploy._runtime.session import CUDA, Provider, default_providers, with_options
from roideploy._runtime.tensorrt.plan import is_engine

Detections = dict[str, Any]

_MAX_BATCH = 4  # unless an engine has its own
_MAX_WAITING = 12  # photos that are prepared, and wait for others of their shape


class _Prepared(NamedTuple):
    place: int  # in the list
    size: Size  # of the photo
    feeds: dict[str, Array]


def for_changing_shapes(providers: Sequence[Provider]) -> list[Provider]:
    """The CUDA provider plans each convolution again at each change of shape, so do it quickly."""
    quick = {"cudnn_conv_algo_search": "HEURISTIC"}
    return [(name, quick | own if name == CUDA else own) for name, own in with_options(providers)]


def _session_options() -> Any:
    options = require("onnxruntime").SessionOptions()
    # It would take a second block of memory for a shape's second run, which is no faster.
    options.enable_mem_pattern = False
    return options


def _expect_options(threads: Any, score_threshold: Any, masks: Any) -> None:
    if threads is not None and not (isinstance(threads, numbers.Integral) and int(threads) > 0):
        raise ValueError(f"threads is {threads!r}, but must be a whole number above 0")
    is_share = isinstance(score_threshold, numbers.Real) and 0 <= float(score_threshold) <= 1
    if score_threshold is not None and not is_share:
        raise ValueError(f"score_threshold is {score_threshold!r}, but must be from 0 to 1")
    if masks not in ("dense", "rle"):
        raise ValueError(f"masks is {masks!r}, but must be 'dense' or 'rle'")


class Detector:
    """Runs a whole detector from `roideploy export` on photos, with no PyTorch.

    It resizes and normalises each photo as the model's framework does, runs the network, and gives
    the results in the photo's own pixels. A detector can be pickled unless it has `sess_options`,
    and the copy opens the same file anew.

    Args:
        path: The detector, as an ONNX file or a TensorRT engine.
        providers (Sequence[str | tuple[str, dict]] | None): ONNX Runtime's execution providers, as
            for `session`. The default is CUDA where that can be used, and else the CPU. An engine
            ignores them, and runs on the first CUDA device.
        tf32: Whether the CUDA provider may multiply float32 as TF32, as for `session`. With an
            engine, False is an error, since its build settles that.
        threads: The number of CPU threads that ONNX Runtime uses. The default is one for each core.
        score_threshold: A score from 0 to 1. Detections below it are dropped before their masks are
            pasted. One below the model's own threshold brings no more detections.
        masks: `"dense"` gives each mask as an array of the photo's size. `"rle"` gives a list in
            COCO's run-length encoding, which pycocotools decodes and which is far smaller.
        sess_options (onnxruntime.SessionOptions | None): Further options for ONNX Runtime. An
            engine takes none.

    Attributes:
        class_names (list[str] | None): The name of each label, or None if the file has no names.
        box_convention (str): `"xyxy"` for upright boxes. For rotated ones it says what the angle
            means: detectron2's `"degrees"` run counter-clockwise, and mmrotate's `"le90"`,
            `"le135"` and `"oc"` are clockwise radians.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file is not a detector from `roideploy export`, or an option is wrong.
        RuntimeError: The engine cannot be loaded here, or none of the providers can be used.

    Examples:
        >>> import roideploy
        >>> detector = roideploy.Detector("model.onnx", score_threshold=0.5)  # a Mask R-CNN
        >>> found = detector("photo.jpg")
        >>> sorted(found)
        ['boxes', 'labels', 'masks', 'scores']
        >>> len(detector(["photo.jpg", roideploy.read_photo("photo.jpg")]))
        2
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        providers: Sequence[Provider] | None = None,
        *,
        tf32: bool = True,
        threads: int | None = None,
        score_threshold: float | None = None,
        masks: str = "dense",
        sess_options: Any = None,
    ) -> None:
        _expect_options(threads, score_threshold, masks)
        self._arguments = os.path.abspath(path), providers
        self._options: dict[str, Any] = {
            "threads": threads,
            "score_threshold": score_threshold,
            "masks": masks,
        }
        self._options |= {"tf32": tf32, "sess_options": sess_options}
        self._score_threshold, self._as_runs = score_threshold, masks == "rle"
        if not is_engine(path):
            providers = for_changing_shapes(providers or default_providers())
            sess_options = sess_options or _session_options()
            if threads:
                sess_options.intra_op_num_threads = int(threads)
        elif sess_options is not None:
            raise ValueError(f"{path} is an engine, and sess_options are for ONNX Runtime")
        model = open_model(path, providers, tf32, sess_options)
        settings = Settings.from_metadata(model.metadata)
        if settings is None:
            raise ValueError(f"{path} is not a detector from `roideploy export`")
        self._settings, self._dtype = settings, model.dtypes[settings.image_input]
        self._runner = model
        self._plans_each_shape, self._optional_feeds = False, {}
        if isinstance(model, SessionRunner):
            self._plans_each_shape = CUDA in model.session.get_providers()
            optional = [given.name for given in model.session.get_overridable_initializers()]
            if score_threshold and THRESHOLD_INPUT in optional:
                self._optional_feeds = {THRESHOLD_INPUT: np.array(score_threshold, np.float32)}
        self.class_names = list(settings.class_names) if settings.class_names else None
        self.box_convention = settings.box_convention

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same file anew."""
        if self._options["sess_options"] is not None:
            raise TypeError(
                "a Detector with sess_options cannot be pickled: make one in each process instead"
            )
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return functools.partial(type(self), **self._options), self._arguments, state

    @overload
    def __call__(self, images: Photo) -> Detections: ...
    @overload
    def __call__(self, images: list[Photo] | tuple[Photo, ...]) -> list[Detections]: ...

    def __call__(
        self, images: Photo | list[Photo] | tuple[Photo, ...]
    ) -> Detections | list[Detections]:
        """Finds the objects in one photo, or in each of a list.

        A photo's results are a dict of NumPy arrays with a row for each of its N detections, best
        first. Positions are in the pixels of the upright photo, which is H high and W wide.

        | key | type and shape | meaning |
        |---|---|---|
        |`boxes`|float32 `[N,4]`|x1, y1, x2, y2. Rotated ones are `[N,5]`: cx, cy, w, h, angle|
        |`scores`|float32 `[N]`|from 0 to 1|
        |`labels`|int64 `[N]`|from 1 for torchvision, and from 0 for the other frameworks|
        |`masks`|float32 `[N,1,H,W]`|torchvision's probabilities. The others give bool `[N,H,W]`|
        |`keypoints`|float32 `[N,K,3]`|x, y, and then 1 for torchvision or a score for detectron2|
        |`keypoints_scores`|float32 `[N,K]`|the heat maps' peaks, for torchvision alone|
        |`corners`|float32 `[N,4,2]`|x and y of each corner of a rotated box|

        The last four are there only if the model has them. With `masks="rle"`, `masks` is a list of
        N dicts.

        Args:
            images (str | os.PathLike | PIL.Image.Image | numpy.ndarray | list): A photo of any
                size, as a path, a Pillow image or RGB uint8 pixels `[H,W,3]`. OpenCV's are BGR, so
                reverse their last axis first. A list or tuple of any length runs in batches, and no
                photo's results depend on the others.

        Returns:
            (dict | list[dict]): The photo's results, or for a list each photo's, in order.

        Raises:
            ValueError: A photo cannot be read, or an array has another type or shape.
        """
        if not isinstance(images, list | tuple):
            return self([images])[0]
        found: dict[int, Detections] = {}
        for batch in self._batches(images):
            found.update(self._detect(batch))
        return [found[place] for place in range(len(images))]

    def _batches(self, photos: Iterable[Photo]) -> Iterator[list[_Prepared]]:
        """Each of one shape, so that no photo's results depend on the others."""
        limit = self._settings.max_batch or _MAX_BATCH
        waiting: dict[tuple[int, ...], list[_Prepared]] = {}
        for place, photo in enumerate(photos):
            pixels = as_pixels(photo, self._settings.loading)
            feeds, size = self._prepare(pixels), (pixels.shape[0], pixels.shape[1])
            shape = next(iter(feeds.values())).shape
            waiting.setdefault(shape, []).append(_Prepared(place, size, feeds))
            counts = {shape: len(batch) for shape, batch in waiting.items()}
            if max(counts.values()) == limit or sum(counts.values()) >= max(_MAX_WAITING, limit):
                yield waiting.pop(max(counts, key=counts.__getitem__))
        yield from waiting.values()

    def _detect(self, batch: Sequence[_Prepared]) -> Iterator[tuple[int, Detections]]:
        feeds = {name: np.concatenate([p.feeds[name] for p in batch]) for name in batch[0].feeds}
        outputs = self._runner(feeds | self._optional_feeds)
        for n, photo in enumerate(batch):
            yield photo.place, self._finish(outputs, n, photo.size)

    def _prepare(self, pixels: Array) -> dict[str, Array]:
        """From one photo's uint8 [H,W,C] to what `_runner` takes."""
        return prepare(self._settings, [pixels], self._dtype)

    def _finish(self, outputs: Mapping[str, Array], n: int, size: Size) -> Detections:
        """From row `n` of what `_runner` gave, for a photo of that height and width."""
        scores = outputs["scores"][n, : outputs["count"][n]].astype(np.float32)
        kept = np.flatnonzero(scores >= np.float32(self._score_threshold or -np.inf))
        rows = {name: values[n, kept] for name, values in outputs.items() if name != "count"}
        return finish(self._settings, rows, size, self._as_runs)
