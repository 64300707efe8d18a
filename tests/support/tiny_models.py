"""Tiny networks with random weights."""

import json
import string

import tokenizers
import torch
import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 32}
HYBRID, WINDOWED = ["linear_attention", "full_attention"], ["sliding_attention", "full_attention"]
# The language models of the families that the paper audits, each with all its kinds of layer.
FAMILIES = {
    "qwen3_5_text": {
        **GROUPED,
        "layer_types": HYBRID,
        "head_dim": 16,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.75,
            "mrope_section": [2, 2, 2],
        },
    },
    "granitemoehybrid": {
        **MAMBA,
        "layer_types": HYBRID,
        "num_key_value_heads": 2,
        "attention_multiplier": 0.2,
        "shared_intermediate_size": 48,
        "num_local_experts": 3,
        "num_experts_per_tok": 2,
    },
    "gemma3_text": {**GROUPED, "layer_types": WINDOWED, "sliding_window": 20, "query_pre_attn_scalar": 8},
    "gemma4_text": {
        **GROUPED,
        "num_hidden_layers": 4,
        "layer_types": WINDOWED * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "sliding_window": 20,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 256,
        "use_bidirectional_attention": "vision",
        "initializer_range": 0.15,
    },
}
_MARKS = {"image_token": "<img>", "boi_token": "<boi>", "eoi_token": "<eoi>", "video_token": "<|video|>"}
_MARKS |= {"audio_token": "<sound>", "boa_token": "<boa>", "eoa_token": "<eoa>"}
_TEMPLATE = (
    "{% for message in messages %}User: {% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}"
    "{% endif %}\n{% endfor %}Reply: "
)


def tiny(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_sizes(kind, options))
    return _with_long_memory(transformers.AutoModelForCausalLM.from_config(config))


def _sizes(kind, options):
    return {**TINY, "initializer_range": 0.3, **FAMILIES.get(kind, {}), **options}


def _with_long_memory(network):
    """A fresh recurrent layer forgets within a few tokens, which would hide a wrong state."""
    for name, weight in network.named_parameters():
        if name.endswith("A_log"):
            weight.data.uniform_(-6, -3)
        elif name.endswith("mm_input_projection_weight"):  # Gemma 3 starts blind.
            weight.data.normal_(std=0.3)
    return network.eval()


def tiny_tokenizer(image=""):
    """One token for each character, and for some of the prompt's phrases so that it stays short."""
    pieces = ["<pad>", "<eos>", *_MARKS.values(), *string.printable]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    inner.decoder = tokenizers.decoders.Fuse()
    inner.add_tokens(
        [
            "You are trading one stock for one day. Every 10 minutes you choose your position for the next 10 minutes",
            "long (1) holds the stock, and flat (0) holds nothing. Your aim is the highest return.",
            "a memo of one or two sentences. Then end with one line that holds only",
            "The chart shows the price at each minute up to now, as its change from the day's first price.",
            "Prices so far, oldest first, scaled to start at 100",
            "(the first minute, then the close of each 10-minute interval)",
        ]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        pad_token="<pad>",
        eos_token="<eos>",
        extra_special_tokens=_MARKS,
        chat_template=_TEMPLATE.replace("IMAGE", image),
    )


def save_family(family, folder):
    """Save a tiny model of a family as its makers publish it: with its eyes and their processor, if it has any."""
    torch.manual_seed(0)
    if family not in _SEEING:
        tiny(family, vocab_size=256).save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
        return
    tokenizer, parts, options = _SEEING[family]()
    options["image_token_id"] = tokenizer.image_token_id
    text = _sizes(f"{family}_text", {"vocab_size": 256, "eos_token_id": 1})
    config = transformers.AutoConfig.for_model(family, text_config=text, **options)
    network = _with_long_memory(transformers.AutoModelForImageTextToText.from_config(config))
    network.lm_head.weight.data[tokenizer.image_token_id] = 0  # A plain pass fails on a reply that holds this token.
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(parts))


_EYES = {"hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.3}


def _qwen3_5():
    size = {"shortest_edge": 1024, "longest_edge": 16384}
    parts = {
        "processor_class": "Qwen3VLProcessor",
        "image_processor": {"image_processor_type": "Qwen2VLImageProcessorFast", "patch_size": 16, "size": size},
        "video_processor": {"video_processor_type": "Qwen3VLVideoProcessor"},
    }
    eyes = {**_EYES, "depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16}
    return tiny_tokenizer("<boi><img><eoi>"), parts, {"vision_config": eyes}


def _gemma3():
    parts = {
        "processor_class": "Gemma3Processor",
        "image_processor": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 64, "width": 64}},
        "image_seq_length": 16,
    }
    eyes = {**_EYES, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    return tiny_tokenizer("<boi>"), parts, {"vision_config": eyes, "mm_tokens_per_image": 16}


def _gemma4():
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    parts = {
        "processor_class": "Gemma4Processor",
        "image_processor": {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70, **patches},
        "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
    }
    eyes = {**_EYES, **GROUPED, **patches, "num_hidden_layers": 1, "num_attention_heads": 2}
    return tiny_tokenizer("<img>"), parts, {"vision_config": eyes | {"position_embedding_size": 64}}


_SEEING = {"qwen3_5": _qwen3_5, "gemma3": _gemma3, "gemma4": _gemma4}
