"""What a checkpoint's config declares that its model is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# Patterns in the names of transformers' classes.
_CHOOSES_UNNAMED_CLASSES = "LMHead|For.*(LM|CTC|ConditionalGeneration|MultipleChoice)"
_ANSWERS_IN_ONE_PASS = "EncoderModel|Classification|QuestionAnswering|Detection|Segmentation"


@dataclass(frozen=True)
class Purpose:
    """What a model's outputs mean, as far as its config says."""

    #: One of ``task.TASKS``. Many configs declare none.
    task: str | None = None
    #: The names of the outputs that hold the task's answers.
    outputs: tuple[str, ...] = ()
    class_axis: int | None = None
    #: The class of the tokens that belong to no entity.
    background: int | None = None
    #: A tag is on above this value.
    threshold: float | None = None
    #: The name of each class.
    labels: dict[int, str] = field(default_factory=dict)
    #: The most tokens that the model takes.
    max_tokens: int | None = None


def declared_purpose(architecture: str, config: Mapping[str, Any]) -> Purpose:
    """The purpose of a model of this transformers class, with this config."""
    positions = config.get("max_position_embeddings")
    longest = positions if isinstance(positions, int) and positions > 0 else None
    unknown = Purpose(max_tokens=longest)
    classifier = Purpose("labels", outputs=("logits",), class_axis=-1, max_tokens=longest)
    labels = _class_names(config)

    if "ForQuestionAnswering" in architecture:
        return replace(classifier, outputs=("start_logits", "end_logits"))
    if re.search(_CHOOSES_UNNAMED_CLASSES, architecture):
        return classifier
    if "ForSemanticSegmentation" in architecture:
        return replace(classifier, labels=labels, class_axis=1)
    if not re.search("For.*Classification", architecture):
        return unknown

    problem_type = config.get("problem_type")
    if problem_type == "multi_label_classification":
        return replace(classifier, labels=labels, task="tags", threshold=0.0)
    # A single logit may be a ranking score, a probability's logit or a quantity.
    if problem_type == "regression" or config.get("num_labels", len(labels)) == 1:
        return unknown
    background = next((index for index, name in labels.items() if name == "O"), None)
    return replace(classifier, labels=labels, background=background)


def _class_names(config: Mapping[str, Any]) -> dict[int, str]:
    """The config's labels. One beside an ONNX file may be another program's, and name none."""
    names = config.get("id2label")
    if not isinstance(names, Mapping):
        return {}
    try:
        return {int(index): str(name) for index, name in names.items()}
    except ValueError:
        return {}


def single_pass_note(architecture: str, config: Mapping[str, Any]) -> list[str]:
    """For a model that generates token by token, a note that one call is not a whole answer."""
    if config.get("is_encoder_decoder") and not re.search(_ANSWERS_IN_ONE_PASS, architecture):
        return [
            "A time is for one forward pass, not for a whole transcription, translation or "
            "summary, which runs the decoder once for each token."
        ]
    if re.search("ForCausalLM|LMHead", architecture):
        return ["A time is for one forward pass; benchbook generate times the writing of a text."]
    return []
