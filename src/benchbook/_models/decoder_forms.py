"""In a worker: write a language model as an ONNX decoder, or fetch that from the cache."""

import hashlib
import importlib.util
from pathlib import Path

from benchbook._core.errors import Unavailable, missing_extra
from benchbook._core.machine import installed
from benchbook._models.cache import Cache, files_of

#: Each form's precision, provider and options, in the terms of onnxruntime-genai's builder.
FORMS = {
    "decoder": ("fp32", "cpu", ""),
    "decoder-cuda": ("fp32", "cuda", ""),
    "decoder-int8": ("int8", "cpu", ""),
    # k_quant is hardly better than rounding with a zero point, and takes eight times as long.
    "decoder-int4": (
        "int4",
        "cpu",
        "algo_config=rtn is_symmetric=false "
        "matmul_mixed_precision=last_matmul:int8,mixed_layers:int8",
    ),
}
# As in PyTorch, a prompt gives only its last token's logits.
_ALWAYS = "prune_lm_head=true windowed_kv_cache=false hf_token=false"


def build(checkpoint: str, path: Path, precision: str, provider: str, options: str) -> None:
    """Beside ``path`` go its weights, and onnxruntime-genai's settings as ``.json``."""
    from onnxruntime_genai.models import builder

    arguments = (None, checkpoint, str(path.parent), precision, provider, str(path.parent / "work"))
    parsed = builder.parse_extra_options(*arguments, f"{options} {_ALWAYS}".split())
    try:
        builder.create_model(*arguments, **parsed, filename=path.name)
    except NotImplementedError as error:
        if "not currently supported" not in str(error):
            raise
        raise Unavailable(
            "onnxruntime-genai's builder does not know this architecture; it writes Llama, Qwen, "
            "Phi, Gemma and some others"
        ) from None
    (path.parent / "genai_config.json").replace(f"{path}.json")


def write(
    form: str, checkpoint: str, digest: str, path: Path, cache: Cache | None
) -> tuple[int, list[str]]:
    """Its size, and any notes. ``digest`` is that of the checkpoint's files."""
    if importlib.util.find_spec("onnxruntime_genai") is None:
        raise Unavailable(missing_extra("onnxruntime_genai"))
    origin = (form, digest, Path(__file__).read_bytes(), sorted(installed().items()))
    key, notes = hashlib.sha256(repr(origin).encode()).hexdigest(), []
    path.parent.mkdir(parents=True, exist_ok=True)
    if not cache or cache.fetch(key, path) is None:
        build(checkpoint, path, *FORMS[form])
        if cache and (cause := cache.store(key, path, [])):
            notes.append(f"The cache did not keep the {form} form, as {cause}.")
    return sum(file.stat().st_size for file in files_of(path)), notes
