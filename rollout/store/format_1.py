"""What a run of format 1 does not record: the chosen keys, the structure and the difficulty bins.

These tables describe the release that wrote format 1, so they never change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rollout.base.hashing import digest
from rollout.config.strategy import Structure

_GENERATOR = {
    "dtype": "auto",
    "temperature": 0.7,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "stop": [],
    "server": "generic",
    "simulation.step_error": 0.2,
    "simulation.agreement": 0.3,
    "simulation.thinking_tokens": 0,
    "simulation.thinking_spread": 0.0,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "problems": {"min_operations": 2, "max_operations": 3},
    "strategy": {"name": "best_of_n", "n": 8, "select": "auto"},
    "generator": _GENERATOR,
    "completer": _GENERATOR,
    "teacher": _GENERATOR,
    "verifier": {"dtype": "auto", "simulation.noise": 1.0},
    "grader": {"name": "math", "cpu_seconds": 2.0, "memory_mb": 1024},
    "steps": {"separator": "\n\n", "min_characters": 1, "reasoning": False},
}
_STRATEGY_DEFAULTS: dict[str, dict[str, Any]] = {
    "revision": {"chains": 1, "length": 8, "window": 4},
    "shepherd": {"rollouts": 8, "labels": "soft", "search": "all", "searches": 100, "prover_k": 1},
    "beam": {"width": 4, "depth": 40, "advantage_weight": 0.0, "prover_k": 4},
    "lookahead": {"width": 4, "depth": 40, "k": 1},
    "dvts": {"width": 4, "depth": 40},
    "tree_of_thoughts": {
        "order": "breadth",
        "expand": "propose",
        "evaluate": "value",
        "keep": 5,
        "depth": 4,
        "judgements": 3,
        "threshold": 0.5,
        "max_states": 100,
    },
    "self_refine": {"n": 1, "rounds": 4, "done": r"(?i)\W*verdict\W+correct[^\w?]*"},
    "self_critique": {"n": 1, "critiques": 1},
    "adaptive": {"n": 40, "rule": "default", "wave": 1, "threshold": 0.9, "prune_share": 0.5},
    "star": {"n": 1},
    "rise": {"n": 1, "turns": 2, "window": 2},
}
_PROMPT_DIGESTS = {
    "solve": "97e3748a",
    "revise": "9ad5ab4f",
    "hinted_problem": "a3520460",
    "critique": "6843d2d0",
    "rewrite": "4786060e",
    "propose": "41f80cb1",
    "value": "80ee75e2",
    "check": "d057bad0",
    "vote": "f2162272",
    "finish": "5300c453",
}
_RESOLVED = ("format", "aggregate", "level", "separator", "prompt_text", "context_length")
"""The verifier's keys that resolving filled in from its model."""


def chosen_keys(fingerprint: Mapping[str, Any]) -> list[str]:
    strategy = _STRATEGY_DEFAULTS.get(fingerprint["strategy.name"], {})
    defaults = _DEFAULTS | {"strategy": _DEFAULTS["strategy"] | strategy}

    def is_default(dotted: str, value: Any) -> bool:
        section, _, key = dotted.partition(".")
        if section == "seed":
            return bool(value == 0)
        if section == "prompts":
            return digest(value, size=4) == _PROMPT_DIGESTS.get(key)
        if key == "engine":
            return value in ("auto", "vllm", "transformers")
        if section == "verifier" and key in _RESOLVED:
            return True
        return bool(value == defaults.get(section, {}).get(key))

    return sorted(key for key, value in fingerprint.items() if not is_default(key, value))


def structure(strategy: Mapping[str, Any]) -> Structure:
    """Of the strategy with these stored settings."""
    match strategy["name"]:
        case "best_of_n":
            return Structure("sample")
        case "shepherd":
            return Structure("sample", labels_steps=True, infers_labels=strategy["search"] != "all")
        case "revision":
            return Structure("chain", strategy["length"], revises=True)
        case "dvts":
            return Structure("subtree", strategy["width"])
        case "rise":
            return Structure(revises=True)
    return Structure()


def difficulty_bin(notes: Sequence[str]) -> int | None:
    """With no column for it, the bin of a `compute_optimal` row is only in the note `bin=2`."""
    for note in notes:
        key, _, number = note.partition("=")
        if key == "bin" and number.isdecimal():
            return int(number)
    return None
