"""Laneway's worker with one feature in use. Each job's body is JSON."""

from collections.abc import Iterator

import job
from pydantic import BaseModel

from laneway import App, Message

ROUNDS = 1_000_000  # a few hundredths of a second

typed, threaded, isolated = App(), App(), App()


class Request(BaseModel):
    job: str


@typed.middleware
def around(message: Message) -> Iterator[None]:
    yield


@typed.handler("job")
def handle(request: Request) -> None:
    job.run(request.job)


@threaded.handler("job")
@isolated.handler("job", isolated=True)
def compute(request: Request) -> None:
    sum(number * number for number in range(ROUNDS))
    job.run(request.job)
