"""`laneway work`: a worker put together from its environment."""

import os
import sys
from functools import partial

from laneway.app import load_app
from laneway.brokers import connect
from laneway.errors import LanewayError
from laneway.manifest import GroupManifest, Manifest
from laneway.running.redaction import Redactor
from laneway.running.runner import Runner
from laneway.worker import aws
from laneway.worker.drain import stop_margin
from laneway.worker.health import Health
from laneway.worker.logs import JsonFormatter, JsonLog, log
from laneway.worker.metrics import log_metrics
from laneway.worker.output import Streams
from laneway.worker.shell import Worker
from laneway.worker.signals import StopSignals


def work(manifest: Manifest, group_name: str | None, app: str | None) -> None:
    group, reference = manifest.group(group_name), app or manifest.app
    redact = Redactor(os.environ.get(name, "") for name in group.secrets or ())
    streams = JsonLog(JsonFormatter(redact, app_package=reference.partition(":")[0].partition(".")[0])).streams
    signals = StopSignals(group)
    signals.call(sys.exit)  # until it polls, it holds nothing to drain
    try:
        _work(manifest, group, reference, redact, streams, signals)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            raise
        if isinstance(error, LanewayError):
            print(error, file=sys.stderr)
        else:
            log.critical("the worker cannot go on", exc_info=True)
        streams.flush()
        # A plain exit would wait for any thread that the handlers have started, and leave a worker that does nothing.
        os._exit(2 if isinstance(error, LanewayError) else 1)


def _work(
    manifest: Manifest, group: GroupManifest, reference: str, redact: Redactor, streams: Streams, signals: StopSignals
) -> None:
    health, broker = Health.from_environment(), connect(manifest)
    agent, longest_job = os.environ.get("ECS_AGENT_URI"), max(manifest.lane(name).timeout for name in group.serves)
    emit_metrics = partial(aws.emit_embedded_metrics, streams.write_line) if manifest.cloud == "aws" else log_metrics
    app = load_app(reference)
    signals.call(sys.exit)
    for unused in sorted((group.rates or {}).keys() - app.dependencies):
        log.warning("a declared rate limits nothing, as no handler names it", extra={"dependency": unused})
    runner = Runner(app, group.slots, redact)
    runner.start_up()
    worker = Worker(
        app,
        runner,
        manifest,
        group,
        broker,
        emit_metrics=partial(emit_metrics, manifest.name),
        set_protection=partial(aws.set_task_protection, agent, longest_job) if agent else None,
        flush_log=streams.output.flush,
        health=health,
    )
    signals.call(worker.stop)
    worker.run()
    runner.loop.cancel_all(timeout=stop_margin(group) / 8)  # or the hooks would close clients under them
    runner.shut_down()
    broker.close()  # last, as Service Bus then frees the messages of jobs that were cut short and may still be running
    log.info("stopped")
