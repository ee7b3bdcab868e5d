"""vLLM's async engine, for generators and verifiers. Importing this does not import vLLM."""

from rollout.models.vllm.arguments import check_engine_args, engine_arguments, is_quantised
from rollout.models.vllm.engine import Vllm
from rollout.models.vllm.process import prepare_process

__all__ = ["Vllm", "check_engine_args", "engine_arguments", "is_quantised", "prepare_process"]
