import psutil
import pytest

from rollout.config.generator import GeneratorConfig
from rollout.engines import resolve_generator
from rollout.errors import EngineDied, UsageError
from rollout.models.machine import cpu_has_bfloat16
from tests.support.engines import request
from tests.support.models import SMALL_MODEL

pytestmark = pytest.mark.vllm


def test_auto_picks_vllm():
    assert resolve_generator(GeneratorConfig(SMALL_MODEL, gpus=0)).engine == "vllm"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_num_seq": 8}, r'generator\.engine_args\.max_num_seq: .*did you mean "max_num_seqs"'),
        ({"max_num_seqs": "many"}, "must be int"),
        ({"enforce_eager": "no"}, "must be bool"),
        ({"kv_cache_dtype": "fp9"}, 'did you mean "fp8"'),
        ({"max_model_len": 8}, '"context_length" instead'),
    ],
)
def test_bad_engine_arguments(arguments, message):
    with pytest.raises(UsageError, match=message):
        resolve_generator(GeneratorConfig(SMALL_MODEL, engine="vllm", engine_args=arguments))


def test_good_engine_arguments():
    arguments = {"gpu_memory_utilization": 1, "kv_cache_dtype": "fp8", "hf_overrides": {"a": 1}}
    config = GeneratorConfig(SMALL_MODEL, engine="vllm", engine_args=arguments)
    assert resolve_generator(config).engine_args == arguments


def test_capacity_is_the_kv_cache(on_vllm):
    token_bytes = 30 * 2 * 3 * 64 * (2 if cpu_has_bfloat16() else 4)
    assert on_vllm.generator.capacity.tokens == pytest.approx((4 << 30) / token_bytes, rel=0.01)


def engine_processes(host):
    children = [psutil.Process(pid) for pid in host.generator.engine.children]
    return children + [process for child in children for process in child.children(True)]


def test_the_engine_stays_on_loopback(on_vllm):
    sockets = [each for process in engine_processes(on_vllm) for each in process.net_connections()]
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_the_death_of_the_child_is_the_death_of_the_engine(on_vllm):
    """Keep it last: it ends the shared engine."""
    processes = engine_processes(on_vllm)
    running = on_vllm.start(request("Tell a long story.", temperature=2.0))
    on_vllm.run(request("Hello", max_tokens=2))
    processes[0].kill()
    with pytest.raises(EngineDied):
        running.result(60)
    with pytest.raises(EngineDied):
        on_vllm.run(request("Hello", max_tokens=2))
    on_vllm.close()
    assert not psutil.wait_procs(processes, timeout=10)[1]
