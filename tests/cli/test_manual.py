"""The manual's commands are real: each is run, on stand-ins for the files that it names, and prints what is shown."""

import re
import runpy
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from building import exported, scripted, traced
from harness import MPSRUN, ROOT, invoke, mpsrun
from pages import commands_of, shell
from PIL import Image
from torch import Tensor, nn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its commands download models, so test_export.py runs them.
RECIPES = ROOT / "docs" / "recipes.md"
COMMANDS = [
    "run",
    "chat",
    "inspect",
    "check",
    "diff",
    "fix",
    "bench",
    "batch",
    "compare",
    "export",
    "test",
    "doctor",
    "print",
]
FRACTION = re.compile(r"-?\d+(?:\.\d+)?e[-+]\d+|-?\d+\.\d+")


class Listener(nn.Module):
    def forward(self, x: Tensor, sr: int):
        return x.abs().mean(1) / sr


def transcript_of(page):
    """Each command of its console blocks, with the output that is shown for it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    return [part.partition("\n")[::2] for part in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def comparable(text):
    """Its lines, without the machine's names, times, sizes in memory and measures of rounding."""
    for pattern, blank in [
        (r"^(Machine|Device +cpu) .*(\n +libtorch .*)?", r"\1"),
        (r"mps_emulated:0", "mps:0"),
        (r"\S+ +\S+ [kM]B +█*$", "throughput"),
        (r"PyTorch [\w.+]+", "PyTorch"),
        (r"\S+( \(\S+ to \S+\))? times A's speed", "# times A's speed"),
        (r"[\d.]+(e[-+]?\d+)? (ms|s|[kKMG]B|bytes|threads?)\b|median of \d+|largest error [\d.e+-]+", "#"),
        (r"\([\d.e+-]+% of |\(atol [\d.e+-]+", "(#"),
    ]:
        text = re.sub(pattern, blank, text, flags=re.MULTILINE)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def is_same_line(shown, printed):
    """Another CPU may round a fraction's last digit otherwise."""
    if FRACTION.split(shown) != FRACTION.split(printed):
        return False
    pairs = zip(map(Decimal, FRACTION.findall(shown)), map(Decimal, FRACTION.findall(printed)), strict=True)
    return all(abs(a - b) <= max(Decimal(10) ** a.as_tuple().exponent, abs(a) / 100_000) for a, b in pairs)


def is_shown_by(shown, printed):
    lines, ends = comparable(printed), {0}
    for wanted in comparable(shown):
        if wanted == "...":
            ends = set(range(min(ends, default=len(lines) + 1), len(lines) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(lines) and is_same_line(wanted, lines[end])}
    return len(lines) in ends


@pytest.fixture
def _checkout():
    shutil.copytree(ROOT / "models", "models")
    Path("build").symlink_to(Path(MPSRUN).parents[1])


@pytest.fixture(scope="module")
def tutorial_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    subprocess.run([sys.executable, ROOT / "models/tutorial.py"], cwd=folder, check=True)
    return folder


@pytest.fixture
def _stand_ins(_checkout):
    classifier = nn.Sequential(
        nn.Conv2d(3, 4, 3, 8), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1000)
    )
    for name in ["model.pt", "resnet18.pt"]:
        traced(classifier, torch.ones(1, 3, 224, 224)).save(name)
    shapes = [{0: torch.export.Dim.AUTO}]
    for name in ["model.pt2", "resnet18.pt2"]:
        torch.export.save(exported(classifier, torch.ones(2, 3, 224, 224), dynamic_shapes=shapes), name)
    scripted(Listener()).save("silero_vad.jit")
    Path("imagenet.txt").write_text("\n".join(map(str, range(1000))))
    for folder in ["photos", "recordings"]:
        Path(folder).mkdir()
    for name in ["cat.jpg", "photos/cat.jpg"]:
        Image.new("RGB", (300, 200), "orange").save(name)
    soundfile.write("recordings/a.wav", np.zeros((4000, 2)), 44100)


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_of(page) and page != RECIPES], ids=lambda page: page.name
)
def test_the_example_commands_run(page):
    for command in commands_of(page):
        process = shell(command)
        # A busy machine may miss a speed budget.
        assert process.returncode in (0, 8), f"{command}\n{process.stdout}"


@pytest.mark.usefixtures("_checkout")
@pytest.mark.parametrize("page", [page for page in PAGES if transcript_of(page)], ids=lambda page: page.name)
def test_commands_print_what_the_page_shows(page, tutorial_models):
    if page.name != "tutorial.md":
        shutil.copytree(tutorial_models, ".", dirs_exist_ok=True)
    code = 0
    for command, shown in transcript_of(page):
        process = shell(command.replace("$?", str(code)))
        code = process.returncode
        assert is_shown_by(shown, process.stdout), f"$ {command}\n{process.stdout}"
        assert code == 0 or "error" in process.stdout


@pytest.mark.usefixtures("samples")
def test_the_tutorials_fixed_file_runs_in_pytorch_2_16(tutorial_models):
    shutil.copytree(tutorial_models, ".", dirs_exist_ok=True)
    (command,) = (command for command, _ in transcript_of(ROOT / "docs/tutorial.md") if " fix " in command)
    assert shell(command).returncode == 0
    model, x = runpy.run_path(ROOT / "models/tutorial.py")["Spotter"](), torch.randn(5, 1, 20, 50)
    model.load_state_dict(torch.export.load("spotter.pt2").state_dict)
    torch.save((x, model(x)), "eager.pt")
    program = """
import torch
assert torch.__version__.startswith("2.16."), torch.__version__
x, expected = torch.load("eager.pt")
torch.testing.assert_close(torch.export.load("spotter-mps.pt2").module()(x), expected)
"""
    subprocess.run([ROOT / ".deps/newest/bin/python", "-c", program], check=True)


def test_only_measurements_may_differ_from_the_page():
    assert is_shown_by("Time 1.5 ms\n...\nend", "Time   20 ms\nmore\nend")
    assert not is_shown_by("output [7]", "output [1]")
    assert is_shown_by("confidence [0.9999918]", "confidence [0.9999917]")
    assert not is_shown_by("confidence [0.9999918]", "confidence [0.51]")
    assert not is_shown_by("Top 98.2% cat", "Top 12.5% cat")
    assert not is_shown_by("Top 98% cat", "Top 12% cat")
    assert not is_shown_by("Check matches", "Check matches\nWarnings one")


def test_troubleshooting_quotes_messages_that_exist():
    code = "".join(path.read_text() for path in (ROOT / "lib").rglob("*.cpp"))
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    quoted = re.findall(r"`(.*?)`", "".join(first_cells))
    assert quoted
    assert [text for text in quoted if text not in code] == []


@pytest.mark.usefixtures("_stand_ins")
def test_the_example_suite_passes():
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    Path("suite.json").write_text(text)
    for flags in (["--update"], []):
        cases = mpsrun("test", "suite.json", "-d", "mps-emulated", *flags).report["items"]
        assert [case["status"] for case in cases] == ["passed", "passed", "skipped", "passed"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_ends_with_examples_and_each_flag_is_in_the_manual(command):
    flags, examples = invoke(command, "--help", check=True).stdout.split("Examples:")
    assert ("mpsrun model.pt" if command == "run" else f"mpsrun {command}") in examples
    known = set(re.findall(r"--[a-z][a-z0-9-]+", flags))
    assert set(re.findall(r"--[a-z][a-z0-9-]+", examples)) <= known
    assert known <= set(re.findall(r"--[a-z][a-z0-9-]+", "".join(page.read_text() for page in PAGES)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)], (
            path,
            anchor,
        )
