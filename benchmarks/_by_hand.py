"""What a user would do without ``tune``: export a model, quantize it in each way, and score it.

Run as a script, it does the least of that: one export, dynamic int8, and both files' scores.
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np

LABELLED = Path(os.environ.get("BENCHBOOK_CORPUS", ""), "labelled")
MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "ResNet-50": "microsoft/resnet-50",
}
CALIBRATION_SAMPLES = 32


def read_rows(name):
    """Each row is a sample, or a pair of texts, and then its label."""
    if name == "DistilBERT":
        lines = (LABELLED / "sst2_dev.tsv").read_text("utf-8").splitlines()
        return [line.split("\t") for line in lines[:800]]
    if name == "MiniLM":
        return read_csv("stsb_dev.csv")[::3]
    _header, *rows = read_csv("photos/metadata.csv")
    return [[str(LABELLED / "photos" / file_name), label] for file_name, label in rows]


def read_csv(name):
    with open(LABELLED / name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def score(name, outputs):
    labels = [float(row[-1]) for row in read_rows(name)]
    if name != "MiniLM":
        return float(np.mean(outputs.argmax(axis=1) == labels))
    from scipy.stats import spearmanr

    cosines = (outputs[::2] * outputs[1::2]).sum(axis=1)
    return float(spearmanr(cosines, labels).statistic)


def export(name, folder):
    """Write ``float.onnx``, for one sample at a time, and return every sample's inputs."""
    import torch
    import transformers
    from PIL import Image

    items = [item for row in read_rows(name) for item in row[:-1]]
    if name == "ResNet-50":
        model = transformers.AutoModelForImageClassification.from_pretrained(MODELS[name])
        processor = transformers.AutoImageProcessor.from_pretrained(MODELS[name], backend="pil")
        pictures = (Image.open(path).convert("RGB") for path in items)
        samples = [dict(processor(picture, return_tensors="np")) for picture in pictures]
        free_axes = None
    else:
        model_class = transformers.AutoModel
        if name == "DistilBERT":
            model_class = transformers.AutoModelForSequenceClassification
        model = model_class.from_pretrained(MODELS[name])
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
        options = {"return_tensors": "np", "return_token_type_ids": name == "MiniLM"}
        samples = [dict(tokenizer(text, **options)) for text in items]
        free_axes = ([{1: "sequence"} for _ in samples[0]],)

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tensors):
            output = self.model(**dict(zip(samples[0], tensors, strict=True)))
            if name != "MiniLM":
                return output.logits
            return torch.nn.functional.normalize(output.last_hidden_state.mean(dim=1))

    example = [torch.from_numpy(array) for array in samples[0].values()]
    program = torch.onnx.export(
        Whole().eval(), (example,), input_names=list(samples[0]), dynamic_shapes=free_axes
    )
    program.save(folder / "float.onnx")
    return samples


def float_graph(folder):
    """The quantizer infers shapes anew, and stumbles on those that the exporter has noted."""
    import onnx

    graph = onnx.load(folder / "float.onnx")
    del graph.graph.value_info[:]
    return graph


def quantize(name, folder, samples):
    """Write the model by each recipe that suits it, and return their files by name."""
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    from benchbook._ort.int8_probe import int8_overflows

    calibration = samples[:: len(samples) // CALIBRATION_SAMPLES][:CALIBRATION_SAMPLES]
    remaining = iter(calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    files = {"float": folder / "float.onnx", "static": folder / "static.onnx"}
    seven_bits = int8_overflows()
    quantization.quantize_static(
        float_graph(folder),
        files["static"],
        Reader(),
        per_channel=True,
        reduce_range=seven_bits,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=None if name == "ResNet-50" else ["MatMul"],
    )
    if name != "ResNet-50":
        for recipe, per_channel in {"dynamic": False, "dynamic by channel": True}.items():
            files[recipe] = folder / f"{recipe}.onnx"
            quantization.quantize_dynamic(
                float_graph(folder), files[recipe], per_channel=per_channel, reduce_range=seven_bits
            )
        blocks = MatMulNBitsQuantizer(
            float_graph(folder), bits=8, block_size=128, is_symmetric=True, accuracy_level=4
        )
        blocks.process()
        files["8-bit blocks"] = folder / "blocks.onnx"
        blocks.model.save_model_to_file(str(files["8-bit blocks"]))
    return files | quantize_for_openvino(name, folder, calibration)


def quantize_for_openvino(name, folder, calibration):
    openvino = import_openvino()
    import nncf

    def read():
        return openvino.Core().read_model(folder / "float.onnx")

    model_type = None if name == "ResNet-50" else nncf.ModelType.TRANSFORMER
    dataset = nncf.Dataset(calibration)
    models = {
        "OpenVINO static": nncf.quantize(read(), dataset, model_type=model_type),
        "OpenVINO weights": nncf.compress_weights(read()),
    }
    for recipe, model in models.items():
        openvino.save_model(model, folder / f"{recipe}.xml", compress_to_fp16=False)
    return {recipe: folder / f"{recipe}.xml" for recipe in models}


def import_openvino():
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # No telemetry.
    import openvino

    return openvino


def load(path, threads):
    """A function from one sample's inputs to the model's output."""
    if path.suffix == ".xml":
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        settings["ENABLE_HYPER_THREADING"] = True
        model = import_openvino().Core().compile_model(path, "CPU", settings)
        return lambda inputs: model(inputs, share_inputs=True)[0]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def score_file(name, path, samples, threads):
    run = load(path, threads)
    return score(name, np.concatenate([run(inputs) for inputs in samples]))


if __name__ == "__main__":
    from onnxruntime.quantization import quantize_dynamic

    name, folder, threads = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    samples = export(name, folder)
    quantize_dynamic(float_graph(folder), folder / "int8.onnx", per_channel=True)
    for file_name in ("float.onnx", "int8.onnx"):
        print(score_file(name, folder / file_name, samples, threads))
