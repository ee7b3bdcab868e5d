"""Model folders for the simulated card: a real shape and chat template, and no real weights."""

from importlib.metadata import distribution

import torch
import transformers
from safetensors.torch import save_file

from tests.support.models import save_tokenizer

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
}
QWEN3_1_7B = QWEN3_8B | {
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "tie_word_embeddings": True,
}


def shaped_model(folder, shape=QWEN3_8B, **settings):
    """SmolLM2's tokenizer with Qwen3's template and tags. Gives the folder as a string."""
    tokenizer = save_tokenizer(folder, thinking=True)
    template = distribution("trl").locate_file("trl/chat_templates/qwen3.jinja")
    (folder / "chat_template.jinja").write_bytes(template.read_bytes())
    config = transformers.Qwen3Config(
        architectures=["Qwen3ForCausalLM"],
        dtype="bfloat16",
        eos_token_id=tokenizer.eos_token_id,
        **shape | settings,
    )
    config.save_pretrained(folder)
    save_file({"lm_head.weight": torch.zeros(1)}, folder / "model.safetensors")
    return str(folder)
