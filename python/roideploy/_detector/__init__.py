"""Runs an exported R-CNN on photos, with no PyTorch."""

import contextlib
import functools
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from PIL import Image

from roideploy._core.arrays import Array
from roideploy._detector import streams
from roideploy._detector.detections import Detections
from roideploy._detector.opening import open_detector
from roideploy._detector.pipeline import Pipeline, expect_count
from roideploy._detector.settings import Settings
from roideploy._detector.thresholds import ScoreThreshold
from roideploy._detector.tiles import Progress, Tile
from roideploy._photos import ENCODED, Photo
from roideploy._photos.large import can_be_sliced
from roideploy._runtime.session import Provider

_PHOTO_TYPES = (*ENCODED, Image.Image)


def _is_array(given: object) -> bool:
    return hasattr(given, "__array__") or hasattr(given, "__dlpack__") or can_be_sliced(given)


def _is_one_photo(given: object) -> bool:
    has_few_axes = _is_array(given) and len(getattr(given, "shape", ())) in (2, 3)
    return has_few_axes or isinstance(given, _PHOTO_TYPES)


def _expect_one_photo(given: object) -> None:
    if isinstance(given, io.IOBase):
        raise TypeError(
            "got an open file, but a Detector takes a photo: give its bytes or its path"
        )
    if isinstance(given, Iterable) and not (_is_one_photo(given) or _is_array(given)):
        raise TypeError(
            f"got a {type(given).__name__}, but a Detector takes one photo or a list of them: "
            "give other iterables to its `stream`"
        )


