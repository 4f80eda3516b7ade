"""The asynchronous client, which runs the synchronous one off the event loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from ._client import Client

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `work` in a thread of its own.

    `asyncio.to_thread` would not do. A few slow tool calls would fill its pool, which the loop also needs to resolve
    host names, and a cancelled call would keep the program from exiting.
    """
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:  # noqa: BLE001
                future.set_exception(error)

    threading.Thread(target=run, name="toolsift", daemon=True).start()
    return await asyncio.wrap_future(future)


def asynchronous(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(method, client.sync, *args, **kwargs)

    return run


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods. It is not tied to one event loop."""

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        config: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        timeout: float | None = None,
    ) -> None:
        self.sync = Client(url=url, token=token, config=config, profile=profile, timeout=timeout)
        """A synchronous client of the same sidecar."""

    select = asynchronous(Client.select)
    call = asynchronous(Client.call)
    tools = asynchronous(Client.tools)
    close = asynchronous(Client.close)

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
