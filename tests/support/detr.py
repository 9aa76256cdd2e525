"""Models of transformers that have deformable attention, with seeded weights."""

import torch
import transformers
from torch import nn

LAYERS = {"encoder_layers": 1, "decoder_layers": 2}


def resnet(small, **options):
    narrow = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4}
    return options | (narrow if small else {})


def deformable_detr(small, **options):
    backbone = transformers.ResNetConfig(**resnet(small, out_indices=[2, 3, 4]))
    narrow = LAYERS | {
        "d_model": 32,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
        "num_queries": 9,
    }
    given = options | (narrow if small else {})
    config = transformers.DeformableDetrConfig(backbone_config=backbone, **given)
    return transformers.DeformableDetrForObjectDetection(config)


def grounding_dino():
    swin = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "out_indices": [2, 3, 4]}
    text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1100}
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(window_size=2, **swin),
        text_config=transformers.BertConfig(intermediate_size=16, **text),
        **LAYERS | {"d_model": 32, "encoder_ffn_dim": 32, "num_queries": 9, "max_text_len": 8},
    )
    return transformers.GroundingDinoForObjectDetection(config)


REAL_TIME = LAYERS | {
    "d_model": 32,
    "encoder_hidden_dim": 32,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "encoder_in_channels": [16, 16, 32],
    "decoder_in_channels": [32] * 3,
    "num_queries": 9,
}


def real_time(config, model, **options):
    def make(small):
        backbone = transformers.RTDetrResNetConfig(**resnet(small, out_indices=[2, 3, 4]))
        given = options | (REAL_TIME if small else {})
        return getattr(transformers, model)(
            getattr(transformers, config)(backbone_config=backbone, **given)
        )

    return make


def mask2former(small):
    backbone = transformers.ResNetConfig(**resnet(small, out_indices=[1, 2, 3, 4]))
    narrow = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "num_queries": 9}
    narrow |= {"encoder_layers": 1, "decoder_layers": 2, "encoder_feedforward_dim": 32}
    config = transformers.Mask2FormerConfig(backbone_config=backbone, **narrow if small else {})
    return transformers.Mask2FormerForUniversalSegmentation(config)


FAMILIES = {
    "deformable-detr": deformable_detr,
    "rt-detr": real_time("RTDetrConfig", "RTDetrForObjectDetection"),
    "rt-detr-v2": real_time("RTDetrV2Config", "RTDetrV2ForObjectDetection"),
    "d-fine": real_time("DFineConfig", "DFineForObjectDetection", decoder_n_points=[3, 6, 3]),
    "mask2former": mask2former,
}


class Results(nn.Module):
    """Only what a user keeps."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        found = self.model(pixel_values)
        names = ("logits", "pred_boxes", "class_queries_logits", "masks_queries_logits")
        return {name: found[name] for name in names if name in found}


def measure_once(norm, inputs):
    norm.running_var[:], norm.running_mean[:] = torch.var_mean(inputs[0], (0, 2, 3))
    norm._forward_pre_hooks.clear()


@torch.no_grad()
def randomised(model):
    """Many layers start as zeros, under which a fault would not show."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.normal_(0, 0.5 * layer.in_features**-0.5)
        elif isinstance(layer, nn.Conv2d):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
    return model.eval()


@torch.no_grad()
def seeded(family, small=True, size=(64, 96)):
    """The model, whose norms have their true statistics, and a picture."""
    torch.manual_seed(0)
    model, pixels = FAMILIES[family](small), torch.randn(1, 3, *size)
    for layer in randomised(model).modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
        elif "FrozenBatchNorm" in type(layer).__name__:
            layer.register_forward_pre_hook(measure_once)
    model.train()(torch.randn(2, 3, *size))
    return Results(model).eval(), pixels
