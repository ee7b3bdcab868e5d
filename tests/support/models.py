"""Real small models, and tiny ones with random weights."""

import json

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from rollout.config.model import ModelConfig
from rollout.models.files import fetch

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TURNS = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content | trim }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING = (
    "{% if add_generation_prompt %}<think>\n"
    "{% if enable_thinking is defined and not enable_thinking %}\n</think>\n\n{% endif %}"
    "{% endif %}"
)


def small_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(fetch(ModelConfig(SMALL_MODEL)))


def sentencepiece_tokenizer():
    """Llama 2's kind: a space before the first word, and single bytes for unknown characters."""
    special = ["<unk>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    text = "Ada has 6 stamps. Then Ada gets 5 more, so the answer is 11. A user and an assistant"
    trained.train_from_iterator([text], trainers.BpeTrainer(show_progress=False))
    learnt = json.loads(trained.to_str())["model"]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [tuple(merge) for merge in learnt["merges"]]
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    backend.add_special_tokens(special)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")


def save_tokenizer(folder, *, chat=True, thinking=False, bos=False, sentencepiece=False, tokens=()):
    """SmolLM2's tokenizer, or a sentencepiece one. `tokens` are further special tokens."""
    source = sentencepiece_tokenizer() if sentencepiece else small_tokenizer()
    backend = source.backend_tokenizer
    backend.add_special_tokens(list(tokens))
    if thinking:
        backend.add_tokens([AddedToken("<think>"), AddedToken("</think>")])
    if bos:
        start = ("<|endoftext|>", backend.token_to_id("<|endoftext|>"))
        backend.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A", special_tokens=[start]
        )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
    )
    if chat:
        tokenizer.chat_template = "{{ bos_token }}" * bos + TURNS + THINKING * thinking
    tokenizer.save_pretrained(folder)
    return tokenizer


def tiny_model(
    folder,
    architecture="llama",
    model_class=transformers.AutoModelForCausalLM,
    *,
    seed=0,
    settings=None,
    **tokenizer_options,
):
    """Save a two-layer float32 model in `folder`, and return the folder as a string.

    `settings` override fields of the model's config; the other options go to `save_tokenizer`.
    """
    tokenizer = save_tokenizer(folder, **tokenizer_options)
    fields = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "max_position_embeddings": 512,
        "initializer_range": 0.2,  # Large enough that the output depends on the whole context.
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    config = transformers.AutoConfig.for_model(architecture, **fields | (settings or {}))
    torch.manual_seed(seed)
    model_class.from_config(config).save_pretrained(folder)
    return str(folder)
