"""Generators around a handler. They run where it runs: in its thread, or in its task."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, NoReturn

from laneway.errors import JobError, LanewayError
from laneway.message import Message
from laneway.running.current import CurrentJob
from laneway.running.handler import Handler, name_of

Middleware = Callable[[Message], Iterator[object] | AsyncIterator[object]]
Layer = Callable[[Message], Any]  # makes a context manager, plain or async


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
    layers: Sequence[Layer], job: CurrentJob, handle: Callable[[], None], call: Callable[[Callable[[], Any]], Any]
) -> None:
    """`call` runs each half of a layer in the job's context, and waits for an async one."""
    with ExitStack() as stack:
        for layer in (make(job.message) for make in layers):
            is_plain = isinstance(layer, AbstractContextManager)
            try:
                call(layer.__enter__ if is_plain else layer.__aenter__)
            except RuntimeError as error:
                _raise_explained(error, layer)
            stack.push(partial(_leave, call, layer.__exit__ if is_plain else layer.__aexit__))
            stack.push(job._note_exit)
        handle()


async def around_async(layers: Sequence[Layer], job: CurrentJob, handler: Handler) -> None:
    async with AsyncExitStack() as stack:
        for layer in (make(job.message) for make in layers):
            try:
                if isinstance(layer, AbstractContextManager):
                    stack.enter_context(layer)
                else:
                    await stack.enter_async_context(layer)
            except RuntimeError as error:
                _raise_explained(error, layer)
            stack.push(job._note_exit)
        await handler.call(job.message)


def _raise_explained(error: RuntimeError, layer: Any) -> NoReturn:
    if error.args == ("generator didn't yield",):
        words = "returned before its yield. To leave a job out, raise Reject, or return from the handler"
        raise JobError(f"the middleware {layer.gen.__qualname__} {words}") from None
    raise error


def _leave(call: Callable[[Callable[[], Any]], Any], leave: Callable[..., object], *failure: object) -> bool:
    return bool(call(partial(leave, *failure)))
