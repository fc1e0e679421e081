"""Models from timm and transformers, built from their configurations, each with one seeded batch.

The language models are only a few layers deep, so that many of them fit on one GPU and compile side by side.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import models


@dataclass(frozen=True)
class Task:
    """A model, and the loss of its batch through that model or a compiled form of it."""

    model: nn.Module
    loss: Callable[[Any], Tensor]


# Each takes the device, and the number by which the batch is divided.
TASKS: dict[str, Callable[[str, int], Task]] = {}


def _task(build: Callable[[str, int], Task]) -> None:
    TASKS[build.__name__] = build


def _classifier(name: str, batch: int, device: str, **options: Any) -> Task:
    import timm

    model = timm.create_model(name, **options).to(device, memory_format=torch.channels_last)
    images, classes = models.images(max(batch, 2), 224, device)
    images = images.contiguous(memory_format=torch.channels_last)
    return Task(model, lambda run: F.cross_entropy(run(images), classes))


def _language(model: Any, batch: int, length: int, device: str, **inputs: Any) -> Task:
    tokens, labels = models.text(max(batch, 1), length, model.config.vocab_size, device)
    return Task(model.to(device), lambda run: run(input_ids=tokens, labels=labels, **inputs).loss)


def small_qwen3(layers: int, **options: Any) -> Any:
    """Qwen3 0.6B's widths."""
    import transformers

    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    }
    config = transformers.Qwen3Config(
        num_hidden_layers=layers, head_dim=128, tie_word_embeddings=True, **sizes, **options
    )
    return transformers.Qwen3ForCausalLM(config)


@_task
def resnet(device: str, part: int) -> Task:
    return _classifier("resnet50", 96 // part, device)


@_task
def qwen3(device: str, part: int) -> Task:
    model = small_qwen3(4, vocab_size=32000)
    return _language(model, 4 // part, 2048 // max(1, part // 4), device, use_cache=False)


@_task
def convnext(device: str, part: int) -> Task:
    return _classifier("convnext_pico", 96 // part, device, drop_path_rate=0.1)


@_task
def mobilenet(device: str, part: int) -> Task:
    return _classifier("mobilenetv3_large_100", 96 // part, device)


@_task
def bert(device: str, part: int) -> Task:
    import transformers

    return _language(
        transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=4)), 24 // part, 512, device
    )


@_task
def t5(device: str, part: int) -> Task:
    import transformers

    config = transformers.T5Config(
        d_model=768, d_ff=3072, num_heads=12, num_layers=2, decoder_start_token_id=0
    )
    return _language(
        transformers.T5ForConditionalGeneration(config), 16 // part, 512, device, use_cache=False
    )


@_task
def vit(device: str, part: int) -> Task:
    return _classifier("vit_small_patch16_224", 96 // part, device, depth=6)


@_task
def gpt2(device: str, part: int) -> Task:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4))
    # It has none, and the warning about that would break the graph.
    model.loss_type = "ForCausalLM"
    return _language(model, 8 // part, 1024 // max(1, part // 8), device, use_cache=False)
