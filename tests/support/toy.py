"""A task that a tiny model learns from scratch in seconds: add one to each of four digits."""

import itertools
import random
from dataclasses import replace

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from rollout.config.build import build
from rollout.config.settings import read_settings
from rollout.config.training import TrainConfig
from rollout.training.output import TrainingOutput
from rollout.training.train import train
from rollout.training.trainer import fit
from tests.support.reports import write_rows

PLAIN = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
STRIPPING = PLAIN.replace("m.content", "m.content.split('</think>')[-1]").replace(
    "<|assistant|>", "<|assistant|><think>\n"
)
"""As DeepSeek-R1's: it opens the reasoning itself, and drops it from every finished turn."""

_DIGITS = "12345"


def byte_model(folder, template=PLAIN, architecture="llama", **settings):
    """A two-layer model with random weights, whose tokens are bytes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|start|>", "<|end|>", "<|pad|>", "<|user|>", "<|assistant|>"])
    backend.add_tokens([AddedToken("<think>"), AddedToken("</think>")])
    start = ("<|start|>", backend.token_to_id("<|start|>"))
    backend.post_processor = processors.TemplateProcessing("<|start|> $A", special_tokens=[start])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|start|>", eos_token="<|end|>", pad_token="<|pad|>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), **shape | ids | settings
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def fit_here(job):
    """What Ray's worker does, in this process."""
    config = replace(job.config, training=replace(job.config.training, gpus=0))
    fit(replace(job, config=config, checkpoint=TrainingOutput(config.output).checkpoint()))


def train_config(*settings):
    return build(TrainConfig, read_settings(["training.bfloat16=false", *settings]))


def train_here(output, model, data, *settings):
    return train(
        train_config(f"output={output}", f"model={model}", f"data={data}", *settings), fit_here
    )


def _next(digit):
    return _DIGITS[int(digit) % len(_DIGITS)]


def right_steps(problem):
    return [digit + _next(digit) for digit in problem]


def problems():
    """All 625, in a fixed random order."""
    texts = ["".join(digits) for digits in itertools.product(_DIGITS, repeat=4)]
    random.Random(0).shuffle(texts)
    return [{"problem": text, "answer": "".join(map(_next, text))} for text in texts]


def attempt(problem, draw, error):
    """A step gives a digit and its result, wrong with a chance of `error`. Then all the results."""
    steps = [
        digit + (draw.choice(_DIGITS.replace(right, "")) if draw.random() < error else right)
        for digit, right in right_steps(problem)
    ]
    return [*steps, f"#### {''.join(result for _, result in steps)}"]


def sloppy_model(folder, seen, error=0.2):
    """A model that has learnt the task from examples with mistakes, and makes as many."""
    draw = random.Random(0)
    rows = [
        {
            "prompt": [{"role": "user", "content": row["problem"]}],
            "completion": "\n".join(attempt(row["problem"], draw, error)),
        }
        for row in draw.choices(seen, k=12_000)
    ]
    data = write_rows(folder / "examples.jsonl", rows)
    train_here(
        folder / "model",
        byte_model(folder / "random", num_attention_heads=4),
        data,
        "training.learning_rate=0.003",
    )
    (folder / "solve.txt").write_text("{{ problem }}")
    return [
        f"generator.model={folder / 'model'}",
        *("generator.engine=transformers", "generator.dtype=float32", "generator.gpus=0"),
        *("generator.temperature=1", "generator.max_tokens=30", 'steps.separator="\\n"'),
        f"prompts.solve={folder / 'solve.txt'}",
    ]
