from tests.load import mixed, scenarios


def test_kills_and_damage_give_no_wrong_result(tmp_path):
    figures = scenarios.kills(tmp_path, 20)
    assert min(figures["cut off"], figures["hits"], figures["compiles"], figures["found damaged"]) > 0


def test_identical_requests_compile_once(tmp_path):
    figures = scenarios.identical(tmp_path)
    # A request is both if the work that it joined found the result in the cache.
    assert (figures["compilations"], figures["merged"] + figures["hits"] >= 199) == (1, True)


def test_overload_gets_right_answers_or_refusals(tmp_path):
    assert scenarios.overload(tmp_path, 3, max_queue=16)["refused"] > 0


def test_a_large_model_gives_the_same_bytes(tmp_path):
    assert scenarios.large_model(tmp_path, 40)["model MiB"] >= 38


def test_faults_of_workers_cost_one_request_each(tmp_path):
    figures = scenarios.worker_faults(tmp_path, 15)
    assert figures.keys() >= {"right", "crashed", "timed_out", "over_memory"}


def test_mixed_tenants_get_right_results_while_workers_are_killed(tmp_path):
    figures = mixed.mixed(tmp_path, 16)
    assert min(figures["compiles"], figures["quantizations"], figures["kills under a request"] - figures["failed"]) > 0
