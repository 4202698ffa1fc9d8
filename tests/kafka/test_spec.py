import json
from statistics import fmean

import pytest

from kafka.kit import CLUSTER, Kit, stack_of
from laneway_infra.plan.advice import warnings_for
from laneway_infra.stack import InvalidFile
from simulation.fleet import play
from support.plugins import kit
from support.programs import lane

SHARING = [
    lane("high", publishers="orders", workers={"max": 8, "serves": ["high", "low"]}),
    lane("low", workers={"max": 5}),
]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kafka": None}, "laneway:kafka is missing"),
        ({"kafka": {"bootstrap": "me:hunter2@kafka:9093"}}, "holds a user or a password"),
        ({"kafka": {"bootstrap": "kafka"}}, "Write HOST:PORT"),
        ({"lanes": SHARING}, "partitions: 12 is fewer than the 13 workers that can serve it, from high and low"),
        ({"lanes": [lane("jobs", partitions=1)]}, "Raise partitions to 2"),
        ({"lanes": [lane("jobs", maxDelay="1m")]}, "Kafka cannot hold a message back"),
        ({"lanes": [lane("jobs", retention="7d")]}, "Keep it to 6d"),
        ({"lanes": [lane("jobs", lease="5s")]}, "session timeout"),
        ({"kafka": CLUSTER | {"sasl": "none"}, "lanes": [lane("jobs", publishers="orders")]}, "cannot be enforced"),
        ({"kafka": CLUSTER | {"sasl": "none"}, "operators": "oncall"}, "cannot be enforced"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(settings, words):
    with pytest.raises(InvalidFile, match=words) as caught:
        stack_of(lane("jobs"), **settings)
    assert len(caught.value.problems) == 1
    assert "hunter2" not in str(caught.value)


def test_no_tls_and_partitions_that_can_starve_are_warned_of():
    high = lane("high", publishers="orders", workers={"max": 2, "serves": ["high", "low"], "aging": False})
    keys = {warning.key for warning in warnings_for(stack_of(high, lane("low"), kafka=CLUSTER | {"tls": False}))}
    assert {key.rpartition(".")[2] for key in keys} >= {"tls", "aging"}


def test_a_record_is_gone_before_kafka_can_forget_that_it_was_finished():
    config = Kit(lane("jobs")).system.inputs("Topic", "jobs")["config"]
    assert int(config["retention.ms"]) + int(config["segment.ms"]) < 7 * 24 * 3600 * 1000
    assert (config["min.insync.replicas"], config["message.timestamp.type"]) == ("2", "LogAppendTime")


def test_by_default_clients_sign_in_over_tls_and_the_probe_can_only_read():
    cloud = Kit(lane("jobs"))
    outputs = cloud.system.outputs
    manifest, probe = json.loads(outputs["manifest"]), outputs["probe"]
    assert (manifest["endpoint"], manifest["authentication"]) == ("ssl://kafka.example.com:9093", "SCRAM-SHA-512")
    assert probe["secrets"]["LANEWAY_BROKER_PASSWORD"] not in outputs["manifest"]
    acls = [acl.inputs for acl in cloud.system.of("Acl") if acl.inputs["aclPrincipal"] == f"User:{probe['identity']}"]
    assert {(x["aclOperation"], x["aclResourceType"]) for x in acls} == {("Read", "Topic"), ("Describe", "Group")}


@pytest.mark.slow
def test_in_the_simulator_a_message_waits_for_its_partitions_worker_while_others_idle():
    jobs = lane("jobs", jobTime="10s", workers={"min": 12, "max": 12, "slots": 1})
    scenario = {"duration": "20m", "traffic": {"rate": "0.5/s"}}
    shared, partitioned = (play(scenario, x).lanes["jobs"] for x in (kit("sqs").stack_of(jobs), stack_of(jobs)))
    assert partitioned.counts.succeeded > 500
    assert fmean(partitioned.waits) > 2 > 10 * fmean(shared.waits)


@pytest.mark.slow
def test_in_the_simulator_deploys_and_scaling_leave_no_partition_unread():
    stack = Kit.stack_of(lane("jobs", workers={"min": 1, "max": 8}), runtime="kubernetes")
    jobs = play({"duration": "30m", "traffic": {"rate": "30/s", "for": "15m"}, "deploys": ["5m"]}, stack).lanes["jobs"]
    assert jobs.counts.succeeded == jobs.counts.sent > 20_000


def test_a_cluster_with_no_sign_in_gets_no_users_and_no_acls():
    system = Kit(lane("jobs"), runtime="kubernetes", kafka=CLUSTER | {"sasl": "none"}).system
    assert (system.of("Acl"), system.of("UserScramCredential"), len(system.of("Deployment"))) == ([], [], 2)
