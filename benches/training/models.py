"""The models, and seeded batches for them."""

from __future__ import annotations

import torch
import torch.nn.functional as F
import torchvision  # type: ignore[import-untyped]
from torch import Tensor, nn


class Classifier(nn.Module):
    """A network, by default ResNet-50, with its loss."""

    def __init__(self, network: nn.Module | None = None) -> None:
        super().__init__()
        self.network = network or torchvision.models.resnet50()

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        return F.cross_entropy(self.network(images), classes)


def images(count: int, side: int, device: str, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A batch for `Classifier`."""
    random = torch.Generator().manual_seed(seed)
    pixels = torch.randn(count, 3, side, side, generator=random)
    return pixels.to(device), torch.randint(1000, (count,), generator=random).to(device)


class Block(nn.Module):
    """Causal attention and a perceptron, each after a layer norm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.mix_in, self.mix_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.mix_in(self.norms[0](x)).split(x.shape[-1], -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix_out(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.down(F.gelu(self.up(self.norms[1](x)), approximate="tanh")))


class Gpt(nn.Module):
    """A decoder in the style of GPT-2, with its loss."""

    def __init__(self, words: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens: Tensor, following: Tensor) -> Tensor:
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1], device=tokens.device))
        logits = F.linear(self.norm(self.blocks(x)), self.words.weight)
        return F.cross_entropy(logits.flatten(0, 1), following.flatten())


def text(count: int, length: int, words: int, device: str, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A batch for `Gpt`."""
    tokens = torch.randint(words, (count, length + 1), generator=torch.Generator().manual_seed(seed))
    return tokens[:, :-1].contiguous().to(device), tokens[:, 1:].contiguous().to(device)
