"""Reading a body as the type that a handler asks for."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import pydantic

from laneway.errors import NotJson, Reject
from laneway.message import Message

MAX_NAMED = 10  # of a body's faults


def reader_for(kind: Any, parameter: str) -> Callable[[Message], object]:
    """Raises ValueError for a type that pydantic cannot check."""
    if kind is str:
        return attrgetter("body")  # text is sent as it is, and not as JSON
    name = kind.__name__ if isinstance(kind, type) else parameter
    try:
        adapter = pydantic.TypeAdapter(kind)
        adapter.rebuild(raise_errors=True)
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"has a parameter, {parameter}, whose type pydantic cannot check ({cause})") from None
    declared = set(_words_in(adapter.core_schema, set()))

    def read(message: Message) -> object:
        try:
            return adapter.validate_json(message.body)
        except pydantic.ValidationError as error:
            rejection = _rejection(error, name, declared)
        raise rejection  # out here, it does not carry along pydantic's error, which quotes the body

    return read


def _rejection(error: pydantic.ValidationError, name: str, declared: set[str]) -> Reject:
    """By each fault's code, since its text can quote a value. So can its place: a map's keys are the sender's."""
    faults = error.errors(include_url=False, include_context=False, include_input=False)
    if faults[0]["type"] == "json_invalid" and not faults[0]["loc"]:
        return NotJson(f"the body is not JSON, so it cannot be read as {name}")
    named = []
    for fault in faults[:MAX_NAMED]:
        place = ".".join(str(step) if isinstance(step, int) or step in declared else "*" for step in fault["loc"])
        named.append(f"{place or 'the whole'} ({fault['type']})")
    more = f", and {len(faults) - MAX_NAMED:,} more" if len(faults) > MAX_NAMED else ""
    return Reject(f"the body does not fit {name}: {', '.join(named)}{more}")


def _words_in(schema: object, seen: set[int]) -> Iterator[str]:
    """All the text in a schema, and so every field, alias and tag that the program itself names."""
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, type):
        yield schema.__name__
    elif isinstance(schema, dict | list | tuple) and id(schema) not in seen:
        seen.add(id(schema))
        for part in [*schema, *schema.values()] if isinstance(schema, dict) else schema:
            yield from _words_in(part, seen)
