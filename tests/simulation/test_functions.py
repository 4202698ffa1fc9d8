"""Groups on Lambda, and a warm pool of machines, in simulated time."""

import json

import pytest

from laneway_infra.stack import parse_stack
from laneway_infra.tools.simulation import COMPARED
from simulation.fleet import play
from support import PROJECT, laneway

pytestmark = pytest.mark.slow


def functions(target="1h", **keys):
    jobs = {"name": "jobs", "targetWait": target, "jobTime": "800ms", "workers": {"max": 5, "slots": 4}} | keys
    return parse_stack("fleet", {"cloud": "aws", "runtime": "lambda", "lanes": [jobs]})


def failed_in_the_outage(run):
    samples = {sample.time: sample for sample in run.lane_samples["jobs"]}
    return samples[15 * 60].failed - samples[5 * 60].failed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", ["30s", "1h"])
def test_a_ten_minute_outage_ends_with_no_dead_letter_and_a_tenth_of_the_failed_calls(target, seed):
    ours, unprotected = play("outage", functions(target), seed), play("outage", functions(target), seed, COMPARED[0])
    counts = ours.lanes["jobs"].counts
    print(f"\n{target}: {failed_in_the_outage(ours)} failed calls, and unprotected {failed_in_the_outage(unprotected)}")
    assert counts.dead_letters == 0
    backlog = [sample.visible for sample in ours.lane_samples["jobs"]]
    assert backlog[-1] < max(backlog) / 3  # slowly, since a batch lasts as long as its slowest job
    assert counts.failed < unprotected.lanes["jobs"].counts.failed / 10


@pytest.mark.parametrize("scenario", ["quiet-outage", "hour-outage", "outage-deploy", "quota", "deferrals"])
def test_other_trouble_dead_letters_nothing(scenario):
    assert play(scenario, functions()).lanes["jobs"].counts.dead_letters == 0


def test_poison_is_dead_lettered_and_slows_nothing():
    counts = play("poison", functions("30s")).lanes["jobs"].counts
    assert counts.dead_letters == counts.dead_poison > 0.5 * counts.poisoned
    assert counts.succeeded > 0.99 * (counts.sent - counts.poisoned)


def test_one_types_outage_holds_up_no_other_type():
    traffic = [{"type": kind, "rate": "5/s"} for kind in ("mail", "report")]
    faults = {"type": "mail", "errors": "100%", "from": "5m", "for": "10m"}
    flows = play({"duration": "70m", "traffic": traffic, "faults": faults}, functions("30s")).lanes["jobs"].flows
    assert max(flows["report"].waits) < 30
    assert (flows["mail"].counts.dead_letters, flows["mail"].counts.failed < 3000 / 10) == (0, True)
    assert flows["mail"].counts.succeeded > flows["mail"].counts.sent - 20


def test_simulate_shows_what_a_warm_pool_buys_on_a_spike(tmp_path):
    group = {"max": 4, "slots": 2, "cpu": 2, "instances": {"types": "m6i.large", "warmPool": 3}}
    config = {
        "laneway:cloud": "aws",
        "laneway:lanes": [{"name": "jobs", "targetWait": "10m", "jobTime": "20s", "workers": group}],
    }
    (stack := tmp_path / "Pulumi.heavy.yaml").write_text(json.dumps({"config": config}))
    done = laneway("simulate", "-s", stack, "--scenario", "surge", "--json", cwd=PROJECT)
    warm, cold = (
        x["jobs"]["wait"]
        for x in (json.loads(done.stdout)["lanes"], json.loads(done.stdout)["compared"]["no warm pool"])
    )
    assert warm["max"] < cold["max"] - 30
