"""A sentence-transformers checkpoint, which that library loads, prepares texts for, and runs."""

from collections.abc import Sequence
from typing import Any

import sentence_transformers
import torch

from benchbook._models.loaders.checkpoint import Checkpoint
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import ModelInput


class SentenceModel(torch.nn.Module):
    """``forward`` goes from tokens to the answer, so that engines can time and export it.

    ``answer`` is the library's own way from the texts, against which all else is checked.
    """

    def __init__(self, checkpoint: Checkpoint, folder: str) -> None:
        super().__init__()
        self._ranks = checkpoint.sentence_class == "CrossEncoder"
        self.output = "scores" if self._ranks else "sentence_embedding"
        self.model = getattr(sentence_transformers, str(checkpoint.sentence_class))(
            folder,
            device="cpu",
            local_files_only=True,
            trust_remote_code=False,
            # A config may name kernels to fetch and run.
            model_kwargs={
                "dtype": torch.float32,
                "attn_implementation": None,
                "use_kernels": False,
            },
        )
        self.tokenizer = self.model.tokenizer
        self.prompt = self.model.prompts.get(self.model.default_prompt_name) or ""
        self.wraps_in_chat_template = "message" in self.model.modalities
        # Beside its tensors, a batch holds what is the same for all texts, as the prompt's length.
        example = self.model.preprocess([("a", "b") if self._ranks else "a"], prompt=self.prompt)
        self._constants = {n: v for n, v in example.items() if not isinstance(v, torch.Tensor)}
        for step in self._steps():
            if not getattr(step, "include_prompt", True):
                # The library's own version branches on the mask's values, so it cannot be exported.
                step._exclude_prompt_from_mask = _without_prompt

    @property
    def encoder(self) -> Any:
        """The transformers model that is its first step."""
        return self.model[0].model

    def describe(self) -> str:
        steps = ", ".join(type(step).__name__ for step in self._steps())
        prompt = f" Texts get its default prompt, {self.prompt!r}." if self.prompt else ""
        return f"sentence-transformers loaded it in float32, with the steps {steps}.{prompt}"

    def purpose(self) -> Purpose:
        if not self._ranks:
            return Purpose("embeddings", (self.output,))
        if self.model.num_labels == 1:
            return Purpose("score", (self.output,))
        config = self.encoder.config
        if config.problem_type in ("regression", "multi_label_classification"):
            return Purpose()
        return Purpose("labels", (self.output,), class_axis=-1, labels=dict(config.id2label))

    def tokens(self, texts: Sequence[str]) -> ModelInput:
        batch = self.model.preprocess([_as_input(texts)], prompt=self.prompt)
        return {n: v.numpy() for n, v in batch.items() if isinstance(v, torch.Tensor)}

    def answer(self, texts: Sequence[str]) -> dict[str, Any]:
        if self._ranks and len(texts) == 1:  # The library's predict takes only pairs.
            tensors = {name: torch.from_numpy(v) for name, v in self.tokens(texts).items()}
            return {self.output: self(**tensors)[self.output].numpy(force=True)}
        run = self.model.predict if self._ranks else self.model.encode
        return {self.output: run([_as_input(texts)], show_progress_bar=False).reshape(1, -1)}

    def forward(self, **given: torch.Tensor) -> dict[str, torch.Tensor]:
        given.setdefault("attention_mask", torch.ones_like(given["input_ids"]))
        return self.after_encoder(self.model[0](given | self._constants))

    def after_encoder(self, features: dict[str, Any]) -> dict[str, torch.Tensor]:
        """Pooling and the other steps, and then what ``encode`` or ``predict`` does last."""
        features = {**self._constants, **features}
        for step in self._steps()[1:]:
            features = step(features)
        if self._ranks:
            scores = features[self.output]
            return {self.output: self.model.activation_fn(scores.reshape(scores.shape[0], -1))}
        return {self.output: features[self.output][..., : self.model.truncate_dim]}

    def _steps(self) -> list[Any]:
        """A cross-encoder lists its activation among its modules, though it is no step."""
        activation = getattr(self.model, "activation_fn", None)
        return [step for step in self.model.children() if step is not activation]


def _without_prompt(mask: torch.Tensor, prompt_length: int) -> torch.Tensor:
    return mask * (mask.cumsum(1) > prompt_length)


def _as_input(texts: Sequence[str]) -> str | tuple[str, ...]:
    return texts[0] if len(texts) == 1 else tuple(texts)
