from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import roideploy
from roideploy_export._commands.sources import source_of
from roideploy_export._commands.tune.recipes import Graphs, Recipe
from roideploy_export._commands.tune.replay import Replay
from roideploy_export._detectors.export import trace_detector
from roideploy_export._graph.model_file import save_model
from roideploy_export._torch.request import Request
from support.detectors import TALL


def assert_replay_follows_the_file(model, config):
    source = source_of(model.eval(), config, Request())

    def trace(description):
        return trace_detector(description, "torchscript", 18, False, source.patches).model

    description = source.describe()
    graphs = Graphs(description, trace(description), trace, None, True, 1)
    replay = Replay(description, graphs.plain(Recipe()), [TALL], 1)
    floors = np.linspace(0.01, 0.99, 981)
    floor = next(f for f in floors if replay.proposals(Recipe(floor=f)) < 20)
    for recipe in (Recipe(floor=floor), Recipe(idle_levels=1, proposals=3, each_level=7)):
        save_model(graphs.plain(recipe), Path("m.onnx"))
        found, (replayed,) = roideploy.Detector("m.onnx")(TALL), replay(recipe)
        assert 0 < found["scores"].sum() < replay(Recipe())[0]["scores"].sum()
        assert_allclose(replayed["scores"], found["scores"], atol=1e-4)
        assert_allclose(replayed["boxes"], found["boxes"], atol=0.1)
    unpooled = graphs.plain(Recipe(1, False, proposals=3, each_level=7))
    assert "stage.maps.0" not in {node.outputs[0].name for node in unpooled.graph}
    save_model(unpooled, Path("m.onnx"))
    assert len(roideploy.Detector("m.onnx")(TALL)["scores"])
