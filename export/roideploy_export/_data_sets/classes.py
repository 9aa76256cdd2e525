"""Finds which category of a data set each label of a model is."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings
from roideploy_export._data_sets.data_set import DataSet, Key, sorted_keys
from roideploy_export._io.class_names import is_background
from roideploy_export._io.text import composed, some

_UNUSED = "N/A"  # torchvision's name for the labels that COCO leaves out
# By id from 1, with an empty name for each that COCO leaves out.
_COCO_NAMES = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, ,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
, backpack, umbrella, , , handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite,
baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, , wine glass, cup, fork,
knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake,
chair, couch, potted plant, bed, , dining table, , , toilet, , tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, , book, clock, vase, scissors, teddy bear,
hair drier, toothbrush
"""


def _loosely(name: str) -> str:
    """Without case, spaces and underscores, or hyphens between letters."""
    return re.sub(r"[\s_]|(?<=[^\W\d])-(?=[^\W\d])", "", composed(name)).casefold()


def _some(names: Iterable[str]) -> str:
    return some([repr(name) for name in names], 5)


def _named_labels(names: Sequence[str], first_label: int) -> dict[int, str]:
    return {n: name for n, name in enumerate(names) if n >= first_label and name != _UNUSED}


def _things(labels: dict[int, str], settings: Settings) -> dict[int, str]:
    rules = settings.panoptic
    return {label: name for label, name in labels.items() if not rules or label < rules.things}


def coco_ids(settings: Settings) -> dict[int, int] | None:
    """By label, if the model's classes are COCO's."""
    ids = {name: n for n, name in enumerate(map(_loosely, _COCO_NAMES.split(",")), 1) if name}
    labels = _things(_named_labels(settings.class_names or (), settings.first_label), settings)
    if sorted(map(_loosely, labels.values())) != sorted(ids):
        return None
    return {label: ids[_loosely(name)] for label, name in labels.items()}


@dataclass(frozen=True)
class Classes:
    """How a model's labels meet a data set's categories."""

    model: str
    keys: dict[int, Key]  # by label
    names: dict[Key, str]  # of the categories that are scored
    known_labels: frozenset[int] | None  # any other is an error. None if any may be left out
    source: str  # of those

    def expect_known(self, labels: Array) -> None:
        if self.known_labels is not None and (others := set(labels.tolist()) - self.known_labels):
            raise ValueError(
                f"{self.model} gives the label {min(others)}, for which {self.source} has no "
                "class: name all of the model's classes with --classes FILE"
            )


def model_names(settings: Settings, given: Sequence[str] | None, model: str) -> Sequence[str]:
    own = settings.class_names or ()
    if not given:
        return own
    lacks_background = settings.first_label and not is_background(given[0])
    names = ["__background__", *given] if lacks_background else given
    if own and len(own) != len(names):
        raise ValueError(
            f"got {len(given)} class names, "
            f"but {model} has {len(own) - settings.first_label} classes"
        )
    return names


def _by_position(data: DataSet, settings: Settings, names: Sequence[str]) -> dict[int, Key] | None:
    """As the framework's own loader numbers the categories. None if the format does not say."""
    keys, first = list(data.categories), settings.first_label
    if data.format == "YOLO":
        count = max(map(int, keys), default=0) + 1
        labels = _named_labels(names, first) if names else range(first, first + min(count, 10**5))
        return {label: number for number, label in enumerate(labels)}
    if not data.is_one_file:
        return {first: keys[0]} if len(keys) == 1 else None
    if first:
        is_from_one = all(isinstance(key, int) and key > 0 for key in data.counts)
        return {key: key for key in keys if isinstance(key, int)} if is_from_one else None
    if not settings.rules.orders_classes_as_listed:
        keys = sorted_keys(keys)
    return dict(enumerate(sorted(keys, key=lambda key: not data.categories[key].is_thing)))


def _pair(
    data: DataSet, labels: Mapping[int, str], free: Iterable[Key], spell: Callable[[str], str]
) -> dict[int, Key]:
    """Of several categories with one name, that which has objects counts."""
    categories, own = defaultdict(list), defaultdict(set)
    for key in free:
        categories[spell(data.categories[key].name)].append(key)
    for name in labels.values():
        own[spell(name)].add(composed(name))
    pairs = {}
    for label, name in labels.items():
        keys = categories.get(spell(name), [])
        keys = [key for key in keys if data.counts[key]] or keys[-1:]
        if len(keys) > 1:
            spellings = dict.fromkeys(data.categories[key].name for key in keys)
            raise ValueError(f"{data.name} has two categories that are called {_some(spellings)}")
        if keys and len(rivals := own[spell(name)]) > 1:
            raise ValueError(
                f"{data.categories[keys[0]].name!r} of {data.name} could be any of the model's "
                f"{_some(sorted(rivals))}: spell it as one of them"
            )
        if keys:
            pairs[label] = keys[0]
    return pairs


