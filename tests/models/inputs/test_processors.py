"""Texts and images that a model's own library cannot prepare."""

import numpy as np
import pytest
import tokenizers
import transformers
from PIL import Image

from benchbook._core.errors import BadInput
from benchbook._models.inputs.image_processor import ImageProcessor
from benchbook._models.inputs.text_processor import TextProcessor
from benchbook._models.loaders import onnx_model
from benchbook._models.loaders.source import identify


def processor_for(kind, path):
    source = identify(str(path))
    return kind(source, onnx_model.open_model(source, path.parent))


def test_a_text_that_the_tokenizer_rejects_is_quoted(write_model, tmp_path):
    vocabulary = {word: number for number, word in enumerate(["we", "sail", "at", "dawn"])}
    without_unknown_token = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=without_unknown_token)
    tokenizer.save_pretrained(tmp_path)
    path = write_model("(int64[1, n] input_ids) => (int64[1, n] y) { y = Identity(input_ids) }")

    processor = processor_for(TextProcessor, path)
    assert processor.inputs_for(("sail",))["input_ids"].tolist() == [[1]]
    with pytest.raises(BadInput, match=r"the tokenizer of .* rejects the text 'dusk'"):
        processor.inputs_for(("dusk",))


def test_an_image_that_the_processor_rejects_is_named(write_model, tmp_path):
    settings = '{"image_processor_type": "ViTImageProcessor", "image_mean": [0.5, 0.5]}'
    (tmp_path / "preprocessor_config.json").write_text(settings)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(tmp_path / "cat.png")
    path = write_model("(float[1, 3, h, w] x) => (float[1, 3, h, w] y) { y = Identity(x) }")

    processor = processor_for(ImageProcessor, path)
    with pytest.raises(BadInput, match=r"the image processor of .* rejects .*cat.png"):
        processor.inputs_for((str(tmp_path / "cat.png"),))
