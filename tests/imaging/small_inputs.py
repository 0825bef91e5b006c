"""A tiny timm model and a directory of pictures, written to disk."""

import json

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

MEAN, STD = [0.2, 0.4, 0.6], [0.3, 0.2, 0.1]


def save_model(directory, architecture="test_resnet", seed=0, **model_args):
    """Save a tiny model with non-trivial batch statistics, and return it in evaluation mode."""
    torch.manual_seed(seed)
    model = timm.create_model(architecture, num_classes=0, **model_args)
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32))
    preprocessing = {**model.pretrained_cfg, "input_size": [3, 32, 32], "mean": MEAN, "std": STD}
    preprocessing["interpolation"] = "bicubic"
    config = {"architecture": architecture, "num_classes": 0, "model_args": model_args}
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps({**config, "pretrained_cfg": preprocessing}))
    save_file(model.state_dict(), directory / "model.safetensors")
    return model.eval()


def write_pixel_world(directory):
    """Write 12 random pictures of two classes under `directory`, and return the `world` section."""
    rng = np.random.default_rng(0)
    for index in range(12):
        file = directory / "photos" / "ab"[index % 2] / f"{index:02}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 24, 3), dtype=np.uint8)).save(file)
    return {"kind": "pixels", "folder": str(directory / "photos"), "size": 16}
