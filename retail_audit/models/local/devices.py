"""Where a torch model runs, and in which number type."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import Dtype

# For each version of Linux's control groups: its folder, and its names for the limit, the use and idle file pages.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def choose_device(wanted: str | None) -> torch.device:
    """The device asked for, or else CUDA, MPS or the CPU, whichever is the first present."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, number in counts.items() if number]
    kind, _, index = (wanted or present[0]).partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise InputError(f'--device is "{wanted}", which torch does not find. Choose from: {", ".join(present)}.')
    return torch.device(wanted or kind)


def free_bytes(device: torch.device, root: Path = Path("/")) -> int:
    """The memory that this process may still take, on a GPU or else within its machine and its container."""
    if device.type == "cuda":
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    import psutil

    return max(min([psutil.virtual_memory().available, *_room_in_cgroups(root)]), 0)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """The bytes left under each limit on this process, as a container or a job scheduler sets them."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.is_file() else ():
        _, controllers, name = line.split(":", 2)
        for version in _CGROUPS.keys() & controllers.split(","):
            mount, limit, used, idle = _CGROUPS[version]
            group = PurePosixPath(name.lstrip("/"))
            for folder in (root / mount / one for one in (group, *group.parents)):
                with suppress(OSError, ValueError):  # A container hides the groups above its own. No limit is "max".
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    taken = int((folder / used).read_text()) - int(counts.get(idle, 0))
                    yield int((folder / limit).read_text()) - taken


def fastest_dtype(device: torch.device) -> Dtype:
    """The fastest number type here. bfloat16 needs the hardware's own instructions, or it is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    if device.type == "mps":
        return "float16"
    abilities = torch.cpu.get_capabilities()
    return "bfloat16" if abilities.get("amx_bf16") or abilities.get("avx512_bf16") else "float32"
