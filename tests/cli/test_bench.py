"""What `bench` reports. No test here depends on how fast anything is."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from building import scripted, traced
from harness import DEVICE, MPS_RULES, invoke, mpsrun
from torch import nn

QUICK = ["--iterations", 6, "--warmup", 1]


def bench(model, *flags, device=DEVICE, **options):
    return mpsrun("bench", model, "-d", device, *QUICK, *flags, **options)


def most_common(x):
    return x.exp().mode(1)[0].log()


@pytest.fixture
def model(save):
    return save(traced(nn.Sequential(nn.Linear(64, 32), nn.Sequential(nn.Tanh())), torch.ones(1, 64)))


def test_devices_dtypes_and_sizes_side_by_side(model):
    report = bench(model, "--batch-sizes", "4,1", "--dtype", "float16,bfloat16", device=f"cpu,{DEVICE}").report
    devices = list(dict.fromkeys([DEVICE, "cpu"]))
    contenders = [("cpu", "float32")] + [(device, dtype) for device in devices for dtype in ["float16", "bfloat16"]]
    cases = report["bench"]["cases"]
    assert [(case["batch_size"], case["device"], case["dtype"]) for case in cases] == [
        (size, *contender) for size in [1, 4] for contender in contenders
    ]
    for case in cases:
        if case["device"] == "mps-emulated":
            assert not {"latency", "speedup", "items_per_second"} & set(case)
            continue
        latency = case["latency"]
        assert (latency["iterations"], len(case["round_medians_ms"])) == (6, 6)
        assert 0 < latency["median_ms"] <= latency["p90_ms"] <= latency["p99_ms"]
        assert case["items_per_second"] == pytest.approx(1000 * case["batch_size"] / latency["median_ms"])
        if case["dtype"] != "float32":
            assert case["speedup"]["low"] <= case["speedup"]["value"] <= case["speedup"]["high"]
    # The weights, the input, and the two layers' results.
    assert 4 * (65 * 32 + 64 + 32) <= cases[0]["peak_tensor_bytes"] <= 4 * (65 * 32 + 64 + 2 * 32)
    assert len(report["bench"]["crossovers"]) == (0 if DEVICE in ("cpu", "mps-emulated") else 2)
    assert re.fullmatch("[0-9a-f]{32}", report["model"]["hash"])
    assert {"chip", "os", "threads"} <= set(report["machine"])


def test_a_baked_batch_size_is_not_timed(save):
    result = bench(save(traced(lambda x: x.reshape(1, -1), torch.ones(1, 4))), "--batch-sizes", "1,2", code=6)
    assert "no output has a row for each item" in result.complaint
    assert [case["batch_size"] for case in result.report["bench"]["cases"] if "error" in case] == [2]


def test_a_wrong_result_is_not_timed(model):
    result = bench(model, device="mps-emulated", env={"MPSRUN_EMULATOR_FAULTS": "aten::tanh=corrupt"}, code=1)
    assert result.status == "mismatch"


def test_the_profile_names_operators_and_modules(model):
    profile = bench(model, "--profile", "--trace", "trace.json").report["bench"]["profile"]
    assert {row["name"] for row in profile["operators"]} == {"aten::linear", "aten::tanh"}
    assert {row["name"] for row in profile["modules"]} == {"0", "1.0"}
    assert all(
        row["cpu_ms"] > 0 and ("device_ms" in row) == (DEVICE in ("cuda", "mps")) for row in profile["operators"]
    )
    first, second = [
        event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"
    ][:2]
    assert (first["name"], second["args"]["module"]) == ("aten::linear", "1.0")
    assert first["ts"] + first["dur"] <= second["ts"]


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a device")
def test_the_profile_shows_fallbacks_and_their_transfers(save):
    flags = [] if MPS_RULES else ["--cpu-op", "mode"]
    rows = bench(save(scripted(most_common)), "-i", "4x8", "--profile", *flags).report["bench"]["profile"]["operators"]
    roles = {row["name"]: row["role"] for row in rows if "role" in row}
    assert roles == {"aten::mode": "fallback", "copy to the CPU": "transfer", "copy to the device": "transfer"}


def scaled(report, factor):
    """The report of a steady machine that takes `factor` times as long."""
    for case in report["bench"]["cases"]:
        case["latency"]["median_ms"] *= factor
        case["round_medians_ms"] = [case["latency"]["median_ms"]] * 6
    Path("baseline.json").write_text(json.dumps(report))
    return ["--baseline", "baseline.json"]


def test_a_slowdown_against_the_baseline_is_exit_8(model, save):
    result = bench(model, *scaled(bench(model, device="cpu").report, 1e-6), device="cpu", code=8)
    assert result.report["bench"]["cases"][0]["time_over_baseline"]["low"] > 1
    bench(model, "--baseline", "baseline.json", "--max-slowdown", 1e12, device="cpu")
    assert "baseline_differs" not in bench(model, *scaled(result.report, 1e6), device="cpu").kinds
    other = save(traced(torch.neg, torch.ones(1, 64)))
    assert (
        "another model"
        in bench(other, "--baseline", "baseline.json", device="cpu").findings("baseline_differs")[0]["message"]
    )
    assert "no case with the same" in bench(model, "--baseline", "baseline.json", "--batch-sizes", 3, code=2).complaint
    damaged = save(b'{"schema": 1e99, "exit_code": 0}')
    assert "not a whole number" in bench(model, "--baseline", damaged, code=2).complaint
    assert "not a report" in bench(model, "--baseline", save(b"[1]"), code=2).complaint


def test_every_format_holds_the_cases_and_keeps_text_as_text(model):
    name = Path(model).rename("<script>|*.pt")
    files = ["--html", "a.html", "--markdown", "a.md", "--csv", "a.csv"]
    text = invoke("bench", name, "-d", "cpu", "--batch-sizes", "1,8", *QUICK, *files, check=True).stdout
    assert len(re.findall(r"cpu float32 +[18] ", text)) == 2
    assert "█" * 16 in text
    with Path("a.csv").open() as file:
        assert [(row["batch_size"], float(row["median_ms"]) > 0) for row in csv.DictReader(file)] == [
            ("1", True),
            ("8", True),
        ]
    assert r"\<script\>\|\*.pt" in Path("a.md").read_text()
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(Path("a.html").read_text())
    assert (tags.count("svg"), tags.count("circle"), tags.count("table")) == (2, 2, 3)
    assert not {"script", "link", "src", "href"} & set(tags)
    assert re.findall(r'<th class="bar">(.*?)<', Path("a.html").read_text()) == ["throughput", *["time on cpu"] * 2]


def test_the_log_announces_each_round(model):
    log = bench(model, "--rounds", 3, "-v").stderr
    assert re.findall(r"timing round (\d) of 3", log) == ["1", "2", "3"]
