from laneway.backpressure import Greedy
from laneway.running.result import Ending
from support import lane
from support.world import POLL, World


def backoff(worker, lane="jobs"):
    return max([gate.backoff(worker.world.now) for gate in worker.core.buffers[lane].gates.watched], default=0)


def test_a_worker_only_probes_in_an_outage_stays_healthy_and_recovers():
    world = World(lane(retryDelay="1s", maxAttempts=10))
    world.failing.add("jobs")
    world.send(100)
    worker = world.start()
    world.run(120)
    assert len(world.starts) < 40
    assert world.calls(POLL)[-1].request.count == 1
    assert worker.core.is_healthy(world.now)
    world.failing.clear()
    world.run_until_empty()
    assert not world.dead_letters


def test_high_runs_at_full_speed_while_every_low_job_fails():
    world = World(lane("high", {"serves": ["high", "low"], "slots": 4}), lane("low", workers=False))
    world.failing.add("low")
    world.send(200, "low")
    worker = world.start()
    world.run(10)
    world.send(100, "high", seconds=0.1)
    world.run_until(lambda: not world.queues["high"], within=3)
    assert backoff(worker, "high") == 0
    assert backoff(worker, "low") > 0.9


def test_rejections_and_unknown_types_slow_nothing_down():
    world = World(lane(workers={"slots": 4}))
    world.send(60, fails=1, ending=Ending.REJECTED)
    world.send(60, type="new")
    sound = world.send(40, seconds=0.1)
    worker = world.start()
    world.run_until(lambda: all(message.successes for message in sound), within=2)
    assert backoff(worker) == 0


class TwoAtOnce(Greedy):
    def permits(self, in_hand, now):
        return 2 - in_hand


def test_an_apps_own_controller_is_obeyed_though_it_reports_no_backoff():
    world = World(lane(workers={"slots": 8}), controller=TwoAtOnce)
    world.send(20, seconds=0.1)
    world.start()
    world.run_until_empty()
    assert all(later.time - earlier.time >= 0.1 for earlier, later in zip(world.starts, world.starts[2:], strict=False))


class OpensAtTen(Greedy):
    def permits(self, in_hand, now):
        return super().permits(in_hand, now) if now >= 10 else 0


def test_a_controller_that_does_not_say_when_it_resumes_is_asked_again():
    world = World(lane(), controller=OpensAtTen)
    world.send()
    world.start()
    world.run_until_empty()
    assert 10 <= world.starts[0].time < 11
