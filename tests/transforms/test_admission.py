import threading
import time

from tidegate.steps.admission import Admission


def test_turns_that_only_wait_run_side_by_side():
    admission, together = Admission(), threading.Barrier(4)

    def wait_for_the_others():
        with admission.turn():
            together.wait(120)

    threads = [threading.Thread(target=wait_for_the_others) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert not together.broken


def test_a_busy_turn_keeps_the_next_one_waiting_but_not_for_ever(monkeypatch):
    admission, glances = Admission(), []
    monkeypatch.setattr(time, "process_time", lambda: glances.append(None) or len(glances))

    with admission.turn():
        glances.clear()
        with admission.turn(urgent=True):
            assert len(glances) > 10
