import json
import resource
import signal

import pytest

from laneway import Outgoing
from support import wait_until

NO_DELETING = {
    "Version": "2012-10-17",
    "Statement": [
        {"Effect": "Allow", "Principal": "*", "Action": "sqs:*", "Resource": "*"},
        {"Effect": "Deny", "Principal": "*", "Action": "sqs:DeleteMessage*", "Resource": "*"},
    ],
}


@pytest.fixture
def discard(terminal, tmp_path):
    terminal.bury("abc", "reset")
    return "dlq", "discard", "--lane", "high", "--file", tmp_path / "saved"


@pytest.mark.parametrize(
    ("options", "answer", "status"), [([], "n\n", 1), ([], "", 2), (["--dry-run", "--yes"], "", 0)]
)
def test_without_a_yes_nothing_goes_and_no_file_is_made(terminal, discard, tmp_path, options, answer, status):
    done = terminal.run(*discard, *options, input=answer)
    assert "ould discard 3: 3 reset." in done.stdout + done.stderr
    assert (done.returncode, terminal.dead(), (tmp_path / "saved").exists()) == (status, (3, 0), False)


def test_a_letter_that_arrives_during_the_question_is_left(terminal, discard):
    asking = terminal.start(*discard)
    wait_until(lambda: "would discard 3" in asking.stderr.readline())
    terminal.bury("d")
    assert asking.communicate("yes\n")[0].startswith("Discarded 3: 3 reset.")
    assert (asking.returncode, [letter.body for letter in terminal.dead_letters("high")]) == (0, ["d"])


def test_only_the_letters_that_were_counted_go_whichever_come_first(terminal, discard):
    terminal.bury("def", "payment")
    asking = terminal.start(*discard, "--limit", 3)
    wait_until(lambda: "would discard 3: 3 reset" in asking.stderr.readline())
    broker, lane = terminal.system.deployment.broker("operator"), terminal.system.manifest.lane("high")
    assert len(broker.receive(broker.dead_letters_of(lane), 3, 1)) == 3  # so the payments come first
    assert asking.communicate("y\n")[0].startswith("Discarded 3: 3 reset.")


def test_a_no_is_reported_as_nothing_discarded(terminal, discard):
    assert json.loads(terminal.run(*discard, "--json", input="n\n").stdout)["discarded"] == 0


def test_letters_that_were_copied_and_not_removed_are_not_called_moved(terminal):
    terminal.bury("abc")
    terminal.system.sqs.set_queue_attributes(
        QueueUrl=terminal.system.manifest.lane("high").dead_letter_queue, Attributes={"Policy": json.dumps(NO_DELETING)}
    )
    done = terminal.run("dlq", "redrive", "--lane", "high", "--rate", 100, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["moved"], report["copiedButNotRemoved"]) == (1, 0, 3)


def test_a_file_that_exists_is_not_written_over(terminal, discard, tmp_path):
    (tmp_path / "saved").write_text("earlier letters")
    assert terminal.run(*discard, "--yes").returncode == 2
    assert (terminal.dead(), (tmp_path / "saved").read_text()) == ((3, 0), "earlier letters")


@pytest.mark.parametrize("fault", ["a kill", "a full disk"])
def test_cut_off_halfway_it_loses_nothing(terminal, tmp_path, fault):
    bodies, saved = list(map(str, range(300))), tmp_path / "saved"
    terminal.bury(bodies)
    running = terminal.start("dlq", "discard", "--lane", "high", "--yes", "--file", saved)
    if fault == "a kill":
        wait_until(lambda: saved.exists() and saved.stat().st_size)
        running.send_signal(signal.SIGKILL)
    elif hasattr(resource, "prlimit"):
        resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
        assert "Cannot write the file" in running.communicate()[1] and running.returncode == 1
    running.wait()
    wait_until(lambda: not terminal.dead()[1])
    kept = [json.loads(line)["body"] for line in saved.read_text().split("\n")[:-1]]
    assert {*kept, *(letter.body for letter in terminal.dead_letters("high"))} == set(bodies)


def test_sent_again_each_letter_gives_its_handler_what_it_did_at_first(terminal, tmp_path):
    event = {"version": "0", "source": "s", "detail-type": "made", "detail": {"n": 1}} | dict.fromkeys("abcdefghij", "")
    crowded = Outgoing("not JSON\n👋", "reset", attributes={f"name-{number}": "x" for number in range(9)})
    originals = terminal.bury([crowded, Outgoing(event)])
    terminal.run("dlq", "discard", "--lane", "high", "--yes", "--file", tmp_path / "saved")
    assert terminal.run("send", "--file", tmp_path / "saved").returncode == 0
    again = terminal.waiting("high")
    assert sorted((m.body, m.attributes) for m in again) == sorted((m.body, m.attributes) for m in originals)
