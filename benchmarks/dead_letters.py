"""The time and memory of `laneway dlq summary`: python -m benchmarks.dead_letters

The server is a queue of its own, because the stand-ins slow down as a queue grows. Its receipts are as long as SQS's.
"""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .contenders import CONTENDERS, Setting
from .server import LANES

COUNTS = 5_000, 25_000, 50_000
BODY_BYTES, RECEIPT_BYTES = 1000, 412


class Queue(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, count: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.count, self.given = count, 0

    def answer(self, action: str, request: Any) -> object:
        if action == "GetQueueAttributes":
            counts = self.count - self.given, self.given, 0
            return {"Attributes": dict(zip(request["AttributeNames"], map(str, counts), strict=True))}
        if action == "ReceiveMessage":
            start, self.given = self.given, min(self.given + 10, self.count)
            time.sleep(0 if self.given > start else request["WaitTimeSeconds"])
            return {"Messages": list(map(letter, range(start, self.given)))}
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]]}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Queue

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], request)).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def letter(number: int) -> dict[str, object]:
    attributes = {"type": f"type-{number % 7}", "laneway.reason": f"no user {number}"}
    times = dict.fromkeys(["SentTimestamp", "ApproximateFirstReceiveTimestamp", "ApproximateReceiveCount"], "1")
    return {
        "MessageId": str(uuid.uuid4()),
        "ReceiptHandle": str(number).ljust(RECEIPT_BYTES, "="),
        "Body": "x" * BODY_BYTES,
        "Attributes": times,
        "MessageAttributes": {name: {"DataType": "String", "StringValue": text} for name, text in attributes.items()},
    }


def measure(count: int) -> str:
    with Queue(count) as queue:
        threading.Thread(target=queue.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{queue.server_port}"
        environment = {
            **CONTENDERS["laneway"].launch(Setting(slots=1), dict.fromkeys(LANES, f"{endpoint}/queue")).environment,
            **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "bench"),
            **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": endpoint,
        }
        command = [sys.executable, "-m", "laneway", "dlq", "summary", "--lane", "low", "--json"]
        started_at = time.monotonic()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            found = json.load(process.stdout)["lanes"]["low"]
            _, _, usage = os.wait4(process.pid, 0)
        queue.shutdown()
    if (found["count"], found["complete"]) != (count, True):
        sys.exit(f"It counted {found['count']:,} of {count:,}.")
    megabytes = usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
    return f"{count:>7,} letters: {time.monotonic() - started_at:5.1f} s, {megabytes:.0f} MB"


if __name__ == "__main__":
    for count in COUNTS:
        print(measure(count), flush=True)
