"""Generators around a handler. They run where it runs: in its thread, or in its task."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any

from laneway.errors import LanewayError
from laneway.message import Message
from laneway.running.handler import name_of

Middleware = Callable[[Message], Iterator[object] | AsyncIterator[object]]
Layer = Callable[[Message], AbstractContextManager[object] | AbstractAsyncContextManager[object]]


def layer_of(middleware: Any) -> Layer:
    way_out = "Write a generator that takes the message, and yields once where the handler is to run."
    is_async = inspect.isasyncgenfunction(middleware)
    if not is_async and not inspect.isgeneratorfunction(middleware):
        raise LanewayError(f"The middleware {name_of(middleware)} is not a generator. {way_out}")
    try:
        inspect.signature(middleware).bind("message")
    except TypeError:
        raise LanewayError(f"The middleware {name_of(middleware)} does not take one parameter. {way_out}") from None
    return asynccontextmanager(middleware) if is_async else contextmanager(middleware)


def around_plain(
    layers: Sequence[Layer], message: Message, handle: Callable[[], None], call: Callable[[Callable[[], Any]], Any]
) -> None:
    """`call` runs each half of a layer in the job's context, and waits for an async one."""
    with ExitStack() as stack:
        for layer in (make(message) for make in layers):
            if isinstance(layer, AbstractContextManager):
                call(layer.__enter__)
                stack.push(partial(_leave, call, layer.__exit__))
            else:
                call(layer.__aenter__)
                stack.push(partial(_leave, call, layer.__aexit__))
        handle()


async def around_async(layers: Sequence[Layer], message: Message, handle: Callable[[], Awaitable[None]]) -> None:
    async with AsyncExitStack() as stack:
        for layer in (make(message) for make in layers):
            if isinstance(layer, AbstractContextManager):
                stack.enter_context(layer)
            else:
                await stack.enter_async_context(layer)
        await handle()


def _leave(call: Callable[[Callable[[], Any]], Any], leave: Callable[..., object], *failure: object) -> bool:
    return bool(call(partial(leave, *failure)))
