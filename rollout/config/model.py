"""The keys that generators and verifiers share: which model, and the replicas that host it."""

from dataclasses import dataclass, field
from typing import Any

from rollout.base.checks import BadValue, one_of, within
from rollout.config.fields import operational
from rollout.config.secrets import refuse_secrets

OPERATIONAL_ENGINE_ARGS = frozenset(
    {
        *("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override"),
        *("cpu_offload_gb", "kv_offloading_size", "kv_offloading_backend", "block_size"),
        *("max_num_seqs", "max_num_batched_tokens", "long_prefill_token_threshold"),
        *("enable_prefix_caching", "prefix_caching_hash_algo", "enable_chunked_prefill"),
        *("async_scheduling", "scheduling_policy", "stream_interval", "performance_mode"),
        *("enforce_eager", "compilation_config", "optimization_level"),
        *("cudagraph_capture_sizes", "max_cudagraph_capture_size"),
        *("enable_expert_parallel", "disable_custom_all_reduce", "max_parallel_loading_workers"),
        *("download_dir", "safetensors_load_strategy", "use_tqdm_on_load"),
        *("disable_log_stats", "enable_log_requests"),
    }
)
"""vLLM arguments that change speed or memory, and results no more than another batch size does."""


@dataclass(frozen=True)
class ModelConfig:
    model: str | None = None
    revision: str | None = None
    weights: str | None = operational(None)
    """A folder or `s3://` copy of the model's files, loaded in place of the hub's."""
    weights_revision: str | None = None
    """A hash of that copy's files. Resolving sets it, and each replica checks it."""
    engine: str = "auto"
    dtype: str = "auto"
    context_length: int | None = None
    quantization: str | None = None
    trust_remote_code: bool = operational(False)
    engine_args: dict[str, Any] = field(default_factory=dict)

    tensor_parallel: int = operational(1)
    gpus: float | None = operational(None)
    """Per replica. Settled against the cluster before any replica starts; 0 means the CPU."""
    min_replicas: int = operational(1)
    max_replicas: int | None = operational(None)
    max_requests: int | None = operational(None)
    """Requests that one replica runs at once. By default the engine decides."""
    idle_seconds: float = operational(60.0)
    start_seconds: float = operational(1200.0)
    stall_seconds: float = operational(600.0)

    def __post_init__(self) -> None:
        one_of("dtype", self.dtype, ("auto", "bfloat16", "float16", "float32"))
        within("context_length", self.context_length, 2)
        within("tensor_parallel", self.tensor_parallel, 1, 64)
        within("gpus", self.gpus, 0, 64)
        within("min_replicas", self.min_replicas, 0, 4096)
        within("max_replicas", self.max_replicas, max(self.min_replicas, 1), 4096)
        within("max_requests", self.max_requests, 1)
        within("idle_seconds", self.idle_seconds, 0)
        within("start_seconds", self.start_seconds, 1)
        within("stall_seconds", self.stall_seconds, 1)
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise BadValue("gpus", f"more than one GPU must be a whole number, not {self.gpus}")
        if self.gpus and self.tensor_parallel > 1 and self.gpus != self.tensor_parallel:
            raise BadValue("gpus", f"must equal tensor_parallel ({self.tensor_parallel})")
        refuse_secrets("engine_args", self.engine_args)

    @property
    def shares_gpu(self) -> bool:
        return 0 < (self.gpus or 0) < 1

    @property
    def most_replicas(self) -> int:
        """A pool grows only where `max_replicas` asks it to."""
        return self.max_replicas or max(self.min_replicas, 1)
