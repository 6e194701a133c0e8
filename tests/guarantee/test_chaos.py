from tests.guarantee.chaos import one_broker


def test_one_fault_of_each_kind_loses_nothing(java, tmp_path):
    faults = ["scale_up", "cut", "scale_down", "pause", "kill", "restart_broker"]
    report = one_broker(tmp_path, faults, seed=1)
    assert report.is_clean and report.served, str(report)
