"""The events that Lambda makes of SQS's messages."""

import base64
from collections.abc import Mapping
from typing import Any


def as_received(record: Mapping[str, Any]) -> dict[str, Any]:
    """In the form in which SQS itself would have given it."""
    return {
        "MessageId": record["messageId"],
        "ReceiptHandle": record["receiptHandle"],
        "Body": record["body"],
        "Attributes": record["attributes"],
        "MessageAttributes": {name: _attribute(each) for name, each in record["messageAttributes"].items()},
    }


def _attribute(given: Mapping[str, Any]) -> dict[str, Any]:
    if given["dataType"].startswith("Binary"):
        return {"DataType": given["dataType"], "BinaryValue": base64.b64decode(given["binaryValue"])}
    return {"DataType": given["dataType"], "StringValue": given["stringValue"]}