def _by_name(data: DataSet, labels: Mapping[int, str]) -> dict[int, Key]:
    """An exact name comes first, unless its category is empty and another spelling's is not."""
    keys: dict[int, Key] = {}
    with_objects = [key for key in data.categories if data.counts[key]]
    for among in (with_objects, data.categories):
        for spell in (composed, _loosely):
            taken = set(keys.values())
            rest = {label: name for label, name in labels.items() if label not in keys}
            keys |= _pair(data, rest, [key for key in among if key not in taken], spell)
    return dict(sorted(keys.items()))


def _expect_same_classes(
    data: DataSet, labels: Mapping[int, str], keys: Mapping[int, Key], model: str, only_shared: bool
) -> None:
    """A category with no objects need not be the model's."""
    matched = set(keys.values())
    unknown = [name for label, name in labels.items() if label not in keys]
    missed = [
        c.name for key, c in data.categories.items() if data.counts[key] and key not in matched
    ]
    if (missed or (unknown and data.lists_its_classes)) and not (only_shared and keys):
        faults = {"only the model has": unknown, "only the annotations have": missed}
        listed = "; ".join(f"{fault} {_some(names)}" for fault, names in faults.items() if names)
        advice = "add --shared-classes to leave those out" if keys else "give --classes FILE"
        raise ValueError(
            f"the classes of {model} and {data.name} differ: {listed}. Rename them, or {advice}"
        )


def _expect_listed_order(data: DataSet, keys: Mapping[int, Key], model: str) -> None:
    matched = dict.fromkeys(keys.values())
    if (listed := [key for key in data.categories if key in matched]) != list(matched):
        raise ValueError(
            f"{model} names its classes in another order than {data.name}, which has "
            f"{_some(data.categories[key].name for key in listed)}. mmdetection numbers them as "
            "the training's annotation file lists them, whatever metainfo says: give that order "
            "to --classes FILE"
        )


def _expect_same_stuff(
    data: DataSet, settings: Settings, keys: Mapping[int, Key], model: str
) -> None:
    if data.segment_folder:
        things = settings.panoptic.things if settings.panoptic else math.inf
        for label, key in keys.items():
            category = data.categories.get(key)
            if category and category.is_thing != (label < things):
                raise ValueError(
                    f"{category.name!r} is {'a thing' if category.is_thing else 'stuff'} in "
                    f"{data.name}, but the label {label} of {model} is not: mend its isthing, or "
                    "name the model's classes with --classes FILE"
                )


def match_classes(
    data: DataSet, settings: Settings, model: str, given: Sequence[str] | None, only_shared: bool
) -> Classes:
    """By name where both have names. Those that are `given` replace the model's."""
    names = model_names(settings, given, model)
    labels = _named_labels(names, settings.first_label)
    if not data.segment_folder:
        labels = _things(labels, settings)
    elif (rules := settings.panoptic) and 0 < len(names) < rules.things + rules.stuff:
        raise ValueError(f"{model} has no names for its stuff: export it again with --classes FILE")
    if names and data.has_class_names:
        keys = _by_name(data, labels)
        _expect_same_classes(data, labels, keys, model, only_shared)
        has_all = data.format == "COCO" and len(keys) == len(labels)
        if settings.rules.orders_classes_as_listed and has_all and not given:
            _expect_listed_order(data, keys, model)
    elif (by_position := _by_position(data, settings, names)) is None:
        cause = (
            "count from 1, which the category ids"
            if data.is_one_file
            else "have an order, which the classes"
        )
        raise ValueError(
            f"{model} has no class names, and its labels {cause} of {data.name} do not: "
            "give --classes FILE"
        )
    else:
        keys = by_position
        if names and (beyond := set(data.counts) - set(keys.values())) and not only_shared:
            raise ValueError(
                f"{data.name} has the class {min(beyond)} and no names, and {model} has only "
                f"{len(labels)} classes: put their names in a classes.txt beside the labels"
            )
    _expect_same_stuff(data, settings, keys, model)
    categories = {key: data.categories[key] for key in keys.values() if key in data.categories}
    scored = {key: category.name for key, category in categories.items() if category.is_thing}
    if not data.has_class_names:
        scored = {key: labels.get(label, str(key)) for label, key in keys.items()}
    if given:
        return Classes(model, keys, scored, frozenset(range(len(names))), "--classes")
    known = None if names or only_shared else frozenset(keys)
    return Classes(model, keys, scored, known, data.name)
