"""Run a sentence-transformers checkpoint whole: its encoder, and the steps that follow it."""

from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

from benchbook._core.errors import BadInput
from benchbook._models.checkpoint import OWN_FUNCTION, Checkpoint

_Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _weighted(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return _weighted(states, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))


def _positions(mask: torch.Tensor) -> torch.Tensor:
    return torch.ones_like(mask).cumsum(1)


# By name, with each one's switch in the older format. Several are joined in this order.
_POOLS: dict[str, tuple[str, _Pool]] = {
    "cls": ("cls_token", lambda s, m: _weighted(s, m * (m.cumsum(1) == 1))),
    "max": ("max_tokens", lambda s, m: s.masked_fill(m == 0, -1e9).amax(1)),
    "mean": ("mean_tokens", _weighted),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s, m: (s * m).sum(1) / m.sum(1).sqrt()),
    "weightedmean": ("weightedmean_tokens", lambda s, m: _weighted(s, m * _positions(m))),
    "lasttoken": ("lasttoken", _last),
}


class _Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)


class SentenceEncoder(torch.nn.Module):
    def __init__(self, encoder: Any, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.encoder, self.after = encoder, torch.nn.Sequential()
        _, (kind, folder), *rest = checkpoint.steps
        if kind != "Pooling":
            raise _unknown(checkpoint, f"a {kind} step after its encoder")
        settings = checkpoint.settings(f"{folder}/config.json")
        named = settings.get("pooling_mode") or [
            name for name, (old, _) in _POOLS.items() if settings.get(f"pooling_mode_{old}")
        ]
        self.modes = [named] if isinstance(named, str) else list(named)
        if not self.modes or not _POOLS.keys() >= {*self.modes}:
            raise _unknown(checkpoint, f"the pooling {self.modes}")
        self.after.extend(_step(checkpoint, kind, folder) for kind, folder in rest)

    def forward(self, **given: Any) -> dict[str, torch.Tensor]:
        states = self.encoder(**given).last_hidden_state
        mask = given.get("attention_mask", torch.ones_like(given["input_ids"]))
        mask = mask[..., None].to(states.dtype)
        pooled = torch.cat([_POOLS[mode][1](states, mask) for mode in self.modes], dim=-1)
        return {"sentence_embedding": self.after(pooled)}


def _step(checkpoint: Checkpoint, kind: str, folder: str) -> torch.nn.Module:
    if kind in ("Normalize", "Dropout"):
        return _Normalize() if kind == "Normalize" else torch.nn.Identity()
    if kind not in ("Dense", "LayerNorm"):
        raise _unknown(checkpoint, f"a {kind} step")
    settings, step = checkpoint.settings(f"{folder}/config.json"), torch.nn.Sequential()
    try:
        if kind == "LayerNorm":
            step.add_module("norm", torch.nn.LayerNorm(settings["dimension"]))
        else:
            sizes = settings["in_features"], settings["out_features"], settings.get("bias", True)
            step.add_module("linear", torch.nn.Linear(*sizes))
            function = settings.get("activation_function", "torch.nn.Tanh")
            if not function.startswith("torch.nn.") or settings.get("use_residual"):
                raise ValueError("it is no plain layer with one of PyTorch's activations")
            step.add_module("activation", getattr(torch.nn, function.rpartition(".")[2])())
        if file := checkpoint.file(f"{folder}/model.safetensors"):
            step.load_state_dict(safetensors.torch.load_file(file))
        elif file := checkpoint.file(f"{folder}/pytorch_model.bin"):
            step.load_state_dict(torch.load(file, "cpu", weights_only=True))
        else:
            raise ValueError("its weights are missing")
    except Exception as error:
        cause = " ".join(str(error).split())
        raise BadInput(
            f"{checkpoint.given}: cannot load the {kind} step {folder}: {cause}"
        ) from None
    return step


def _unknown(checkpoint: Checkpoint, what: str) -> BadInput:
    return BadInput(
        f"{checkpoint.given} is a sentence-transformers model with {what}, which benchbook cannot "
        f"run; {OWN_FUNCTION}"
    )
