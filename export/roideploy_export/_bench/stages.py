"""Divides the time that ONNX Runtime spends on a model among a detector's stages.

It renames and fuses nodes, so the stages are told by the shape of the graph that it really runs:
by what comes before and after the poolings, the suppressions and the layers with weights.
"""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._runtime.runner import SessionRunner
from roideploy._runtime.session import CPU
from roideploy_export._check.tensors import Arrays
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._graph.roles import (
    feature_inputs,
    is_class_product,
    is_pooling,
    is_weight,
    nodes_within,
    sources,
)
from roideploy_export._graph.sessions import options_that_save
from roideploy_export._io.files import temporary_folder

STAGES = (
    RESIZE := "resize, in the graph",
    BACKBONE := "backbone and pyramid",
    PROPOSAL_HEAD := "proposal head",
    PROPOSALS := "choosing proposals",
    POOLING := "pooling",
    BOX_HEAD := "box head",
    DETECTIONS := "choosing detections",
    BRANCHES := "mask or keypoint head",
    REST := "rest of the graph",
)
_MAX_RUNS = 5


def _up_to(ends: Iterable[ir.Node]) -> set[ir.Node]:
    found, pending = set[ir.Node](), list(ends)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += filter(None, (value.producer() for value in sources(node)))
    return found


def _onwards(graph: ir.Graph, starts: Iterable[ir.Node]) -> set[ir.Node]:
    found = set(starts)
    for node in graph:
        if any(value.producer() in found for value in sources(node)):
            found.add(node)
    return found


def _suppresses(node: ir.Node) -> bool:
    return any(re.search("NMS|NonMaxSuppression", inner.op_type) for inner in nodes_within(node))


def _has_weights(node: ir.Node) -> bool:
    is_product = re.search("Conv|Gemm|MatMul", node.op_type)
    return bool(is_product) and (any(map(is_weight, node.inputs[1:])) or is_class_product(node))


def stage_of_each(graph: ir.Graph) -> dict[ir.Node, str]:
    poolings, layers = list(filter(is_pooling, graph)), set(filter(_has_weights, graph))
    after_pooling = _onwards(graph, poolings)
    suppressions = set(filter(_suppresses, graph))
    after_detections = _onwards(graph, suppressions & after_pooling)
    maps = filter(None, (value.producer() for node in poolings for value in feature_inputs(node)))
    early_layers = layers - after_pooling
    # A node is of the first stage that it leads to.
    ends = {
        RESIZE: _up_to(early_layers) - _onwards(graph, layers) if suppressions else set(),
        BACKBONE: _up_to(maps) - after_pooling,
        PROPOSAL_HEAD: _up_to(early_layers) if suppressions - after_pooling else set(),
        PROPOSALS: _up_to(suppressions - after_pooling),
        POOLING: set(poolings),
        BOX_HEAD: _up_to(layers & after_pooling - after_detections),
        DETECTIONS: _up_to(suppressions),
        BRANCHES: _up_to(layers & after_detections),
    }
    if not any(node.op_type in ("PrepareImages", "Resize", "Gather") for node in ends[RESIZE]):
        ends[RESIZE].clear()  # it only changes the layout or the type
    return {
        node: next((s for s, members in ends.items() if node in members), REST) for node in graph
    }


def stage_shares(path: str, examples: Sequence[Arrays], threads: int) -> dict[str, float]:
    """Of the graph's time on a CPU, in the order of the stages."""
    with temporary_folder() as folder:
        named, optimised = Path(folder, "named.onnx"), Path(folder, "optimised.onnx")
        save_model(passes.NameFixPass()(load_model(path)).model, named)
        options = options_that_save(optimised)
        options.intra_op_num_threads, options.enable_profiling = threads, True
        options.profile_file_prefix = str(Path(folder, "profile"))
        runner = SessionRunner(named, [CPU], options)
        for feeds in (examples[0], *examples[:_MAX_RUNS]):
            runner(feeds)
        events = json.loads(Path(runner.session.end_profiling()).read_bytes())
        stages = stage_of_each(load_model(optimised).graph)
    by_event = {f"{node.name}_kernel_time": stage for node, stage in stages.items()}
    warm_up = next(event for event in events if event["name"] == "model_run")
    timed = [
        e for e in events if e["name"] in by_event and e["ts"] > warm_up["ts"] + warm_up["dur"]
    ]
    overhead = max(min((event["dur"] for event in timed), default=0) - 1, 0)  # of the profiler
    by_node = defaultdict(list)
    for event in timed:
        by_node[event["name"]].append(event["dur"] - overhead)
    times: Counter[str] = Counter()
    for name, durations in by_node.items():  # a busy machine holds up a few nodes of each run
        times[by_event[name]] += statistics.median_high(durations)
    return {stage: times[stage] / times.total() for stage in STAGES if times[stage]}
