"""
Is it the model, or what comes before it?
=========================================

A benchmark of an image model starts from a tensor, but a service starts from a JPEG file. It has to
decode a photograph of millions of pixels and shrink it to a thumbnail, before the model sees it.

Amdahl's law says what follows: speeding up one stage can save at most the time that this stage
took. This study times each stage for ResNet-50, and predicts what the whole request gains from a
faster model. Then it tries a fix to the decoding that takes one line.
"""

###############################################################################
# The photograph
# --------------
#
# It is the one that comes with matplotlib, enlarged to the size that a phone takes. Enlarging makes
# a picture smooth, and so quick to decode. We add grain, as a camera's sensor does, to bring the
# file closer to a real one's size.

import io

import matplotlib.cbook
import numpy as np
import onnx
from PIL import Image

import benchbook as bb
from benchbook import page

MODEL = "microsoft/resnet-50"
bb.hub_file(MODEL, "model.safetensors")  # With no network, the study ends here.

# A quick build of this site uses small sizes, only to show that the study runs.
PHOTO_SIZE = (1024, 1200) if page.quick() else (3072, 3600)
CALIBRATION_MARGINS = [20] if page.quick() else range(20, 180, 20)
SIDE = 224  # The model takes a square of this many pixels a side.

original = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
enlarged = np.asarray(original.resize(PHOTO_SIZE))
grain = np.random.default_rng(0).integers(-6, 7, enlarged.shape, np.int16)
photograph = Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8))
photo_path = page.folder("preprocessing") / "photograph.jpg"
photograph.save(photo_path, quality=90)
jpeg = photo_path.read_bytes()
megapixels = photograph.width * photograph.height / 1e6
page.show(f"The photograph has {megapixels:.0f} megapixels, in {len(jpeg) / 1e6:.1f} MB.")

###############################################################################
# The stages
# ----------
#
# A JPEG file holds blocks of 8 × 8 pixels, each as a sum of waves. A decoder can leave out the fine
# waves, and get the picture at a half, a quarter or an eighth of its size. Pillow calls that a
# draft. It picks the smallest scale that is no smaller than what we ask for.


def decode(draft):
    """Return the photograph's pixels, at full size or as a draft."""
    # Pillow then reuses its memory. Otherwise some processes pay for fresh pages and others do not.
    Image.core.set_blocks_max(8)
    picture = Image.open(io.BytesIO(jpeg))
    if draft:
        picture.draft("RGB", (SIDE, SIDE))
    picture.load()
    return picture


