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

from roideploy_export._torch.weights import Checkpoint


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
    def load(content, key=None, into=None, allow_unused=False, **options):
        torch.save(content, tmp_path / "w.pt", **options)
        model = into or Net()
        Checkpoint(tmp_path / "w.pt", key, allow_unused).load(model)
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
        lambda net: {"state_dict": under("detector.", net) | {"steps": torch.tensor(3)}},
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
    with pytest.raises(ValueError, match=r"sets of weights: ema\.module, model\. .*--weights-key"):
        load(content)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(load(content, "ema"), average.state_dict())
        assert_close(load(content, "model"), plain.state_dict())
    with pytest.raises(ValueError, match=r"must name one of these: ema\.module, model"):
        load(content, "best")


def test_an_average_of_the_parameters_alone(load):
    plain, average = Net(), Net()
    plain.body[0].running_mean += 3
    content = {"ema": dict(average.named_parameters()), "trained": plain.state_dict()}
    with pytest.raises(ValueError, match="weights: trained, ema"):
        load(content)
    assert_close(load(content, "ema"), plain.state_dict() | content["ema"])


@pytest.mark.parametrize(
    "name", ["ema", "model_ema", "ema_state_dict", "EMAWeights", "swa_model", "avg"]
)
def test_an_average_of_the_layers_that_were_not_frozen(name, load):
    plain, average = Net(), under("head.", Net().head)
    content = {"model": plain.state_dict(), name: average}
    with pytest.raises(ValueError, match=f"weights: model, {name}"):
        load(content)
    assert_close(load(content, name), plain.state_dict() | average)


def test_an_average_whose_tensors_have_no_names(load):
    plain = Net()
    content = {"model": plain.state_dict(), "ema": {"shadow_params": [*Net().parameters()]}}
    with pytest.raises(ValueError, match="weights: model, ema"):
        load(content)
    with pytest.raises(ValueError, match=r"tensors of ema.* have no names"):
        load(content, "ema")
    assert_close(load(content, "model"), plain.state_dict())


def test_an_average_within_the_models_own_keys(load):
    plain, average = Net(), Net()
    content = plain.state_dict() | under("ema.", average)
    assert_close(load(content, "."), plain.state_dict())
    assert_close(load(content, "ema"), average.state_dict())


def test_a_layer_that_is_called_ema_is_no_second_set(load):
    def with_attention():
        return nn.ModuleDict({"body": Net(), "ema": nn.Conv2d(2, 2, 1)})

    state = with_attention().state_dict()
    assert_close(load({"model": state}, into=with_attention()), state)


@pytest.mark.parametrize(
    "pack",
    [
        lambda net, stem: net.state_dict() | under("stem.", stem),
        lambda net, stem: {"state_dict": under("net.", net) | under("stem.", stem)},
        lambda net, stem: nn.ModuleDict({"stem": stem, "net": net}),
    ],
    ids=["within", "beside", "in a pickled wrapper"],
)
def test_a_trained_layer_is_not_dropped(pack, load):
    net = Net()
    content = pack(net, nn.Conv2d(2, 2, 1))
    with pytest.raises(ValueError, match=r"no place for .*stem\.weight.*--allow-unused-weights"):
        load(content)
    assert_close(load(content, allow_unused=True), net.state_dict())


@pytest.mark.parametrize("wrap", [lambda net: net, torch.compile])
def test_a_pickled_module_brings_its_constants(wrap, load):
    trained, model = Net(), Net()
    for net, gain in ((trained, 3.0), (model, 1.0)):
        net.head.register_buffer("gain", torch.full((2,), gain), persistent=False)
        net.config = Config(rate=gain)
        net.config.itself = net.config
    load(wrap(trained), into=model)
    assert (model.head.gain.tolist(), model.config.rate) == ([3, 3], 3)


@pytest.mark.parametrize("function", [nn.functional.silu, torch.tanh])
def test_a_pickled_module_with_another_function(function, load):
    trained, model = Net(), Net()
    trained.activation = model.activation = function
    load(trained, into=model)
    model.activation = torch.relu
    with pytest.raises(ValueError, match=f"activation is {function.__name__} there, and relu"):
        load(trained, into=model)


def test_a_pickled_module_brings_its_settings(load):
    def build(eps, stride, slope):
        return nn.Sequential(
            nn.BatchNorm2d(2, eps), nn.Conv2d(2, 2, 1, stride), nn.LeakyReLU(slope)
        )

    trained, model, x = (
        build(0.5, 2, np.float64(0.3)).eval(),
        build(1e-5, 1, 0.01),
        torch.randn(1, 2, 4, 4),
    )
    load({"epoch": 3, "model": nn.DataParallel(trained)}, into=model)
    assert_close(model.eval()(x), trained(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: net.__setitem__(1, nn.GELU()), r"model\.1 is a GELU there, and a ReLU"),
        (lambda net: net.append(nn.Tanh()), r"model\.2 is only there"),
        (lambda net: net[0].register_forward_hook(print), r"model\.0 has a hook there"),
        (lambda net: setattr(net[1], "forward", torch.tanh), r"model\.1\.forward is replaced"),
    ],
)
def test_a_pickled_module_with_other_code_is_refused(change, message, load):
    trained, model = (nn.Sequential(nn.Linear(2, 2), nn.ReLU()) for _ in range(2))
    change(trained)
    with pytest.raises(ValueError, match=message):
        load(trained, into=model)


def test_the_keys_of_another_architecture_are_refused(load):
    net = Net()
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
    Checkpoint(tmp_path / "w.pkl").load(into)
    assert_close(into.state_dict(), net.state_dict())
    assert (tmp_path / "w.pkl").exists()


def test_a_pickle_that_is_cut_short(tmp_path):
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"weight": np.ones(100)}, 2)[:-40])
    with pytest.raises(ValueError, match="is damaged"):
        Checkpoint(tmp_path / "w.pkl")
