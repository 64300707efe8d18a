"""Tiny networks with random weights."""

import torch
import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


def tiny(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{**TINY, "initializer_range": 0.3, **options})
    return transformers.AutoModelForCausalLM.from_config(config).eval()
