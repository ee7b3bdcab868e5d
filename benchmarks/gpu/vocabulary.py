"""The stand-in models' tokenizer, and text of the kind that they write."""

import itertools
import random
import string
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

STEP_TOKENS = 40
SEPARATOR = "\n\n"
START, END = "<|im_start|>", "<|im_end|>"
WORDS = [
    " " + "".join(letters)
    for length in (1, 2, 3)
    for letters in itertools.product(string.ascii_lowercase, repeat=length)
]
"""Each is one token. So a side that encodes a model's text again gets the same ids."""

_PIECES = r"[^\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s+"
"""A word, a digit, a run of signs or white space: " So", "1", ".\\n\\n"."""
_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def build_tokenizer() -> Tokenizer:
    """Byte-level BPE, whose merges make `WORDS` and the step separator."""
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    merged = [as_bytes.pre_tokenize_str(text)[0][0] for text in (SEPARATOR, *WORDS)]
    tokens = [*sorted(as_bytes.alphabet()), *merged]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, [(token[:-1], token[-1]) for token in merged]))
    pieces = pre_tokenizers.Split(Regex(r" ?[a-z]+|\n+"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    # As in a real vocabulary; a verifier reads them at each step.
    tokenizer.add_tokens(["system", "user", "assistant"])
    return tokenizer


def train_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """For real text, which it makes about as long as Qwen's does."""
    tokenizer = Tokenizer(models.BPE())
    pieces = pre_tokenizers.Split(Regex(_PIECES), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=as_bytes.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens([START, END])
    return tokenizer


def save_tokenizer(folder: Path, tokenizer: Tokenizer | None = None) -> None:
    from transformers import TokenizersBackend

    TokenizersBackend(
        tokenizer_object=tokenizer or build_tokenizer(),
        eos_token=END,
        pad_token=END,
        chat_template=_TEMPLATE,
    ).save_pretrained(folder)


def random_steps(count: int, seed: object) -> list[str]:
    rng = random.Random(str(seed))
    return ["So" + "".join(rng.choices(WORDS, k=STEP_TOKENS - 3)) for _ in range(count)]
