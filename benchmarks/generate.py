"""``benchbook generate`` on SmolLM2-135M-Instruct: its loop, its figures and its int4 recipe."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from _common import report, target

import benchbook as bb
from benchbook import page
from benchbook._core import stats
from benchbook._models.convert.decoders import FORMATS, build
from benchbook._models.generate.text import read_text

MODEL, PROMPT, NEW = "HuggingFaceTB/SmolLM2-135M-Instruct", 128, 32
FILES = {
    "float32": FORMATS["decoder"],
    "int8": FORMATS["decoder-int8"],
    "int4": FORMATS["decoder-int4"],
    "int4, the builder's default": ("int4", "cpu", ""),
    "int4, k_quant_last": ("int4", "cpu", "algo_config=k_quant_last"),
    "int4, k_quant_mixed": ("int4", "cpu", "algo_config=k_quant_mixed"),
    "int4, ours in blocks of 16": ("int4", "cpu", f"{FORMATS['decoder-int4'][2]} block_size=16"),
}


def fetch():
    from benchbook._models.generate.reference import ReferenceModel
    from benchbook._models.loaders.source import identify

    reference = ReferenceModel(identify(MODEL))
    return reference.fetch(), reference.plan(read_text(None), "", [PROMPT], NEW).scored


def write(checkpoint, path, recipe):
    path.parent.mkdir()
    build(checkpoint, path, *recipe)
    shutil.copy(f"{path}.json", path.with_name("genai_config.json"))
    return path


def ours(path, tokens):
    from benchbook._models.engines.ort_decoder import OrtDecoder

    decoder = OrtDecoder(str(path))
    decoder.start(tokens[:PROMPT], PROMPT + NEW + 1)

    def decode():
        decoder._length, written = PROMPT, [tokens[PROMPT]]
        for _ in range(NEW):
            written.append(int(decoder.step(written[-1]).argmax()))
        return written

    return decode


def theirs(path, tokens, threads):
    import onnxruntime_genai as genai

    config = genai.Config(str(path.parent))
    config.overlay(
        f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {threads}}}}}}}}}'
    )
    parameters = genai.GeneratorParams(model := genai.Model(config))
    parameters.set_search_options(max_length=PROMPT + NEW + 2, do_sample=False)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(tokens[:PROMPT])
    generator.append_tokens([tokens[PROMPT]])

    def decode(_alive=model):
        generator.rewind_to(PROMPT)
        generator.append_tokens([tokens[PROMPT]])
        for _ in range(NEW):
            generator.generate_next_token()
        return generator.get_sequence(0)[PROMPT:].tolist()

    return decode


def top_tokens(path, text):
    from benchbook._models.engines.ort_decoder import OrtDecoder

    decoder = OrtDecoder(str(path))
    return lambda: np.array(
        [decoder.start(text.prompt, text.length).argmax()]
        + [decoder.step(token).argmax() for token in text.steps]
    )


rows = []
with tempfile.TemporaryDirectory() as folder:
    checkpoint, text = bb.isolate(fetch)
    paths = {
        name: bb.isolate(
            write, checkpoint=checkpoint, path=Path(folder, str(n), "model.onnx"), recipe=recipe
        )
        for n, (name, recipe) in enumerate(FILES.items())
    }
    for name in ("float32", "int8", "int4"):
        given = {"path": paths[name], "tokens": text.prompt + text.steps}
        loops = {"genai": bb.Isolated(theirs, threads=bb.machine().cores, **given)}
        row = bb.compare(loops | {"ours": bb.Isolated(ours, **given)}, 25)._rows()[1]
        ends = f"{row['speedup_low']:.2f} to {row['speedup_high']:.2f}"
        what = f"Our rate over onnxruntime-genai's, in {name}"
        rows.append(target(what, row["speedup"], at_least=0.95, detail=ends))
    # The error is the share of the top tokens that differ from float32's.
    right = bb.isolate(lambda: top_tokens(paths["float32"], text)())
    recipes = {n: bb.Isolated(top_tokens, path=paths[n], text=text) for n in [*FILES][1:]}
    differing = {"check": lambda got, expected: (got != expected).mean(), "tolerance": 0.6}
    page.show(bb.compare(recipes, 60, reference=right, processes=1, **differing))

result = bb.generate(MODEL, "eager,ort,ort-int8,ort-int4", prompt_tokens=[PROMPT, 1024], budget=120)
page.show(result)
short = {row["candidate"]: row for row in result._rows() if row["prompt_tokens"] == PROMPT}
rounds = [decoding.candidates[1].rounds() for _, decoding in result._phases]
longer, low, high = stats.speedup(rounds[1], rounds[0])
report(
    [
        *rows,
        target("float32's bandwidth share", short["ort"]["bandwidth_share"], at_least=0.6),
        target("A token at 1,024, over 128", longer, 1.3, detail=f"{low:.2f} to {high:.2f}"),
        target("int4's top tokens that agree", short["ort-int4"]["top_token_share"], at_least=0.7),
    ]
)
