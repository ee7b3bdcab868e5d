import subprocess
import sys
from pathlib import Path

import pytest

from rollout.config.model import ModelConfig
from rollout.errors import CannotLoad, EngineError
from rollout.models.stderr import StderrTail
from rollout.models.vllm.failures import Cause

PARENT = RuntimeError("Engine core initialization failed. See root cause above. Exit code: -9")
IN_USE = (
    "torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 79.10 GiB of which "
    "20.00 MiB is free. Of the allocated memory {} is allocated by PyTorch."
)
TWO_GPUS = ("tensor_parallel=2",)


def logged(line):
    """As with several GPUs: a worker's error, and then the engine's, which only points to it."""
    prefix = "(EngineCore pid=7) ERROR 01-31 09:30:00 [core.py:1811] "
    lines = ["ImportError: an optional kernel", "Traceback (most recent call last):", line]
    return "".join(f"{prefix}{each}\n" for each in [*lines, "Exception: See its root cause."])


@pytest.mark.parametrize(
    ("line", "keys", "kind", "words", "cures"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
            {"gpus": 0.5},
            CannotLoad,
            "its share of the GPU has too little memory",
            ("gpus=1", "quantization=fp8"),
        ),
        (
            "ValueError: Cannot auto-fit max_model_len: not enough GPU memory available",
            {"quantization": "fp8", "tensor_parallel": 2},
            CannotLoad,
            "the GPU has too little memory",
            ("tensor_parallel=4",),
        ),
        (
            "ValueError: To serve one request. So the estimated maximum model length is 9136. Try",
            {},
            CannotLoad,
            "only 9,136 tokens",
            ("context_length=8222", "quantization=fp8", "tensor_parallel=2"),
        ),
        (
            "ValueError: max_num_seqs (512) exceeds available Mamba cache blocks (95). Each",
            {},
            CannotLoad,
            "only 95 requests",
            ("max_requests=85",),
        ),
        (
            "RuntimeError: The NVIDIA driver on your system is too old (found version 12040).",
            {},
            CannotLoad,
            "install a newer driver",
            (),
        ),
        (IN_USE.format("4.20 GiB"), {}, EngineError, "another process is using", ()),
        (IN_USE.format("78.00 GiB"), {"quantization": "fp8"}, CannotLoad, "too little", TWO_GPUS),
        ("RuntimeError: NCCL error: unhandled system error", {}, EngineError, "NCCL error", ()),
    ],
)
def test_the_cause_is_found_in_the_log_and_gets_its_cure(line, keys, kind, words, cures, tmp_path):
    error = Cause.find(logged(line), PARENT).at_start(ModelConfig("model", **keys), tmp_path)
    assert (type(error), error.cures) == (kind, cures)
    assert words in str(error)


def test_a_process_that_was_killed_leaves_only_its_exit_code(tmp_path):
    assert "Exit code: -9" in str(Cause.find("", PARENT).at_start(ModelConfig("model"), tmp_path))


def test_a_quantised_checkpoint_is_not_told_to_quantise(tmp_path):
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "awq"}}')
    cause = Cause.find(logged("torch.OutOfMemoryError: CUDA out of memory."), PARENT)
    assert cause.at_start(ModelConfig("model"), tmp_path).cures == ("tensor_parallel=2",)


def test_running_out_of_memory_at_work_suggests_a_smaller_batch():
    cause = Cause.find(logged("torch.OutOfMemoryError: CUDA out of memory."), PARENT)
    assert cause.while_serving(ModelConfig(gpus=0.5), 256).cures == (
        "max_requests=128",
        "engine_args.gpu_memory_utilization=0.41",
    )


def test_a_childs_last_words_are_kept_and_passed_on(capfd):
    tail = StderrTail()
    script = "import sys; input(); sys.exit('x' * 100_000 + 'the end')"
    with tail.capturing():
        child = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE)
    child.communicate(b"\n")
    assert tail.settled_text().endswith("the end\n") and len(tail.settled_text()) == 64 << 10
    assert capfd.readouterr().err.count("x") == 100_000


def test_only_one_file_reaches_into_vllm():
    import rollout

    sources = Path(rollout.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "vllm.v1" in path.read_text()] == ["private.py"]
