"""Ray's Jobs API, with deadlines, and with failures that say what to do and never show a token."""

import os
import re
from collections.abc import Callable
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient
from requests.exceptions import InvalidHeader

from rollout.base.environment import environment_with
from rollout.errors import UsageError
from rollout_actors.cluster.ray_private import RequestHook

__all__ = ["CONNECTION_ERRORS", "JobDetails", "JobStatus", "JobsClient", "connect"]

CONNECTION_ERRORS = (OSError, RuntimeError, TimeoutError)
"""What Ray's client raises when the dashboard is away or answers with an error."""

_EXAMPLE = "such as http://127.0.0.1:8265 through a tunnel (see docs/cluster.md)"
_TOKEN_SOURCES = "RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token"


class JobsClient(RequestHook, JobSubmissionClient):
    def around_request(self, method: str, send: Callable[..., Any]) -> Any:
        seconds = 600 if method == "PUT" else 60
        try:
            return send(timeout=(10, seconds))
        except AuthenticationError:
            raise UsageError(
                f"{self.get_address()} refused the token; put this cluster's token in "
                f"{_TOKEN_SOURCES} (the first that is set counts), and give RAY_AUTH_MODE the "
                "cluster's value"
            ) from None
        except (InvalidHeader, UnicodeError):  # Their messages would repeat the token.
            raise UsageError(f"the token must be one line of ASCII; see {_TOKEN_SOURCES}") from None


def connect(address: str | None) -> JobsClient:
    address = address or os.getenv("RAY_API_SERVER_ADDRESS") or os.getenv("RAY_ADDRESS")
    if not address:
        raise UsageError(f"no cluster: set --address or RAY_ADDRESS to its dashboard, {_EXAMPLE}")
    if not re.fullmatch(r"https?://[^\s@?#]+", address):
        raise UsageError(f"the address must be the dashboard's URL, with no password, {_EXAMPLE}")
    _check_token()
    try:
        # Ray would let RAY_ADDRESS win over the argument.
        with environment_with({"RAY_API_SERVER_ADDRESS": address}):
            return JobsClient(address)
    except AuthenticationError:
        raise UsageError(f"no token: put the cluster's token in {_TOKEN_SOURCES}") from None
    except (*CONNECTION_ERRORS, KeyError):
        raise UsageError(f"no Ray dashboard answers at {address}; is the tunnel open?") from None


def _check_token() -> None:
    """Ray aborts the process on a token file that it cannot read."""
    path = None if os.getenv("RAY_AUTH_TOKEN") else os.getenv("RAY_AUTH_TOKEN_PATH")
    if path and not (os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path)):
        raise UsageError("RAY_AUTH_TOKEN_PATH: must name a readable file that holds the token")
