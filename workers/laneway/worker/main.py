"""`laneway work`: a worker put together from its environment."""

import os
import sys
import threading
from functools import partial
from pathlib import Path

from laneway.app import load_app
from laneway.brokers import connect
from laneway.errors import LanewayError
from laneway.extras import import_extra
from laneway.manifest import KUBERNETES, METRICS_ADDRESS_VARIABLE, NO_RUNTIME, GroupManifest, Manifest
from laneway.running.redaction import Redactor
from laneway.running.runner import Runner
from laneway.running.workplace import Workplace
from laneway.telemetry.emf import emit_embedded_metrics
from laneway.worker.clock import clock
from laneway.worker.drain import stop_margin
from laneway.worker.health import Health
from laneway.worker.logs import JsonFormatter, JsonLog, log
from laneway.worker.metrics import Metrics, log_metrics
from laneway.worker.output import Streams
from laneway.worker.protection import SetProtection
from laneway.worker.shell import Worker
from laneway.worker.signals import StopSignals


def work(manifest: Manifest, group_name: str | None, app: str | None) -> None:
    group, reference = manifest.group(group_name), app or manifest.app
    redact = Redactor(os.environ.get(name, "") for name in group.secrets or ())
    streams = JsonLog(JsonFormatter(redact, reference)).streams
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
    set_protection = _protection(manifest, group)
    directory, environment = str(Path.cwd()), dict(os.environ)  # before the app can change them
    app = load_app(reference)
    signals.call(sys.exit)
    for unused in sorted((group.rates or {}).keys() - app.dependencies):
        log.warning("a declared rate limits nothing, as no handler names it", extra={"dependency": unused})
    children, stopping = None, threading.Event()
    if app.isolates:
        from laneway.running.isolation import Children, Launch

        command, settings = [sys.executable, "-m", "laneway.worker.child"], (manifest, group, reference, redact)
        children = Children(Launch(command, directory, environment, settings, streams.relay))

    def tell_of_drain() -> None:
        stopping.set()
        if children:
            children.tell_of_drain()

    workplace = Workplace(manifest, group, stopping.is_set)
    runner = Runner(app, workplace, redact, children=children)
    runner.start_up()
    if children:
        children.start()
    worker = Worker(
        app,
        runner,
        manifest,
        group,
        broker,
        metrics=_metrics(manifest, group, streams),
        on_drain=tell_of_drain,
        set_protection=set_protection,
        flush_log=streams.output.flush,
        health=health,
    )
    signals.call(worker.stop)
    worker.run()
    runner.loop.cancel_all(timeout=stop_margin(group) / 8)  # or the hooks would close clients under them
    if children:
        children.close(patience=stop_margin(group) / 2)
    runner.shut_down()
    broker.close()  # last, as a broker may then free the messages of jobs that were cut short and may still be running
    log.info("stopped")


def _protection(manifest: Manifest, group: GroupManifest) -> SetProtection | None:
    """A runtime that Laneway did not set up has not given workers the right to ask for it."""
    if manifest.runtime == KUBERNETES:
        from laneway.runtimes.kubernetes import POD_VARIABLE, DeletionCost

        return DeletionCost(pod) if (pod := os.environ.get(POD_VARIABLE)) else None
    if manifest.runtime == NO_RUNTIME or not (agent := os.environ.get("ECS_AGENT_URI")):
        return None
    from laneway.runtimes.ecs import set_task_protection

    return partial(set_task_protection, agent, max(manifest.lane(name).timeout for name in group.serves))


def _metrics(manifest: Manifest, group: GroupManifest, streams: Streams) -> Metrics:
    is_for_cloudwatch = manifest.cloud == "aws" and not manifest.prometheus  # it would bill for what nobody reads
    emit = partial(emit_embedded_metrics, streams.write_line) if is_for_cloudwatch else log_metrics
    prometheus = None
    if address := os.environ.get(METRICS_ADDRESS_VARIABLE):
        module = import_extra("laneway.telemetry.prometheus", "prometheus")
        prometheus = module.Prometheus(manifest.name, group)
        module.serve(address)
    return Metrics(group, partial(emit, manifest.name), clock(), prometheus)
