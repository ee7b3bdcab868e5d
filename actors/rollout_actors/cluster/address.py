"""What RAY_ADDRESS asks for. Reading it does not import Ray."""

import os


def names_a_cluster() -> bool:
    """False where it is unset or `local`, which both mean a private Ray."""
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")
