"""Recognize a local Hugging Face checkpoint by the names of its files."""

from pathlib import Path

from benchbook._core.errors import BadInput

#: For a file that marks a checkpoint that cannot be run, what that is and what to do.
OTHER_KINDS = {
    "adapter_config.json": "holds a PEFT adapter; merge it into its base model with "
    "merge_and_unload(), save that to a new folder, and pass the folder",
    "model_index.json": "is a diffusers pipeline of several models; return one of them, with its "
    "inputs, from a function, and pass file.py:function to benchbook run",
}
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")


def holds_checkpoint(folder: Path) -> bool:
    """Whether the folder holds a transformers or sentence-transformers model, with weights."""
    if (folder / "modules.json").is_file() and _has_weights(folder, subfolder="0_*/"):
        return True
    return (folder / "config.json").is_file() and _has_weights(folder)


def _has_weights(folder: Path, subfolder: str = "") -> bool:
    return any(any(folder.glob(subfolder + pattern)) for pattern in _WEIGHT_PATTERNS)


def model_files(folder: Path) -> list[Path]:
    """A checkpoint's configs and weights, with those of any sentence-transformers steps."""
    patterns = ["config.json", *_WEIGHT_PATTERNS]
    if (folder / "modules.json").is_file():
        in_steps = [f"[0-9]*_*/{pattern}" for pattern in patterns]
        patterns += ["modules.json", *in_steps]
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def refuse_other_kinds(folder: Path, given: str) -> None:
    """Say what a folder holds, if it is something that users may take for a checkpoint."""
    for name, explanation in OTHER_KINDS.items():
        if (folder / name).is_file():
            raise BadInput(f"{given} {explanation}")
