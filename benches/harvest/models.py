"""The models, at their published widths and a batch that one GPU trains on, but only about two layers deep.

Each is built on the meta device from its configuration. Its tensors then get addresses that nothing touches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffusers
import timm
import torch
import torch.nn.functional as F
import transformers
from diffusers.models.autoencoders.vae import Decoder
from torch import Tensor, nn
from transformers.utils.output_capturing import maybe_install_capturing_hooks

Step = Callable[[], Tensor]

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
DEPTH = 2


@dataclass(frozen=True)
class Model:
    half: str
    name: str
    summary: str
    # Gives the function that computes the loss of one batch.
    build: Callable[[], Step]
    autocast: torch.dtype | None


MODELS: list[Model] = []


def _model(half: str, autocast: torch.dtype | None = None) -> Callable[[Callable[[], Step]], None]:
    return lambda build: MODELS.append(Model(half, build.__name__, build.__doc__ or "", build, autocast))


def _made(construct: Callable[[], nn.Module], dtype: torch.dtype = F32, channels_last: bool = False) -> Any:
    with torch.device("meta"):
        module: Any = construct()
    for parameter in module.parameters():
        layout = torch.channels_last if channels_last and parameter.ndim == 4 else torch.preserve_format
        parameter.data = parameter.data.to(dtype, memory_format=layout)
    module.to_empty(device="cpu").train()
    if isinstance(module, transformers.PreTrainedModel):
        module.tie_weights()
    return module


def _integers(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64)


def _images(*shape: int, dtype: torch.dtype = F32) -> Tensor:
    return torch.empty(shape, dtype=dtype, memory_format=torch.channels_last)


def _decoder(config: Any, batch: int, tokens: int, dtype: torch.dtype, attention: str = "sdpa") -> Step:
    construct = transformers.AutoModelForCausalLM.from_config
    model = _made(lambda: construct(config, attn_implementation=attention), dtype)
    # GPT-2 has none, and the warning about that would break the graph.
    model.loss_type = "ForCausalLM"
    ids, labels = _integers(batch, tokens), _integers(batch, tokens)
    return lambda: model(input_ids=ids, labels=labels, use_cache=False).loss


def _classifier(name: str, batch: int, stages: Callable[[Any], Any], **options: Any) -> Step:
    """`stages` gives the model's sequences of blocks, which are cut short."""
    model = _made(lambda: timm.create_model(name, **options), channels_last=True)
    for blocks in stages(model):
        del blocks[DEPTH:]
    images, labels = _images(batch, 3, 224, 224), _integers(batch)
    return lambda: F.cross_entropy(model(images), labels)


@_model("fit")
def llama() -> Step:
    """Llama 3 8B in bf16, on 2 sequences of 2,048 tokens"""
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_attention_heads=32,
        num_key_value_heads=8,
        num_hidden_layers=DEPTH,
        rms_norm_eps=1e-5,
    )
    return _decoder(config, 2, 2048, BF16)


@_model("fit", autocast=BF16)
def gpt2() -> Step:
    """GPT-2 large under bf16 autocast, on 8 sequences of 1,024 tokens"""
    return _decoder(transformers.GPT2Config(n_embd=1280, n_head=20, n_layer=DEPTH), 8, 1024, F32)


@_model("fit", autocast=BF16)
def t5() -> Step:
    """T5 1.1 base under bf16 autocast with unfused attention, on 32 pairs of 512 and 114 tokens"""
    config = transformers.T5Config(
        d_model=768,
        d_ff=2048,
        num_heads=12,
        num_layers=DEPTH,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
        attn_implementation="eager",
    )
    model = _made(lambda: transformers.T5ForConditionalGeneration(config))
    ids, mask, answer, labels = _integers(32, 512), _integers(32, 512), _integers(32, 114), _integers(32, 114)
    return lambda: model(ids, mask, decoder_input_ids=answer, labels=labels, use_cache=False).loss


@_model("fit", autocast=F16)
def resnet() -> Step:
    """ResNet-50 in channels-last under f16 autocast, on 128 images"""
    return _classifier("resnet50", 128, lambda model: [getattr(model, f"layer{n}") for n in (1, 2, 3, 4)])


@_model("fit", autocast=BF16)
def efficientnet() -> Step:
    """EfficientNet-B0 in channels-last under bf16 autocast, on 128 images"""
    return _classifier("efficientnet_b0", 128, lambda model: model.blocks)


@_model("fit", autocast=BF16)
def vit() -> Step:
    """ViT-L/16 under bf16 autocast, on 128 images"""
    return _classifier("vit_large_patch16_224", 128, lambda model: [], depth=DEPTH)


@_model("fit")
def vae() -> Step:
    """The last two levels of Stable Diffusion's image decoder in channels-last bf16, on 4 images of 256"""
    options = {"up_block_types": ["UpDecoderBlock2D"] * 2, "block_out_channels": [128, 256]}
    model = _made(lambda: Decoder(4, 3, layers_per_block=1, **options), BF16, channels_last=True)
    latents, images = _images(4, 4, 128, 128, dtype=BF16), _images(4, 3, 256, 256)
    return lambda: F.l1_loss(model(latents).float(), images)


