"""Times deformable attention. Each peer runs both of its usual forms, and the faster one counts."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from roideploy._core.extras import is_installed
from roideploy._runtime.openvino import load as load_openvino
from roideploy_export._bench import contenders
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import OURS, Result, check, result_of, time_runtimes
from roideploy_export._bench.workloads import Array, AttentionWorkload
from roideploy_export._graph import nodes
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.tensor import FLOAT, Tensor, concat


def standard_model(arrays: Sequence[Array], stacked: bool) -> onnx.ModelProto:
    """With GridSample. It stacks all the samples, as the libraries do, or sums level by level."""
    builder, given = Builder(nodes.OPSET, ""), nodes.graph_inputs([arrays[0], *arrays[2:]])
    value, locations, weights = (Tensor(builder, v, FLOAT) for v in given)
    images, _, heads, depth = arrays[0].shape
    _, queries, _, levels, points = arrays[3].shape
    maps, grids, samples, start = images * heads, locations * 2 - 1, [], 0
    for level, (height, width) in enumerate(arrays[1].tolist()):
        cells = value.slice(start, start + height * width, 1)
        start += height * width
        planes = cells.transpose(0, 2, 3, 1).reshape(maps, depth, height, width)
        grid = grids.gather(level, 3).transpose(0, 2, 1, 3, 4).reshape(maps, queries, points, 2)
        samples.append(planes.apply("GridSample", grid))
    shares = weights.transpose(0, 2, 1, 3, 4).reshape(maps, 1, queries, levels * points)
    if stacked:
        sums = (concat(samples, 3) * shares).sum(3)
    else:
        parts = [
            (own * shares.columns(n * points, (n + 1) * points)).sum(3)
            for n, own in enumerate(samples)
        ]
        sums = sum(parts[1:], parts[0])
    output = sums.reshape(images, heads * depth, queries).transpose(0, 2, 1).named("output")
    graph = ir.Graph(
        given, [output.value], nodes=builder.nodes, opset_imports={"": nodes.OPSET}, name="peer"
    )
    return ir.to_proto(ir.Model(graph, ir_version=nodes.IR_VERSION))


def _in_openvino(model: onnx.ModelProto, arrays: Sequence[Array], threads: int) -> Contender:
    read = load_openvino().Core().read_model(model.SerializeToString())
    return contenders.in_openvino(read.get_result(), read.get_parameters(), arrays, threads)


def forward(workload: AttentionWorkload, threads: int, seconds: float) -> Result:
    arrays = workload.inputs()
    fed = [arrays[0], *arrays[2:]]
    every = {OURS: contenders.ours(workload.op, {}, arrays, threads)}
    for stacked in (True, False):
        model = standard_model(arrays, stacked)
        every[f"onnxruntime/{stacked}"] = contenders.in_session(model, fed, threads)
        if is_installed("openvino"):
            every[f"openvino/{stacked}"] = _in_openvino(model, fed, threads)
    if is_installed("torch"):
        from roideploy_export._bench import attention_pytorch

        every |= attention_pytorch.peers(arrays, threads)
    check(workload, every)
    return result_of(workload, threads, time_runtimes(every, threads, seconds))
