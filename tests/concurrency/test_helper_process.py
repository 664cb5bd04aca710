"""The rule judge runs in a child process, which is invisible except for the GIL that it spares."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.app import wait_until

PROGRAM = """
import os, pathlib, sys, time
from evalr_tracing import configure, flush, observe, stats, update_current_span

print("main module", flush=True)

def list_children():
    tasks = pathlib.Path("/proc/self/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]

def measure_child_input(pid):
    return int(pathlib.Path(f"/proc/{pid}/io").read_text().split()[1])

scores = []
class Sink:
    record = scores.extend

@observe(metric_collection="rag")
def answer_question():
    passages = ["A refund takes 5 days."]
    update_current_span(input="Refund time?", output="In 10 days.", retrieval_context=passages)

def judge_answers(count):
    for _ in range(count):
        answer_question()
    assert flush()

def wait_for_child():
    judge_answers(20)
    while True:
        sizes = {pid: measure_child_input(pid) for pid in list_children()}
        time.sleep(0.2)
        idle = [pid for pid, size in sizes.items() if size == measure_child_input(pid)]
        judge_answers(1)
        for pid in idle:
            if 0 < measure_child_input(pid) - sizes[pid] < 5000:
                return pid

configure(sinks=[Sink()])
"""
EQUAL_RESULTS = """
assert stats().errors == 0
assert len({(score.name, score.value, score.reason) for score in scores}) == 2
"""

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="reads Linux's /proc")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_child_gives_the_same_scores_and_does_not_import_the_main_module(python):
    done = python(PROGRAM + "wait_for_child(); judge_answers(20)" + EQUAL_RESULTS)
    assert (done.stdout, done.stderr) == ("main module\n", "")


def test_child_starts_after_the_working_directory_was_deleted(python):
    delete = "os.mkdir('old'); os.chdir('old'); os.rmdir('../old'); wait_for_child()"
    python(PROGRAM + delete + EQUAL_RESULTS)


def test_killed_child_loses_no_work_and_is_replaced(python):
    kill = """
first = wait_for_child()
for _ in range(200):
    answer_question()
flush(0.02)
os.kill(first, 9)
assert flush()
assert wait_for_child() != first
"""
    python(PROGRAM + kill + EQUAL_RESULTS)


def test_child_exits_with_a_killed_parent_even_if_a_fork_of_that_lives_on(python):
    fork = """
child = wait_for_child()
if forked := os.fork():
    print(child, forked, flush=True)
time.sleep(60)
"""
    process = python.start(PROGRAM + fork)
    process.stdout.readline()
    child, forked = map(int, process.stdout.readline().split())
    try:
        process.kill()
        wait_until(lambda: not is_running(child))
    finally:
        os.kill(forked, signal.SIGKILL)


@pytest.mark.parametrize("executable", ["/missing/python", "/bin/false", ""])
def test_judging_stays_in_a_thread_where_no_child_can_start(python, executable):
    code = f"sys.executable = {executable!r}; judge_answers(30); judge_answers(30)"
    python(PROGRAM + code + EQUAL_RESULTS + "assert len(scores) == 120")


def test_killed_child_does_not_end_an_application_with_default_sigpipe(python):
    kill = """
import signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.kill(child := wait_for_child(), 9)
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
judge_answers(3)
"""
    python(PROGRAM + kill + EQUAL_RESULTS)


def test_fork_emits_no_resource_warning(python):
    fork = """
import warnings
warnings.simplefilter("always", ResourceWarning)
wait_for_child()
if not os.fork():
    os._exit(0)
os.wait()
"""
    assert "ResourceWarning" not in python(PROGRAM + fork).stderr
