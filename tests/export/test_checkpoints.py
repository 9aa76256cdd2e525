"""Finding a model's weights in checkpoints as training scripts write them."""

import dataclasses
import os
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from roideploy_export._torch.weights import Checkpoint, load_weights


class Net(nn.Module):
    def __init__(self, depth=2, bias=True):
        super().__init__()
        self.body = nn.Sequential(*(nn.BatchNorm2d(2) for _ in range(depth)))
        self.head = nn.Linear(2, 2, bias)


@dataclasses.dataclass
class Config:
    rate: float = 0.1


class Names(list):
    pass


def under(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


def compiled_in_part(model):
    return {k.replace("body.", "body._orig_mod."): v for k, v in model.state_dict().items()}


@pytest.fixture
def load(tmp_path):
    def load(content, key=None, into=None, **options):
        torch.save(content, tmp_path / "w.pt", **options)
        model = into or Net()
        load_weights(model, Checkpoint(tmp_path / "w.pt", key))
        return model.state_dict()

    return load


@pytest.mark.parametrize(
    "options",
    [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}],
    ids=["default", "protocol 4", "legacy"],
)
@pytest.mark.parametrize(
    "pack",
    [
        lambda net: {"state_dict": under("detector.", net) | {"mean": torch.ones(3)}},
        lambda net: under("a.module.b._orig_mod.", net),
        lambda net: torch.optim.swa_utils.AveragedModel(net).state_dict(),
        compiled_in_part,
        lambda net: [3, {"nets": [net.state_dict()]}],
        lambda net: {"model": net.state_dict(), "copy": net.state_dict()},
        lambda net: {"body": net.body.state_dict(), "head": net.head.state_dict()},
        lambda net: {"w": net.state_dict(), "classes": np.array(["cat"]), "set": {1}, "b": b"x"},
        lambda net: {"w": dict(net.state_dict(keep_vars=True)), "c": Config(), "n": Names("ab")},
        lambda net: {"model": net, "optimizer": torch.optim.Adam(net.parameters())},
        lambda net: net,
    ],
)
def test_the_weights_are_found(pack, options, load):
    net = Net()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(load(pack(net), **options), net.state_dict())


def test_a_wrapped_model_takes_plain_weights(load):
    net, wrapped = Net(), nn.DataParallel(Net())
    assert_close(load(net.state_dict(), into=wrapped), under("module.", net))


def test_two_sets_of_weights(load):
    plain, average = Net(), Net()
    content = {"ema": under("module.", average), "model": plain.state_dict()}
    with pytest.warns(
        UserWarning, match=r"fit: model, ema\.module\. It uses model; .*--weights-key"
    ):
        assert_close(load(content), plain.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(load(content, "ema"), average.state_dict())
        assert_close(load(content, "model"), plain.state_dict())
    with pytest.raises(ValueError, match=r"must name one of these: model, ema\.module"):
        load(content, "best")


def test_an_average_of_the_parameters_alone(load):
    plain, average = Net(), Net()
    plain.body[0].running_mean += 3
    content = {"ema": dict(average.named_parameters()), "trained": plain.state_dict()}
    with pytest.warns(UserWarning, match="fit: trained, ema"):
        assert_close(load(content), plain.state_dict())
    assert_close(load(content, "ema"), plain.state_dict() | content["ema"])


def test_extra_keys_are_named_and_those_of_another_architecture_are_refused(load):
    net = Net()
    with pytest.warns(UserWarning, match=r"no use for loss\.weight"):
        assert_close(load(net.state_dict() | {"loss.weight": torch.ones(1)}), net.state_dict())
    with pytest.raises(ValueError, match=r"also has body\.2\.weight"):
        load(Net(depth=3).state_dict())
    with pytest.raises(ValueError, match=r"also has head\.bias"):
        load(net.state_dict(), into=Net(bias=False))
    with pytest.raises(ValueError, match=r"lacks body\.1\.weight"):
        load(Net(depth=1).state_dict())


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_never_run(zipped, load, tmp_path):
    trace = str(tmp_path / "ran")
    making = Payload(os.mkdir, (trace,))
    payloads = [
        making,
        Payload(eval, (f"open({trace!r}, 'w')",)),
        Payload(pickle.loads, (pickle.dumps(making),)),
        Payload(torch.storage._load_from_bytes, (pickle.dumps(making),)),
        Payload(torch._tensor._rebuild_from_type_v2, (os.mkdir, torch.Tensor, (trace,), {})),
    ]
    net = Net()
    content = {"model": net.state_dict(), "extra": payloads}
    assert_close(load(content, _use_new_zipfile_serialization=zipped), net.state_dict())
    assert not os.path.exists(trace)


@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_archive_is_not_opened(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "w.pt")
    with pytest.raises(ValueError, match="is a TorchScript archive"):
        Checkpoint(tmp_path / "w.pt")


def test_a_checkpoint_that_holds_itself(load):
    net = Net()
    content = {"model": net.state_dict()}
    content["self"] = [content, content]
    assert_close(load(content), net.state_dict())


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "convert",
    [
        lambda tensor: tensor,
        lambda tensor: tensor.numpy(),
        lambda tensor: tensor.numpy().copy(order="F"),
        lambda tensor: tensor.numpy().astype(">f8")[()],
    ],
    ids=["tensors", "arrays", "columns first", "big-endian, and scalars"],
)
def test_a_plain_pickle(convert, protocol, tmp_path):
    class Remover:
        def __reduce__(self):
            return os.remove, (str(tmp_path / "w.pkl"),)

    net, into = Net(), Net()
    others = [Remover(), np.array([Remover()]), np.array(["text"]), np.zeros((0, 3))]
    content = {"model": {k: convert(v) for k, v in net.state_dict().items()}, "others": others}
    (tmp_path / "w.pkl").write_bytes(pickle.dumps(content, protocol))
    load_weights(into, Checkpoint(tmp_path / "w.pkl"))
    assert_close(into.state_dict(), net.state_dict())
    assert (tmp_path / "w.pkl").exists()


def test_a_pickle_that_is_cut_short(tmp_path):
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"weight": np.ones(100)}, 2)[:-40])
    with pytest.raises(ValueError, match="is damaged"):
        Checkpoint(tmp_path / "w.pkl")
