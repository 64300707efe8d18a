"""Where a torch model runs, and in which number type."""

import torch

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import Dtype


def choose_device(wanted: str | None) -> torch.device:
    """The device asked for, or else CUDA, MPS or the CPU, whichever is the first present."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, number in counts.items() if number]
    kind, _, index = (wanted or present[0]).partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise InputError(f'--device is "{wanted}", which torch does not find. Choose from: {", ".join(present)}.')
    return torch.device(wanted or kind)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    import psutil

    return psutil.virtual_memory().available


def fastest_dtype(device: torch.device) -> Dtype:
    """The fastest number type here. bfloat16 needs the hardware's own instructions, or it is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    if device.type == "mps":
        return "float16"
    abilities = torch.cpu.get_capabilities()
    return "bfloat16" if abilities.get("amx_bf16") or abilities.get("avx512_bf16") else "float32"
