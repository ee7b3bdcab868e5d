"""The input formats of reward models, by name. None of them imports torch or transformers."""

from rollout.base import plugins
from rollout.errors import UsageError
from rollout.verifiers.formats.format import Encoded, Format

__all__ = ["FORMATS", "Encoded", "Format", "find_format"]

FORMATS = {
    "judge": f"{__name__}.judge:Judge",
    "math_shepherd": f"{__name__}.math_shepherd:MathShepherd",
    "qwen_prm": f"{__name__}.qwen_prm:QwenPrm",
    "rlhflow": f"{__name__}.rlhflow:Rlhflow",
    "sequence_classifier": f"{__name__}.sequence_classifier:SequenceClassifier",
    "skywork_prm": f"{__name__}.skywork_prm:SkyworkPrm",
    "step_classifier": f"{__name__}.step_classifier:StepClassifier",
    "trl": f"{__name__}.trl:Trl",
}


def find_format(name: str) -> type[Format]:
    kind = plugins.load("verifier.format", name, FORMATS)
    if not (isinstance(kind, type) and issubclass(kind, Format)):
        raise UsageError(f'verifier.format: "{name}" is not a subclass of {__name__}.Format')
    return kind
