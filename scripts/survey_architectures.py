"""Tells which popular architectures go from a folder to their library's answer: survey_architectures.py [NAME...]

A tiny model of each is exported, and answers one messy input on both engines.
check_families.py does those that generate.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from library_answers import CHECKS
from surveying import MPSRUN, first_words, survey
from tiny_architectures import ARCHITECTURES


def report_of(device: str, engine: str, *flags: str) -> dict[str, Any]:
    command = [
        MPSRUN,
        "model.pt2",
        "-d",
        device,
        "--engine",
        engine,
        "--warmup",
        "0",
        "--iterations",
        "1",
        "--json",
        *flags,
    ]
    report: dict[str, Any] = json.loads(subprocess.run(command, capture_output=True).stdout)
    if "error" in report:
        raise RuntimeError(report["error"]["message"])
    return report


def outcome_here(name: str, device: str) -> tuple[str, str]:
    from loading import load_subject
    from saving import save_subject

    architecture, folder = ARCHITECTURES[name], Path("model").resolve()
    architecture.save(folder)
    try:
        save_subject(*load_subject(str(folder)), Path("model.pt2"), MPSRUN, lambda _step: None)
    except Exception as error:
        return "refused", first_words(error)
    for engine in ("libtorch", "mlx"):
        try:
            CHECKS[architecture.task](folder, partial(report_of, device, engine))
        except AssertionError as error:
            return "WRONG", f"{engine}: {' '.join(str(error).split())[:400]}"
        except RuntimeError as error:
            return "fails", f"{engine}: {first_words(error)}"
    return "works", ""


def outcome_of(name: str, device: str) -> str:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        outcome, remark = outcome_here(name, device)
    print(f"{name:38}{ARCHITECTURES[name].task:11}{outcome:9}{remark}", flush=True)
    return outcome


def main() -> None:
    counts = survey(__doc__, ARCHITECTURES, outcome_of)
    sys.exit(1 if counts["WRONG"] or counts["fails"] else 0)


if __name__ == "__main__":
    main()
