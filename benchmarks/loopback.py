"""An event loop on a thread of its own, which can serve HTTP on loopback."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Coroutine, Iterable
from typing import Any

from aiohttp import web


class Background(contextlib.ExitStack):
    def __enter__(self) -> "Background":
        self._loop = self.enter_context(contextlib.closing(asyncio.new_event_loop()))
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        return self

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def serve(self, routes: Iterable[web.RouteDef]) -> str:
        """Gives the address."""
        app, listener = web.Application(), socket.create_server(("127.0.0.1", 0))
        app.add_routes(routes)

        async def start() -> web.AppRunner:
            await (runner := web.AppRunner(app, access_log=None)).setup()
            await web.SockSite(runner, listener, backlog=4096).start()
            return runner

        runner = self.run(start())
        self.callback(lambda: self.run(runner.cleanup()))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"
