"""A simulated GPU under the official vLLM wheel, which cannot run a model on a CPU.

Only the model is replaced. vLLM's own front end, argument checks, memory planning, scheduler,
prefix cache and preemption all run. A model's folder needs a config and a tokenizer; its weights
are never read. vLLM imports this file as it looks for its platform, so it must not import vLLM.
"""

import atexit
import os
import tempfile
import uuid
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def environment(gib=79.6, traces=None, log=None, speed=1.0):
    """The variables under which vLLM, and a Ray that starts, see one card with `gib` of memory.

    `traces` is a JSON Lines file of `problem` and `completions`, which the model then writes.
    `log` gets a line for each step. A step takes an H100's time, by arithmetic, over `speed`.
    The engines that start under one call's variables take turns on the card.
    """
    clock = Path(tempfile.gettempdir(), f"simulated-card-{uuid.uuid4().hex}")
    atexit.register(clock.unlink, missing_ok=True)
    paths = [_HERE / "site", _HERE.parents[2], os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
        "SIMULATED_CARD_CLOCK": str(clock),
        "SIMULATED_CARD_GIB": str(gib),
        "SIMULATED_CARD_TRACES": str(traces or ""),
        "SIMULATED_CARD_LOG": str(log or os.devnull),
        "SIMULATED_CARD_SPEED": str(speed),
    }


def plug_in(patch, **options):
    """Give this process the card too, with a `MonkeyPatch`. vLLM must not have started yet."""
    for name, value in environment(**options).items():
        patch.setenv(name, value)
    patch.syspath_prepend(_HERE / "site")


def memory_bytes():
    return int(float(os.environ["SIMULATED_CARD_GIB"]) * 2**30)


def platform_class():
    """The entry point of vLLM's group `platform_plugins`."""
    return "tests.support.card.platform.SimulatedPlatform"
