"""A checkpoint's state, on a message that has no attribute to spare for it: it goes in front of the body."""

from laneway.message import STATE_ATTRIBUTE

MARK = f"--{STATE_ATTRIBUTE}-- "


def prepend(state: str, body: bytes) -> bytes:
    return f"{MARK}{state}\n".encode() + body


def split(data: bytes) -> tuple[bytes, dict[str, str]]:
    """The body as it was first sent, and the state as an attribute."""
    if not data.startswith(MARK.encode()):
        return data, {}
    line, _, body = data.partition(b"\n")
    return body, {STATE_ATTRIBUTE: line[len(MARK) :].decode(errors="replace")}
