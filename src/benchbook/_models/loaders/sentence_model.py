"""A sentence-transformers checkpoint, which that library loads, prepares texts for, and runs."""

from collections.abc import Sequence
from typing import Any

import sentence_transformers
import torch

from benchbook._models.loaders.checkpoint import Checkpoint
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import ModelInput


class SentenceModel(torch.nn.Module):
    """An embedding model or a cross-encoder, which is also its own ``TextPipeline``.

    ``forward`` goes from tokens to the answer, so that engines can time and export it.
    ``answer`` is the library's own way from the texts, against which all else is checked.
    """

    def __init__(self, checkpoint: Checkpoint, folder: str) -> None:
        super().__init__()
        self._is_cross_encoder = checkpoint.sentence_class == "CrossEncoder"
        self.output_name = "scores" if self._is_cross_encoder else "sentence_embedding"
        model_class = getattr(sentence_transformers, str(checkpoint.sentence_class))
        self.model = model_class(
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
        self._constant_features = self._find_constant_features()
        for step in self._steps():
            if not getattr(step, "include_prompt", True):
                # The library's own version branches on the mask's values, so it cannot be exported.
                step._exclude_prompt_from_mask = _mask_without_prompt

    @property
    def first_step(self) -> Any:
        """The library's module that tokenizes texts and runs the encoder."""
        return self.model[0]

    @property
    def encoder(self) -> Any:
        """The transformers model within the first step."""
        return self.first_step.model

    def describe(self) -> str:
        steps = ", ".join(type(step).__name__ for step in self._steps())
        note = f"sentence-transformers loaded it in float32, with the steps {steps}."
        if self.prompt:
            note += f" Texts get its default prompt, {self.prompt!r}."
        return note

    def purpose(self) -> Purpose:
        outputs = (self.output_name,)
        if not self._is_cross_encoder:
            return Purpose("embeddings", outputs)
        if self.model.num_labels == 1:
            return Purpose("score", outputs)
        config = self.encoder.config
        if config.problem_type in ("regression", "multi_label_classification"):
            return Purpose()
        return Purpose("labels", outputs, class_axis=-1, labels=dict(config.id2label))

    def tokens(self, texts: Sequence[str]) -> ModelInput:
        features = self._preprocess(texts)
        return {name: value.numpy() for name, value in features.items() if torch.is_tensor(value)}

    def token_tensors(self, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(array) for name, array in self.tokens(texts).items()}

    def answer(self, texts: Sequence[str]) -> dict[str, Any]:
        if self._is_cross_encoder and len(texts) == 1:  # The library's predict takes only pairs.
            scores = self(**self.token_tensors(texts))[self.output_name]
            return {self.output_name: scores.numpy(force=True)}
        run = self.model.predict if self._is_cross_encoder else self.model.encode
        output = run(_batch_of_one(texts), show_progress_bar=False)
        return {self.output_name: output.reshape(1, -1)}

    def forward(self, **tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        tokens.setdefault("attention_mask", torch.ones_like(tokens["input_ids"]))
        features = self.first_step(tokens | self._constant_features)
        return self.after_encoder(features)

    def after_encoder(self, features: dict[str, Any]) -> dict[str, torch.Tensor]:
        """Pooling and the other steps, and then what ``encode`` or ``predict`` does last."""
        features = {**self._constant_features, **features}
        for step in self._steps()[1:]:
            features = step(features)
        output = features[self.output_name]
        if self._is_cross_encoder:
            output = self.model.activation_fn(output.reshape(output.shape[0], -1))
        else:
            output = output[..., : self.model.truncate_dim]
        return {self.output_name: output}

    def _preprocess(self, texts: Sequence[str]) -> Any:
        return self.model.preprocess(_batch_of_one(texts), prompt=self.prompt)

    def _find_constant_features(self) -> dict[str, Any]:
        """Beside its tensors, a batch holds what is the same for all texts: the prompt's length."""
        example = ["a", "b"] if self._is_cross_encoder else ["a"]
        features = self._preprocess(example)
        return {name: value for name, value in features.items() if not torch.is_tensor(value)}

    def _steps(self) -> list[Any]:
        """The model's steps. A cross-encoder lists its activation too, though that is no step."""
        activation = getattr(self.model, "activation_fn", None)
        return [step for step in self.model.children() if step is not activation]


def _mask_without_prompt(mask: torch.Tensor, prompt_length: int) -> torch.Tensor:
    is_after_prompt = mask.cumsum(1) > prompt_length
    return mask * is_after_prompt


def _batch_of_one(texts: Sequence[str]) -> list[str | tuple[str, ...]]:
    """One text, or one pair, as the library takes it."""
    return [texts[0] if len(texts) == 1 else tuple(texts)]
