"""Times PyTorch's DistributedDataParallel on the models of keras_models.py."""

import itertools
import time

import torch
from model_sizes import (
    BLOCKS,
    CHANNELS,
    CLASSES,
    EPOCHS,
    HEADS,
    HIDDEN,
    LENGTH,
    ROWS_A_WORKER,
    SIDE,
    STEPS,
    WIDTH,
    WORDS,
)
from torch import nn


class MeanOverWords(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(1)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    blocks = [
        nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
        for _ in range(BLOCKS)
    ]
    head = MeanOverWords(), nn.Linear(WIDTH, CLASSES)
    words = torch.randint(WORDS, (ROWS_A_WORKER["transformer"], LENGTH))
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, *head), words


def convnet() -> tuple[nn.Module, torch.Tensor]:
    body = [
        layer
        for before, after in itertools.pairwise((3, *CHANNELS))
        for layer in (nn.Conv2d(before, after, 3, padding="same"), nn.ReLU(), nn.MaxPool2d(2))
    ]
    features = CHANNELS[-1] * (SIDE >> len(CHANNELS)) ** 2
    head = nn.Flatten(), nn.Linear(features, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES)
    return nn.Sequential(*body, *head), torch.rand(ROWS_A_WORKER["convnet"], 3, SIDE, SIDE)


def time_models() -> dict[str, float]:
    """Returns what its namesake in keras_models.py does. A lone worker runs the plain model."""
    torch.set_num_threads(1)
    found = {}
    for name, make in (("transformer", transformer), ("convnet", convnet)):
        model, x = make()
        if torch.distributed.get_world_size() > 1:
            model = nn.parallel.DistributedDataParallel(model)
        optimizer, labels = torch.optim.Adam(model.parameters()), torch.randint(CLASSES, (len(x),))
        ends = []
        for _ in range(EPOCHS):
            for _ in range(STEPS):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), labels).backward()
                optimizer.step()
            ends.append(time.perf_counter())
        found[name] = min(b - a for a, b in itertools.pairwise(ends)) / STEPS
        found[f"{name} bytes"] = 4 * sum(each.numel() for each in model.parameters())
    return found
