"""Best-of-N through the whole system, beside the engine's own batch call on the same prompts.

    python -m benchmarks.generator

With `--engine vllm` that is `LLM.generate`, with Rollout's engine arguments and seeds. With
`--engine transformers` it is one `model.generate`, whose tokens count up to each row's end.
"""

import contextlib
import time

from benchmarks.bare import bare_vllm
from benchmarks.harness import WARM_UP, Timed, compare, options
from benchmarks.runs import SMALL, Workload, whole_system
from rollout.models import files


@contextlib.contextmanager
def llm_generate(workload: Workload):
    from rollout.models.vllm import engine_arguments, prepare_process

    config = workload.config.generator
    arguments = engine_arguments(config, files.fetch(config), prepare_process())
    with bare_vllm(workload, **arguments) as turn:
        yield turn


@contextlib.contextmanager
def model_generate(workload: Workload):
    from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

    from rollout.models.loading import load_model

    def turn(pair: int) -> Timed:
        batch = tokenizer.apply_chat_template(
            [[turn._asdict() for turn in request.messages] for request in workload.requests(pair)],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(model.device)
        set_seed(pair - WARM_UP)
        began = time.perf_counter()
        outputs = model.generate(
            **batch,
            do_sample=True,
            temperature=config.temperature,
            top_k=0,
            top_p=1.0,
            max_new_tokens=config.max_tokens,
        )[:, batch.input_ids.shape[1] :].tolist()
        seconds, end = time.perf_counter() - began, tokenizer.eos_token_id
        useful = sum(ids.index(end) + 1 if end in ids else len(ids) for ids in outputs)
        return Timed(useful, "tokens", seconds, f"{sum(map(len, outputs)) - useful:,} of padding")

    config = workload.config.generator
    folder = files.fetch(config)
    model = load_model(AutoModelForCausalLM, config, folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    turn(WARM_UP)
    yield turn


def main() -> None:
    args = options(__doc__, engine="transformers", model=SMALL, problems=0, n=8, max_tokens=256)
    baseline, goal, problems = {
        "vllm": (llm_generate, 0.95, 16),
        "transformers": (model_generate, 1.5, 8),
    }[args.engine]
    args.problems = args.problems or problems
    generator = {"engine": args.engine, "model": args.model, "max_tokens": args.max_tokens}
    workload = Workload(args.problems, strategy={"n": args.n}, generator=generator | {"gpus": 0})
    compare({"rollout": whole_system(workload), "bare": baseline(workload)}, args, {"bare": goal})


if __name__ == "__main__":
    main()
