"""Posts JSON to an endpoint, waits out passing failures, and tells the user of each wait."""

import asyncio
import contextlib
import logging
import math
import os
import random
import re
import socket
import sys
import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.engines.openai.failures import CallFailure, quote, read_reply

log = logging.getLogger("rollout")

OPENAI = "https://api.openai.com/v1"

_LONGEST_WAIT = 3600.0
_SECONDS_BETWEEN_WARNINGS = 30.0

if sys.platform == "darwin":
    _TCP_KEEPIDLE = socket.TCP_KEEPALIVE
else:
    _TCP_KEEPIDLE = socket.TCP_KEEPIDLE


def read_key(config: GeneratorConfig) -> str:
    """Empty for an endpoint that needs none."""
    name = config.api_key_env or ("OPENAI_API_KEY" if config.base_url in (None, OPENAI) else None)
    key = os.environ.get(name, "").strip() if name else ""
    if name and not re.fullmatch(r"[!-~]+", key):
        raise BadValue("api_key_env", f"set the environment variable {name} to the endpoint's key")
    return key


class EndpointClient:
    """Use it from one event loop, until `close`; then it can serve another."""

    def __init__(self, config: GeneratorConfig, attempts: int) -> None:
        self.base_url = config.base_url or OPENAI
        self._key = read_key(config)
        self._attempts = attempts
        self._stall_seconds = config.stall_seconds
        # The reply comes whole, so a long one is silent for longer than a stall.
        self._deadline = 6 * config.stall_seconds
        self._session: aiohttp.ClientSession | None = None
        self._quiet_until = 0.0
        self._retries = 0
        self._retry_warnings, self._silence_warnings = _Warnings(), _Warnings()

    async def post(self, url: str, body: dict[str, Any]) -> dict[str, Any]:
        """Raises `ConnectionError` once the attempts are used up, or the deadline has passed."""
        for attempt in range(1, self._attempts + 1):
            while (wait := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                reply = await self._try(url, body)
            except aiohttp.ClientError as error:
                cause = self.quote(f"{type(error).__name__}: {error}")
            except TimeoutError:  # The call may have been billed, so it is not sent 7 more times.
                silence = f"{url} gave no reply in {self._deadline:g} s; see stall_seconds"
                self._retry_warnings.show(silence)
                raise ConnectionError(silence) from None
            else:
                if not isinstance(reply, CallFailure):
                    return reply
                cause = str(reply)
            if attempt < self._attempts:
                await self._back_off(url, attempt, cause)
        raise ConnectionError(f"{url} failed {self._attempts} times; last, {cause}")

    def quote(self, text: str) -> str:
        """Every text from the server goes through this before it is shown."""
        return quote(text, self._key)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _try(self, url: str, body: dict[str, Any]) -> dict[str, Any] | CallFailure:
        """A failure that comes back may pass."""
        silence = (
            f"a call to {url} has had no reply for {self._stall_seconds:g} s; "
            f"waiting up to {self._deadline:g} s"
        )
        loop = asyncio.get_running_loop()
        alarm = loop.call_later(self._stall_seconds, self._silence_warnings.show, silence)
        try:
            async with self._open().post(url, json=body, allow_redirects=False) as response:
                reply = read_reply(response.status, await response.read(), self._key)
        finally:
            alarm.cancel()
        if isinstance(reply, CallFailure):
            reply.raise_if_lasting(url)
            # A rate limit is on the key, so every request waits.
            wait = _retry_after(response.headers.get("Retry-After", ""))
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
        return reply

    async def _back_off(self, url: str, attempt: int, cause: str) -> None:
        wait = min(0.25 * 2**attempt, 30) * random.uniform(0.5, 1)
        wait = max(wait, self._quiet_until - time.monotonic())
        self._retries += 1
        self._retry_warnings.show(
            f"trying {url} again in {wait:.1f} s (this replica's retry {self._retries:,}): {cause}"
        )
        await asyncio.sleep(wait)

    def _open(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=aiohttp.ClientTimeout(total=self._deadline, sock_connect=30),
            proxy=_proxy(self.base_url),
        )
        return self._session


class _Warnings:
    """Drops those that follow another closely: one outage fails every call in flight."""

    def __init__(self) -> None:
        self._shown_at = -math.inf

    def show(self, message: str) -> None:
        if (now := time.monotonic()) - self._shown_at >= _SECONDS_BETWEEN_WARNINGS:
            self._shown_at = now
            log.warning("%s", message)


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A NAT gateway forgets a connection that is silent for a few minutes, and tells neither end.

    A packet each minute keeps it known. If it is lost all the same, that shows in three minutes.
    """
    family, kind, protocol, *_ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, 60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 20)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 6)
    return connection


def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    with contextlib.suppress(ValueError):
        return min(_LONGEST_WAIT, float(header))
    with contextlib.suppress(ValueError):
        return min(_LONGEST_WAIT, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0
