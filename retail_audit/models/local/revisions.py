"""Identifies the weights behind an `hf:` name."""

import hashlib
from pathlib import Path

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.seeds import digest
from retail_audit.core.text import one_line

_MODEL_FILES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}


def is_folder(source: str) -> bool:
    return user_path(source).is_dir()


def folder_path(source: str) -> str:
    return str(user_path(source))


def folder_digest(source: str) -> str:
    """A digest of a local model's weights, configuration and tokenizer."""
    folder = user_path(source)
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. Give the folder that save_pretrained wrote.")
    contents = {}
    for path in folder.iterdir():
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                contents[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return "sha256:" + digest(contents)


def hub_commit(source: str, revision: str | None) -> str:
    """The commit that a hub name and revision stand for. Offline, the cached one."""
    from huggingface_hub import hf_hub_download

    try:
        config = hf_hub_download(source, "config.json", revision=revision)
    except Exception as error:  # The hub client raises its own, its HTTP library's and the system's errors.
        raise unavailable(source, error) from error
    return Path(config).parent.name


def unavailable(source: str, error: Exception) -> InputError:
    detail = one_line(str(error).strip().split("\n")[0], 200)
    return InputError(
        f"Cannot load the model {source} ({type(error).__name__}: {detail}). "
        "Check its name and your connection, or give the folder of a downloaded copy."
    )