class Detector:
    """Runs a whole detector from `roideploy export` on photos, with no PyTorch.

    It resizes and normalises each photo as the model's framework does, runs the network, and gives
    the results in the photo's own pixels. A detector can be pickled unless it has `sess_options`,
    and the copy opens the same file anew.

    Args:
        path: The detector, as an ONNX file or a TensorRT engine.
        providers (Sequence[str | tuple[str, dict]] | None): ONNX Runtime's execution providers, as
            for `session`. The default is CUDA where that can be used, and else the CPU, where an
            int8 file for a CPU always stays. An engine ignores them, and runs on the first CUDA
            device.
        runtime: `"onnxruntime"`, `"openvino"` or `"tensorrt"`. The default is the first for an ONNX
            file, and the last for an engine. A file from `tune` has its own, unless you give
            `providers` or `sess_options`. OpenVINO runs any ONNX file of ours on the CPU, and takes
            no providers.
        precision: In OpenVINO, `"float32"` or `"bfloat16"`. The default is the first, unless `tune`
            chose the second.
        tf32: Whether the CUDA provider may multiply float32 as TF32, as for `session`. With an
            engine, False is an error, since its build settles that.
        threads: The number of CPU threads that each step uses, from resizing to pasting masks. The
            default is one for each core.
        score_threshold (float | dict[str | int, float] | None): A score from 0 to 1, below which
            detections are dropped before their masks are pasted. A dict gives one for each class
            that it has, by name or by label, and leaves the other classes alone. A score below the
            threshold that the file was exported with is an error.
        masks: `"dense"` gives each mask as an array of the photo's size. `"rle"` gives a list in
            COCO's run-length encoding, which pycocotools decodes and which is far smaller. None or
            `"none"` leaves the masks out. The default is the first, or with tiles the second.
        exif: `"apply"` turns each photo upright by its EXIF tag, and `"ignore"` takes it as it is
            stored. The default is the file's own rule.
        min_size: The length to which a photo's shorter side is resized, in place of the file's.
        max_size: The limit on its longer side, in place of the file's.
        tile (int | tuple[int, int] | None): The side, or the height and width, of the tiles in
            which a larger photo is searched, in the photo's pixels. The model resizes each as it
            does a photo. The default is none, unless `quantize` or `tune` had one. 0 is none.
        overlap: The pixels that neighbouring tiles share. The default is a fifth of a tile.
        progress (Callable[[int, int], None] | None): A function that is called after each tile,
            with the photo's tiles that are done and those that it has so far.
        sess_options (onnxruntime.SessionOptions | None): Further options for ONNX Runtime. An
            engine takes none.

    Attributes:
        class_names (list[str] | None): The name of each label, or None if the file has no names.
        box_convention (str): `"xyxy"` for upright boxes. For rotated ones it says what the angle
            means: detectron2's `"degrees"` run counter-clockwise, and mmrotate's `"le90"`,
            `"le135"` and `"oc"` are clockwise radians.

    Raises:
        FileNotFoundError: There is no such file.
        ModuleNotFoundError: The runtime is not installed.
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
        runtime: str | None = None,
        precision: str | None = None,
        tf32: bool = True,
        threads: int | None = None,
        score_threshold: ScoreThreshold | None = None,
        masks: str | None = "auto",
        exif: str | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        tile: Tile | None = None,
        overlap: int | None = None,
        progress: Progress | None = None,
        sess_options: Any = None,
    ) -> None:
        expect_count("threads", threads)
        if progress is not None and not callable(progress):
            raise TypeError(f"progress is {progress!r}, but must be a function such as print")
        running: dict[str, Any] = {"runtime": runtime, "precision": precision, "threads": threads}
        steps: dict[str, Any] = {"score_threshold": score_threshold, "masks": masks, "exif": exif}
        steps |= {"min_size": min_size, "max_size": max_size, "tile": tile, "overlap": overlap}
        self._arguments = os.path.abspath(path), providers
        self._options: dict[str, Any] = (
            running | steps | {"tf32": tf32, "progress": progress, "sess_options": sess_options}
        )
        keeps_sizes = min_size is None and max_size is None
        runner = open_detector(
            path, providers, tf32, sess_options, keeps_sizes=keeps_sizes, **running
        )
        self._pipeline = Pipeline(path, runner, threads=threads, **steps)
        self.class_names = list(self.settings.class_names or ()) or None
        self.box_convention = self.settings.box_convention

    @property
    def settings(self) -> Settings:
        """The fields of the file's metadata, with the options that replace some of them."""
        return self._pipeline.settings

    @property
    def file_threshold(self) -> float | None:
        """The score below which the file itself gives nothing, or None for an older engine."""
        return self._pipeline.file_threshold

    @property
    def providers(self) -> list[str]:
        """ONNX Runtime's execution providers that are in use, or none in another runtime."""
        return self._pipeline.runner.providers

    @property
    def uses_cuda_graph(self) -> bool:
        """Whether it replays a CUDA graph, as it does for a plain file of a fixed size on CUDA."""
        return self._pipeline.is_captured

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same file anew."""
        if self._options["sess_options"] is not None:
            raise TypeError(
                "a Detector with sess_options cannot be pickled: make one in each process instead"
            )
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return functools.partial(type(self), **self._options), self._arguments, state

    @overload
    def __call__(self, images: Photo, boxes: Any = None) -> Detections: ...
    @overload
    def __call__(
        self, images: list[Photo] | tuple[Photo, ...], boxes: Any = None
    ) -> list[Detections]: ...

    def __call__(
        self, images: Photo | list[Photo] | tuple[Photo, ...], boxes: Any = None
    ) -> Detections | list[Detections]:
        """Finds the objects in one photo, or in each of a list.

        A photo's results are `Detections`: a dict of NumPy arrays with a row for each of its N
        detections, best first. Positions are in the pixels that `read` gives, and that photo
        is H high and W wide.

        | key | type and shape | meaning |
        |---|---|---|
        |`boxes`|float32 `[N,4]`|x1, y1, x2, y2. Rotated ones are `[N,5]`: cx, cy, w, h, angle|
        |`scores`|float32 `[N]`|from 0 to 1|
        |`labels`|int64 `[N]`|from 1 for torchvision, and from 0 for the other frameworks|
        |`masks`|float32 `[N,1,H,W]`|torchvision's probabilities. The others give bool `[N,H,W]`|
        |`keypoints`|float32 `[N,K,3]`|x, y, and then 1 for torchvision or a score for detectron2|
        |`keypoints_scores`|float32 `[N,K]`|the heat maps' peaks, for torchvision alone|
        |`corners`|float32 `[N,4,2]`|x and y of each corner of a rotated box|
        |`class_scores`|float32 `[N,C]`|a column for each label, from 0|
        |`embeddings`|float32 `[N,E]`|the input of the last classifier|

        The last six are there only if the model has them. With `masks="rle"`, `masks` is a list of
        N dicts. A panoptic model also sets the attributes `segment_map` and `segments`.

        Args:
            images (str | os.PathLike | bytes | PIL.Image.Image | numpy.ndarray | list): A photo of
                any size, as `read` takes it. A list or tuple of any length runs in batches, and no
                photo's results depend on the others. `stream` takes other iterables. With
                tiles, a photo may also be anything that has a shape and can be sliced.
            boxes (numpy.ndarray | list | None): For a file from `export --given-boxes`, any number
                of boxes in the photo's pixels, or a list with those of each photo. The results have
                a row for each, in their order.

        Returns:
            (Detections | list[Detections]): The photo's results, or for a list each photo's.

        Raises:
            TypeError: It is neither a photo nor a list or tuple of them.
            ValueError: A photo cannot be read, or an array has another type or shape.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(images, boxes=boxes))
        _expect_one_photo(images)
        return next(self.stream([images], boxes=None if boxes is None else [boxes]))

    def read(self, photo: Photo) -> Array:
        """Loads a photo as the model's own pipeline does, before that resizes it.

        Args:
            photo (str | os.PathLike | bytes | PIL.Image.Image | numpy.ndarray): A path, a file's
                bytes, a Pillow image, or pixels such as RGB uint8 `[H,W,3]`. OpenCV's are BGR, so
                reverse their last axis first. Pixels may be on a CUDA device, in any array that has
                DLPack's `__dlpack__`.

        Returns:
            (numpy.ndarray): The pixels `[H,W,C]` in the model's own type. Results refer to these.

        Raises:
            ValueError: The photo cannot be read, or an array has another type or shape.

        Examples:
            >>> import roideploy
            >>> roideploy.Detector("model.onnx").read("photo.jpg").shape
            (480, 640, 3)
        """
        return self._pipeline.read(photo)

    @overload
    def stream(
        self,
        photos: Iterable[Photo],
        *,
        boxes: Iterable[Any] | None = None,
        read_ahead: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> Iterator[Detections]: ...
    @overload
    def stream(
        self,
        photos: Iterable[Photo],
        *,
        boxes: Iterable[Any] | None = None,
        read_ahead: int | None = None,
        return_exceptions: bool,
    ) -> Iterator[Detections | Exception]: ...

    def stream(
        self,
        photos: Iterable[Photo],
        *,
        boxes: Iterable[Any] | None = None,
        read_ahead: int | None = None,
        return_exceptions: bool = False,
    ) -> Iterator[Detections | Exception]:
        """Finds the objects in each photo of any iterable, even an endless one, in bounded memory.

        An error in a photo, or in the iterable, is raised after the results of all before it.

        Args:
            photos (Iterable): Photos, as `read` takes them.
            boxes (Iterable | None): Those of each photo, for a file that takes boxes.
            read_ahead: How many later photos may be taken before a photo's results are given. From
                1 up, reading, the network and finishing overlap. From 3 up, photos that resize to
                one shape share batches. The default is 15 for a list or another collection. For a
                generator it is 0, so that a camera's frame waits for no other. With tiles, the
                photos run in turn, and their tiles are read ahead.
            return_exceptions: Whether a photo that fails gives its error in place of its results,
                so that the stream goes on.

        Returns:
            (Iterator[Detections]): Each photo's results, in order.

        Raises:
            TypeError: `photos` is one photo, or is not iterable.
            ValueError: A photo cannot be read, or an array has another type or shape.

        Examples:
            >>> import pathlib, roideploy
            >>> detector = roideploy.Detector("model.onnx", masks=None)
            >>> for found in detector.stream(pathlib.Path().glob("*.jpg")):
            ...     print(found.photo_size, sorted(found))
            (480, 640) ['boxes', 'labels', 'scores']
        """
        if _is_one_photo(photos):
            raise TypeError(
                f"got one {type(photos).__name__}, but `stream` takes an iterable of photos, such "
                "as a list, a generator of frames, or a folder's Path.glob('*.jpg')"
            )
        expect_count("read_ahead", read_ahead, least=0)
        if self.settings.takes_boxes != (boxes is not None):
            raise ValueError(
                "the model has no proposal network, so give it boxes: detector(photo, boxes=...)"
                if boxes is None
                else "the model finds its own boxes: to give it yours, export it with --given-boxes"
            )
        if boxes is not None and not isinstance(boxes, Iterable):
            raise TypeError(f"boxes is {boxes!r}, but must have an array for each photo")
        if self.settings.tile:
            results = streams.in_tiles(self._pipeline, photos, self._options["progress"])
        else:
            results = streams.whole(self._pipeline, photos, boxes, read_ahead)
        return self._given(results, return_exceptions)

    def _given(
        self, results: streams.Outcomes[Detections], return_exceptions: bool
    ) -> Iterator[Detections | Exception]:
        with contextlib.closing(results):
            for result in results:
                if isinstance(result, Detections):
                    result.class_names = self.class_names  # which a user may have replaced
                elif not return_exceptions:
                    raise result
                yield result
