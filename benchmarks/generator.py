"""Useful tokens per second of the transformers engine, beside batched `model.generate`.

    python benchmarks/generator.py [MODEL] [PROBLEMS] [PAIRS]

Each side samples 8 solutions of each built-in problem, all at once. Loading is not timed.
"""

import asyncio
import itertools
import sys
import time

from rollout.config.generator import GeneratorConfig
from rollout.engines import build_generator, resolve_generator
from rollout.engines.contract import GenerateRequest, Sampling
from rollout.messages import Message
from rollout.models import files
from rollout.problems import arithmetic

SAMPLING = Sampling(temperature=0.7, max_tokens=256)


async def engine(config: GeneratorConfig, prompts: list[str], seed: int) -> tuple[int, float]:
    generator = build_generator(config)
    start = time.perf_counter()
    completions = await asyncio.gather(
        *(
            generator.run(GenerateRequest((Message("user", prompt),), SAMPLING, seed << 20 | index))
            for index, prompt in enumerate(prompts)
        )
    )
    seconds = time.perf_counter() - start
    await generator.close()
    return sum(completion.generated_tokens for completion in completions), seconds


def baseline(config: GeneratorConfig, prompts: list[str], seed: int) -> tuple[int, float]:
    from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

    from rollout.models.loading import load_model

    folder = files.fetch(config)
    model = load_model(AutoModelForCausalLM, config, folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    set_seed(seed)
    start = time.perf_counter()
    batch = tokenizer.apply_chat_template(
        [[{"role": "user", "content": prompt}] for prompt in prompts],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    ).to(model.device)
    outputs = model.generate(
        **batch,
        do_sample=True,
        temperature=SAMPLING.temperature,
        top_k=0,
        top_p=1.0,
        max_new_tokens=SAMPLING.max_tokens,
    )[:, batch.input_ids.shape[1] :].tolist()
    seconds, end = time.perf_counter() - start, tokenizer.eos_token_id
    return sum(ids.index(end) + 1 if end in ids else len(ids) for ids in outputs), seconds


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", problems: str = "8", pairs: str = "3"
) -> None:
    config = resolve_generator(GeneratorConfig(model, engine="transformers"))
    texts = [each.text for each in itertools.islice(arithmetic.generate(0, 2, 3), int(problems))]
    prompts = [f"{text}\n\nSolve this step by step." for text in texts for _ in range(8)]
    for seed in range(int(pairs)):
        ours, theirs = asyncio.run(engine(config, prompts, seed)), baseline(config, prompts, seed)
        ratio = ours[0] / ours[1] / (theirs[0] / theirs[1])
        sides = [f"{tokens:,} tokens in {seconds:.1f} s" for tokens, seconds in (ours, theirs)]
        print(f"engine: {sides[0]}; generate: {sides[1]}; ratio {ratio:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
