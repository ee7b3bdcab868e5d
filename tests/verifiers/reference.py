"""Each format as its authors describe it: one text, one plain pass, and a search for the tags.

It shares no code with the product, and is right only for steps that hold no tag.
"""

from functools import cache
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch.nn.functional import linear

from tests.support.verifiers import CAUSAL, SEQUENCE

JUDGE_PROMPT = "Problem: {{ problem }}\nSolution: {{ solution }}\nIs it right, with ${n}$?"


@cache
def load(folder, model_class):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    if model_class is not transformers.Qwen2Model:
        return tokenizer, model_class.from_pretrained(folder), None
    weights = load_file(Path(folder, "model.safetensors"))
    return tokenizer, model_class.from_pretrained(folder), weights


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def chat(tokenizer, *turns, **options):
    messages = [{"role": role, "content": content} for role, content in turns]
    text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    return torch.tensor([encode(tokenizer, text)])


def yes_and_no(folder, problem, steps):
    tokenizer, model, _ = load(folder, CAUSAL)
    solution = "\n\n".join(steps)
    text = f"Problem: {problem}\nSolution: {solution}\nIs it right, with ${{n}}$?"
    ids = chat(tokenizer, ("user", text), add_generation_prompt=True)
    chances = model(ids, logits_to_keep=1).logits[0, -1].double().softmax(-1)
    yes, no = (
        sum(chances[encode(tokenizer, s)].item() for s in (w, f" {w}", w.lower(), f" {w.lower()}"))
        for w in ("Yes", "No")
    )
    return yes, no


def judge(folder, problem, steps):
    yes, no = yes_and_no(folder, problem, steps)
    return [yes / (yes + no)]


def step_judge(folder, problem, steps):
    return [judge(folder, problem, steps[: end + 1])[0] for end in range(len(steps))]


def math_shepherd(folder, problem, steps):
    tokenizer, model, _ = load(folder, CAUSAL)
    lines = "\n".join(f"Step {number}: {step} ки" for number, step in enumerate(steps, 1))
    ids = torch.tensor([[tokenizer.bos_token_id, *encode(tokenizer, f"{problem} {lines}")]])
    [tags] = torch.where(ids[0] == encode(tokenizer, " ки")[-1])
    logits = model(ids, logits_to_keep=tags).logits[0, :, encode(tokenizer, " + -")]
    return logits.softmax(-1)[:, 0].tolist()


def rlhflow(folder, problem, steps):
    tokenizer, model, _ = load(folder, CAUSAL)
    turns, scores = [], []
    for step in (f"{problem} {steps[0]}", *steps[1:]):
        turns += [("user", step), ("assistant", "+")]
        logits = model(chat(tokenizer, *turns), logits_to_keep=3).logits[0, -3]
        scores.append(logits[encode(tokenizer, "+") + encode(tokenizer, "-")].softmax(-1)[0].item())
    return scores


def qwen_prm(folder, problem, steps):
    tokenizer, model, weights = load(folder, transformers.Qwen2Model)
    system = "Please reason step by step, and put your final answer within \\boxed{}."
    solution = "<extra_0>".join(steps) + "<extra_0>"
    ids = chat(tokenizer, ("system", system), ("user", problem), ("assistant", solution))
    hidden = model(ids).last_hidden_state[ids == encode(tokenizer, "<extra_0>")[0]]
    hidden = linear(hidden, weights["score.0.weight"], weights["score.0.bias"]).relu()
    logits = linear(hidden, weights["score.2.weight"], weights["score.2.bias"])
    return logits.softmax(-1)[:, 1].tolist()


def skywork_prm(folder, problem, steps):
    tokenizer, model, weights = load(folder, transformers.Qwen2Model)
    ids, ends = encode(tokenizer, f"{tokenizer.bos_token}{problem}\n"), []
    for step in steps:
        for line in step.split("\n"):
            ids += encode(tokenizer, line) + encode(tokenizer, "\n")
        ends.append(len(ids) - 1)
    hidden = model(torch.tensor([ids])).last_hidden_state[0, ends]
    values = linear(hidden, weights["v_head.summary.weight"], weights["v_head.summary.bias"])
    return values[:, 0].sigmoid().tolist()


def trl(folder, problem, steps):
    tokenizer, model, _ = load(folder, transformers.AutoModelForTokenClassification)
    ids, ends = [tokenizer.bos_token_id, *encode(tokenizer, problem)], []
    for step in steps:
        ids += encode(tokenizer, step) + encode(tokenizer, "\n")
        ends.append(len(ids) - 1)
    return model(torch.tensor([ids])).logits[0, ends].softmax(-1)[:, 1].tolist()


def sequence_classifier(folder, problem, steps):
    tokenizer, model, _ = load(folder, SEQUENCE)
    ids = chat(tokenizer, ("user", problem), ("assistant", "\n\n".join(steps)))
    return [model(ids).logits[0, 0].sigmoid().item()]


def step_classifier(folder, problem, steps):
    tokenizer, model, _ = load(folder, SEQUENCE)
    ids, scores = chat(tokenizer, ("user", problem), add_generation_prompt=True)[0].tolist(), []
    for step in steps:
        ids += encode(tokenizer, step)
        scores.append(model(torch.tensor([ids])).logits[0, 0].sigmoid().item())
        ids += encode(tokenizer, "\n\n")
    return scores
