"""The board's memory, and the budgets on its totals."""

import pytest

from tests.support.builder import CHANNELS_LAST
from tests.support.compiled import Compiled, manifest_of, run_on

PARTS = ("payloads", "planned_buffer", "temporary_pool")


def network(b, size=8, features=2000):
    wide = b.conv(b.input([1, 3, size, size], dim_order=CHANNELS_LAST), 16, padding=1)
    y = b.quantized(wide)
    dense = b.linear(b.op("mean.dim", y.quant, self=y, dim=[2, 3]), features)
    b.returns(b.quantized(dense))
    return wide, dense


def test_without_a_converter_only_the_planned_buffer_is_exact(b, tmp_path):
    network(b)
    run = run_on(b.proto(), tmp_path, "--emit=preview-pte")
    manifest = manifest_of(tmp_path)
    memory = manifest["memory"]
    assert (
        memory["flash"] == memory["payloads"] == {"bytes": (tmp_path / "out/model.pte").stat().st_size, "exact": False}
    )
    assert memory["planned_buffer"] == {"bytes": manifest["program"]["planned_bytes"], "exact": True}
    assert memory["sram"] == {"bytes": sum(memory[part]["bytes"] for part in PARTS), "exact": False}
    assert (memory["temporary_pool"]["exact"], memory["chip_sram_bytes"]) == (False, 7.5 * 2**20)
    assert all(text in run.stdout for text in ("Flash", "planned buffer", "estimated; the chip has 7.5 MiB"))
    assert Compiled(b).manifest["memory"] == memory


def test_with_a_converter_all_is_exact(b, converter, tmp_path):
    network(b)
    run_on(b.proto(), tmp_path, converter.flag, "--emit=pte").check_returncode()
    memory, size = manifest_of(tmp_path)["memory"], (tmp_path / "out/model.pte").stat().st_size
    assert all(memory[part]["exact"] for part in (*PARTS, "flash", "sram"))
    assert memory["flash"]["bytes"] == memory["payloads"]["bytes"] == size
    run_on(b.proto(), tmp_path, converter.flag, "--fetch-constants-to-sram").check_returncode()
    assert manifest_of(tmp_path)["memory"]["payloads"] == {"bytes": 0, "exact": True}


@pytest.mark.parametrize("kind", ["flash", "sram"])
def test_a_total_budget_holds_to_the_byte(b, tmp_path, kind):
    _, dense = network(b)
    total = Compiled(b).manifest["memory"][kind]["bytes"]
    run = run_on(b.proto(), tmp_path, f"--max-total-{kind}={total - 1}")
    assert run.returncode == 5
    assert f"{dense.name} in layers.{dense.name} (FULLY_CONNECTED to [1, 2000])" in run.stderr
    assert "fewer channels" in run.stderr
    assert ("--fetch-constants-to-sram" in run.stderr) == (kind == "sram")
    assert Compiled(b, f"--max-total-{kind}={total}").manifest["warnings"] == []


def test_the_advice_follows_the_largest_part(b, tmp_path):
    wide, _ = network(b, size=64, features=2)
    assert f"{wide.name} in layers.{wide.name} (CONV_2D to [1, 64, 64, 16])" in (
        stderr := run_on(b.proto(), tmp_path, "--max-total-sram=1KiB", "--rewrites=none").stderr
    )
    assert "smaller input" in stderr


def test_the_older_budgets_pass_and_warn_of_the_totals(b):
    network(b)
    totals = Compiled(b).manifest["totals"]
    compiled = Compiled(b, f"--max-flash={totals['weight_bytes']}", f"--max-sram={totals['scratch_bytes']}")
    assert [warning["code"] for warning in compiled.manifest["warnings"]] == ["total_flash", "total_sram"]
    assert Compiled(b, "--max-flash=1MiB", "--max-sram=1MiB").manifest["warnings"] == []


def test_more_than_the_chip_has_is_a_warning(b):
    b.returns(b.quantized(b.linear(b.input([1, 2048]), 4096)))
    (warning,) = Compiled(b).manifest["warnings"]
    assert (warning["code"], "--fetch-constants-to-sram" in warning["message"]) == ("chip_sram", True)


@pytest.mark.parametrize(("size", "code"), [("1.25KiB", 0), ("1.24KiB", 5), ("1280", 0), (".5 MiB", 0)])
def test_sizes_may_have_a_fraction(b, tmp_path, size, code):
    b.returns(b.op("abs", self=b.input([640])))
    assert run_on(b.proto(), tmp_path, f"--max-sram={size}").returncode == code


@pytest.mark.parametrize("size", ["1,5MiB", "1.2.3KiB", "-1", "MiB", "7.5 parsecs", "1e99", "99999999999999999999GiB"])
def test_what_is_no_size_is_refused(graph, tmp_path, size):
    assert run_on(graph, tmp_path, f"--max-total-sram={size}").returncode == 2


def test_a_pad_before_a_window_takes_no_scratch(b):
    x = b.input([1, 8, 10, 10], dim_order=CHANNELS_LAST)
    compiled = Compiled(b.returns(b.quantized(b.conv(x, 8, stride=2, padding=1, dim_order=CHANNELS_LAST))))
    assert compiled.layers == ["PAD", "CONV_2D"]
    assert compiled.manifest["totals"]["scratch_bytes"] == 8 * 100 + 8 * 25
