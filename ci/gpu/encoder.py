"""A text encoder as a .pt2 file. It is exported on the CPU, so its graph names that device."""

from pathlib import Path

import torch
from torch import nn

_WORDS, _HEAD_DIM = 1000, 64


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int, length: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, width), nn.Embedding(length, width)
        self.mix = nn.Conv1d(width, width, 3, padding=1)
        layer = nn.TransformerEncoderLayer(width, width // _HEAD_DIM, 4 * width, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        return self.layers(self.mix(x.mT).mT)


def save(folder: Path, *, layers: int, width: int, batch: int, length: int) -> Path:
    torch.manual_seed(0)
    ids, file = torch.randint(_WORDS, (batch, length)), folder / "encoder.pt2"
    torch.export.save(torch.export.export(Encoder(layers, width, length).eval(), (ids,)), file)
    return file
