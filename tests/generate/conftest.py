from pathlib import Path

import pytest

import benchbook as bb

PROSE = Path(bb.__file__).parent / "_generate/prose.txt"
SMALL = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 96,
    "initializer_range": 0.1,  # So that attention and positions matter to the logits.
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """Save a small model of a real architecture, as the hub has them: in bfloat16."""
    import tokenizers
    import torch
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train([str(PROSE)], 300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), eos_token="<|endoftext|>"
    )

    def save(kind="llama", **changes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SMALL | changes)
        model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for weight in (weight for weight in model.parameters() if weight.ndim == 1):
                weight += 0.2 * torch.randn_like(weight)
        folder = tmp_path_factory.mktemp(kind)
        for part in (model.bfloat16(), tokenizer):
            part.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def llama(language_model):
    return language_model(num_key_value_heads=2, tie_word_embeddings=True)
