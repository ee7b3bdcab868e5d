"""Posts JSON to an endpoint, waits out passing failures, and sorts the rest by consequence."""

import asyncio
import contextlib
import json
import os
import random
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from rollout.config.fields import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.errors import ContextOverflow, EngineDied, RequestError

OPENAI = "https://api.openai.com/v1"

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum model length|(prompt|input) is too long"
    r"|input token count.*exceeds",
    re.IGNORECASE,
)
_LONGEST_WAIT = 3600.0


def read_key(config: GeneratorConfig) -> str:
    """Empty for an endpoint that needs none."""
    name = config.api_key_env or ("OPENAI_API_KEY" if config.base_url in (None, OPENAI) else None)
    key = os.environ.get(name, "").strip() if name else ""
    if name and not re.fullmatch(r"[!-~]+", key):
        raise BadValue("api_key_env", f"set the environment variable {name} to the endpoint's key")
    return key


class Client:
    """Use it from one event loop, until `close`; then it can serve another."""

    def __init__(self, config: GeneratorConfig, attempts: int) -> None:
        self.base_url = config.base_url or OPENAI
        self._key = read_key(config)
        self._attempts = attempts
        # The reply comes whole, so a long one is silent for longer than a stall.
        self._timeout = aiohttp.ClientTimeout(total=6 * config.stall_seconds, sock_connect=30)
        self._session: aiohttp.ClientSession | None = None
        self._quiet_until = 0.0

    async def post(self, url: str, body: dict[str, Any]) -> dict[str, Any]:
        """Raises `ConnectionError` once a passing failure has used up the attempts."""
        for attempt in range(self._attempts):
            if attempt:
                await asyncio.sleep(min(0.25 * 2**attempt, 30) * random.uniform(0.5, 1))
            while (wait := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                async with self._open().post(url, json=body, allow_redirects=False) as reply:
                    status, content = reply.status, await reply.read()
                    wait = _retry_after(reply.headers.get("Retry-After", ""))
            except (aiohttp.ClientError, TimeoutError) as error:
                failure = self._redacted(f"{type(error).__name__}: {error}")
                continue
            if status == 200:
                with contextlib.suppress(ValueError, TypeError):
                    return dict(json.loads(content))
            failure = f"HTTP {status}: {self._redacted(content.decode(errors='replace'))}"
            _raise_if_lasting(url, status, failure)
            # A rate limit is on the key, so every request waits.
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
        raise ConnectionError(f"{url} failed {self._attempts} times; last, {failure}")

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=self._timeout,
            proxy=_proxy(self.base_url),
        )
        return self._session

    def _redacted(self, text: str) -> str:
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:400]


def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)


def _raise_if_lasting(url: str, status: int, failure: str) -> None:
    if status == 401:  # Its body may quote part of the key.
        raise EngineDied(f"{url} refused the key (HTTP 401); check api_key_env and its variable")
    if status in (402, 403, 404, 405) or 300 <= status < 400 or "insufficient_quota" in failure:
        raise EngineDied(f"{url} answered {failure}; check base_url, model and the account")
    if 400 <= status < 500 and status not in (408, 409, 425, 429):
        overflow = status == 413 or _OVERFLOW.search(failure)
        raise (ContextOverflow if overflow else RequestError)(f"the endpoint answered {failure}")


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    with contextlib.suppress(ValueError):
        return min(_LONGEST_WAIT, float(header))
    with contextlib.suppress(ValueError):
        return min(_LONGEST_WAIT, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0
