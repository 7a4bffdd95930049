"""Trains a small digit classifier with PyTorch, and exports it to ONNX in float.

Needs: pip install torch onnxscript scikit-learn
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
# The same images as in ../digits/held_out.npz.
HELD_OUT = 200
CALIBRATION = 100


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    model.eval()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    exported = torch.onnx.export(model, (example,), input_names=["image"], output_names=["digit"])
    proto = exported.model_proto
    # The exporter notes each node's Python stack, with this computer's paths.
    for node in proto.graph.node:
        node.ClearField("metadata_props")
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = torch.tensor(digits.images[order, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target[order])

    model = network()
    train(model, images[HELD_OUT:], labels[HELD_OUT:])
    accuracy = (model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean()
    print(f"Float accuracy on {HELD_OUT} held-out images: {accuracy:.1%}")

    export(model, images[:1], HERE / "digits.onnx")
    calibration = images[HELD_OUT : HELD_OUT + CALIBRATION].numpy()
    np.savez_compressed(HERE / "calibration.npz", image=calibration)


if __name__ == "__main__":
    main()