@_model("fit", autocast=F16)
def wav2vec2() -> Step:
    """wav2vec 2.0 base as a classifier under f16 autocast, on 8 clips of 10 s"""
    config = transformers.Wav2Vec2Config(num_hidden_layers=DEPTH, apply_spec_augment=False, num_labels=12)
    model = _made(lambda: transformers.Wav2Vec2ForSequenceClassification(config))
    # The encoder itself would drop layers at random, and the convolutions would ask for the sound's gradient.
    model.wav2vec2.encoder.training = model.wav2vec2.feature_extractor.training = False
    # The first call would do this under a lock, which breaks the graph.
    maybe_install_capturing_hooks(model.wav2vec2)
    sound, labels = torch.empty(8, 160_000), _integers(8)
    return lambda: model(sound, labels=labels).loss


@_model("report")
def qwen3() -> Step:
    """Qwen3 14B in bf16, on 3 sequences of 1,152 tokens"""
    config = transformers.Qwen3Config(
        vocab_size=151936,
        hidden_size=5120,
        intermediate_size=17408,
        num_attention_heads=40,
        num_key_value_heads=8,
        head_dim=128,
        num_hidden_layers=DEPTH,
    )
    return _decoder(config, 3, 1152, BF16)


@_model("report")
def gemma2() -> Step:
    """Gemma 2 9B in bf16 with unfused attention for its capped scores, on 2 sequences of 768 tokens"""
    config = transformers.Gemma2Config(
        hidden_size=3584,
        intermediate_size=14336,
        num_attention_heads=16,
        num_key_value_heads=8,
        num_hidden_layers=DEPTH,
    )
    return _decoder(config, 2, 768, BF16, attention="eager")


@_model("report", autocast=F16)
def bert() -> Step:
    """BERT large with its masked-word loss under f16 autocast, on 32 sequences of 384 tokens"""
    config = transformers.BertConfig(
        hidden_size=1024, intermediate_size=4096, num_attention_heads=16, num_hidden_layers=DEPTH
    )
    model = _made(lambda: transformers.BertForMaskedLM(config))
    ids, mask, kinds, labels = (_integers(32, 384) for _ in range(4))
    return lambda: model(input_ids=ids, attention_mask=mask, token_type_ids=kinds, labels=labels).loss


@_model("report", autocast=BF16)
def regnet() -> Step:
    """RegNetY-3.2GF in channels-last under bf16 autocast, on 96 images"""

    def stages(model: Any) -> list[Any]:
        # A stage names its blocks, so it cannot be sliced.
        for name in ("s1", "s2", "s3", "s4"):
            setattr(model, name, nn.Sequential(*getattr(model, name).children()))
        return [model.s1, model.s2, model.s3, model.s4]

    return _classifier("regnety_032", 96, stages)


@_model("report", autocast=BF16)
def convnext() -> Step:
    """ConvNeXt-T in channels-last under bf16 autocast, on 128 images"""
    return _classifier("convnext_tiny", 128, lambda model: [stage.blocks for stage in model.stages])


@_model("report", autocast=BF16)
def swin() -> Step:
    """The first two stages of Swin-T under bf16 autocast, on 128 images"""
    options = {"depths": (DEPTH, DEPTH), "num_heads": (3, 6)}
    return _classifier("swin_tiny_patch4_window7_224", 128, lambda model: [], **options)


@_model("report")
def unet() -> Step:
    """The outer two levels of Stable Diffusion 1.5's U-Net in channels-last bf16, on 16 latents of 64"""
    options = {
        "block_out_channels": [320, 640],
        "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
        "layers_per_block": 1,
        "cross_attention_dim": 768,
    }
    model = _made(lambda: diffusers.UNet2DConditionModel(**options), BF16, channels_last=True)
    latents, noise = _images(16, 4, 64, 64, dtype=BF16), _images(16, 4, 64, 64)
    times, text = _integers(16), torch.empty(16, 77, 768, dtype=BF16)
    return lambda: F.mse_loss(model(latents, times, text, return_dict=False)[0].float(), noise)


@_model("report", autocast=BF16)
def whisper() -> Step:
    """Whisper large v3 under bf16 autocast, on 8 clips of 30 s with 224 tokens each"""
    sizes = {"layers": DEPTH, "attention_heads": 20, "ffn_dim": 5120}
    both = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    config = transformers.WhisperConfig(vocab_size=51866, num_mel_bins=128, d_model=1280, **both)
    model = _made(lambda: transformers.WhisperForConditionalGeneration(config))
    # These two would draw a number for each layer, to drop it with probability 0.
    model.model.encoder.training = model.model.decoder.training = False
    sound, ids, labels = torch.empty(8, 128, 3000), _integers(8, 224), _integers(8, 224)
    return lambda: model(sound, decoder_input_ids=ids, labels=labels, use_cache=False).loss
