"""What a checkpoint's config declares that its model is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

_LOGITS = ("logits",)


@dataclass(frozen=True)
class Purpose:
    #: One of ``task.TASKS``, and the outputs that hold its answers. Many configs declare none.
    task: str | None = None
    outputs: tuple[str, ...] = ()
    class_axis: int | None = None
    #: The class of the tokens that belong to no entity.
    background: int | None = None
    #: A tag is on above this value.
    threshold: float | None = None
    labels: dict[int, str] = field(default_factory=dict)
    #: The most tokens that it takes.
    longest: int | None = None


def declared(architecture: str, config: Mapping[str, Any]) -> Purpose:
    """The purpose of a model of this transformers class, with this config."""
    labels = {int(index): str(name) for index, name in (config.get("id2label") or {}).items()}
    positions = config.get("max_position_embeddings")
    unknown = Purpose(longest=positions if isinstance(positions, int) and positions > 0 else None)
    classes = replace(unknown, task="labels", outputs=_LOGITS, class_axis=-1)
    if "ForQuestionAnswering" in architecture:
        return replace(classes, outputs=("start_logits", "end_logits"))
    if re.search("LMHead|For.*(LM|CTC|ConditionalGeneration|MultipleChoice)", architecture):
        return classes
    classes = replace(classes, labels=labels)
    if "ForSemanticSegmentation" in architecture:
        return replace(classes, class_axis=1)
    if not re.search("For.*Classification", architecture):
        return unknown
    if config.get("problem_type") == "multi_label_classification":
        return replace(classes, task="tags", threshold=0.0)
    # A single logit may be a ranking score, a probability's logit or a quantity.
    if config.get("problem_type") == "regression" or config.get("num_labels", len(labels)) == 1:
        return unknown
    outside = [index for index, name in labels.items() if name == "O"]
    return replace(classes, background=outside[0] if outside else None)


def single_pass_note(architecture: str, config: Mapping[str, Any]) -> list[str]:
    """For a model that writes token by token, a note that one call is not a whole answer."""
    if config.get("is_encoder_decoder") and not re.search(
        "EncoderModel|Classification|QuestionAnswering|Detection|Segmentation", architecture
    ):
        return [
            "A time is for one forward pass, not for a whole transcription, translation or "
            "summary, which runs the decoder once for each token."
        ]
    if re.search("ForCausalLM|LMHead", architecture):
        return ["A time is for one forward pass; benchbook generate times the writing of a text."]
    return []
