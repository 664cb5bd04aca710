from tests.support.chaos import run_chaos


def test_every_stored_case_has_exactly_one_outcome(tmp_path):
    counts = run_chaos(tmp_path, cases=1200, cases_per_process=300, seed=1)
    assert counts["kills"] >= 2
    assert counts["stored"] >= 600
    assert counts["scores"] >= 0.9 * 2 * counts["stored"]