def resize(picture):
    """Return the model's input: a small square, normalized as ImageNet's pictures were."""
    square = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    pixels = (np.asarray(square) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    channels_first = pixels.transpose(2, 0, 1)
    return np.array([channels_first], np.float32)


###############################################################################
# A faster model
# --------------
#
# We export the model to ONNX, and quantize it to int8. The usual choice for convolutions is static
# quantization, which fixes the scale of each activation in advance, from a few crops of the
# picture. ``reduce_range`` keeps an older CPU's sums from overflowing, as ``plot_int8.py``
# explains. ``bb.isolate`` calls a function in a fresh process.

MODEL_PATHS = {name: page.folder("preprocessing") / f"{name}.onnx" for name in ["float32", "int8"]}


def write_models():
    """Export the model, and write an int8 copy."""
    import torch
    from onnxruntime import quantization
    from transformers import AutoModelForImageClassification

    crops = []
    for margin in CALIBRATION_MARGINS:
        crop = original.crop((margin, margin, original.width - margin, original.height - margin))
        crops.append(resize(crop))

    model = AutoModelForImageClassification.from_pretrained(MODEL)
    program = torch.onnx.export(model, (torch.from_numpy(crops[0]),), input_names=["pixels"])
    program.save(MODEL_PATHS["float32"])

    class Crops(quantization.CalibrationDataReader):
        def get_next(self):
            return {"pixels": crops.pop()} if crops else None

    quantization.quantize_static(
        onnx.load(MODEL_PATHS["float32"]),
        MODEL_PATHS["int8"],
        Crops(),
        per_channel=True,
        reduce_range=bb.int8_overflows(),
        activation_type=quantization.QuantType.QUInt8,
    )


def load_model(precision):
    """Return a function from the model's input to its class scores, in ONNX Runtime."""
    session = bb.ort_session(MODEL_PATHS[precision])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


bb.isolate(write_models)

###############################################################################
# What to expect
# --------------
#
# We time each stage alone. Pillow works on one core and the model on all of them, so the more cores
# you have, the smaller the model's share. A request should take the sum of its stages, and that is
# all there is to Amdahl's law. It also gives a ceiling: the speed-up with a model that takes no
# time at all.

PIPELINES = {
    "as it was": {"draft": False, "precision": "float32"},
    "int8 model": {"draft": False, "precision": "int8"},
    "draft decoding": {"draft": True, "precision": "float32"},
    "both": {"draft": True, "precision": "int8"},
}


def time_alone(call):
    """Return the seconds that one call takes, as a float that also has an interval."""
    return bb.compare({"stage": call}, budget=1).time("stage")


def time_stages(draft, precision):
    """Return the seconds of each stage of one pipeline."""
    picture = decode(draft)
    pixels = resize(picture)
    model = load_model(precision)
    return {
        # A timed call has to return numbers, and one pixel will do.
        "decoding": time_alone(lambda: decode(draft).getpixel((0, 0))),
        "resizing": time_alone(lambda: resize(picture)),
        "model": time_alone(lambda: model(pixels)),
    }


before = bb.isolate(time_stages, **PIPELINES["as it was"])
after = bb.isolate(time_stages, **PIPELINES["both"])

predicted = {}
for name, pipeline in PIPELINES.items():
    first_stages = after if pipeline["draft"] else before
    last_stage = after if pipeline["precision"] == "int8" else before
    total = first_stages["decoding"] + first_stages["resizing"] + last_stage["model"]
    predicted[name] = sum(before.values()) / total

model_share = before["model"] / sum(before.values())
ceiling = 1 / (1 - model_share)
stages = []
for pipeline, times in {"as it was": before, "with both changes": after}.items():
    stages += [{"pipeline": pipeline, "stage": name, "time_s": times[name]} for name in times]
page.show(
    page.plot(stages, "time_s", by="stage", group="pipeline"),
    f"The model is {model_share:.0%} of a request, so no faster model can gain more than "
    f"{ceiling:.2f}×. Expect {predicted['int8 model']:.2f}× from int8.",
)

###############################################################################
# The measurement
# ---------------
#
# A call now goes all the way from the file's bytes to the class scores. Both changes alter those,
# so the check insists only on the same top class, and on an error that rules out a broken model.
# The table shows the real error. ``bb.Isolated`` builds each pipeline in a process of its own.
# ``bb.compare`` times them in alternating rounds, for a ``budget`` in seconds, and in several fresh
# ``processes`` each.


def make_pipeline(draft, precision):
    """Build a call that answers one request."""
    model = load_model(precision)
    return lambda: model(resize(decode(draft)))


def error_of_scores(scores, expected):
    """Return the relative error of the scores, or infinity if the top class has changed."""
    if scores.argmax() != expected.argmax():
        return np.inf
    return np.linalg.norm(scores - expected) / np.linalg.norm(expected)


candidates = {name: bb.Isolated(make_pipeline, **options) for name, options in PIPELINES.items()}
result = bb.compare(candidates, budget=12, check=error_of_scores, tolerance=0.3, processes=3)
result = result.with_columns(predicted_speedup=predicted)

###############################################################################
# The answer
# ----------
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def answer(result, model_share):
    """Say where most of the time goes, and what each change gains for the whole request."""
    if model_share > 0.6:
        lead = "It is mostly the model."
    elif model_share < 0.4:
        lead = "It is mostly what comes before."
    else:
        lead = "It is both, about evenly."
    return (
        f"{lead} The model takes {model_share:.0%} of a request. With an int8 model the request is "
        f"{result.in_words('int8 model')}, with draft decoding it is "
        f"{result.in_words('draft decoding')}, and with both it is {result.in_words('both')}."
    )


chart = result.plot(
    "speedup",
    predicted="predicted_speedup",
    limits={"the most that a faster model can gain": ceiling},
    label="speed-up of the whole request",
)
page.finding(answer(result, model_share), chart, busy=result.busy)
page.show(result.select("speedup", "predicted_speedup", "median_s", "error"))
page.download({"requests": result, "stages": stages}, "preprocessing.csv")

###############################################################################
# Why, and limits
# ---------------
#
# If both changes help, each makes the other worth more, because it leaves the other stage as a
# larger share of the time. A draft also shrinks the resizing, which has fewer pixels to read. It
# cannot skip unpacking the file's bits, so what is left of the decoding follows the file's size.
#
# The sum of the stages is not exact. A stage that is timed alone finds its data in the cache and
# its threads awake. In a pipeline, the model's threads spin or fall asleep while Pillow works on
# one core. The stages are also timed at other moments, so the machine's drift moves the prediction.
#
# A server can decode one request while the model runs another. That raises its throughput, but does
# not shorten a request: see ``plot_threads.py``. A picture with a side of under 448 pixels leaves a
# draft nothing to skip, and PNG has no such shortcut. One photograph, which also calibrated the
# model, says nothing about accuracy, so check both changes on your own labelled pictures.
#
# Try it yourself
# ---------------
#
# Set ``PHOTO_SIZE`` to ``(375, 500)``, the usual size of ImageNet's pictures, and see whether the
# answer changes. Or read a photograph of your own into ``jpeg``.
