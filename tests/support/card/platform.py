"""Tells vLLM what card it has."""

from vllm.platforms.interface import Platform, PlatformEnum

from tests.support.card import memory_bytes


class SimulatedPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_device_name(cls, device_id=0):
        return "Simulated card"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return memory_bytes()

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        executor = "tests.support.card.executor.SimulatedExecutor"
        vllm_config.parallel_config.distributed_executor_backend = executor
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.cache_config.enable_extensible_kv_cache = False
