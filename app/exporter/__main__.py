"""The Python half of `mpsrun export`.

It takes NAME, OUT, the path of mpsrun and "quiet" or "loud", and writes a report to descriptor 3.
"""

import json
import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from subject import FAILS_ON_CPU, RefusalError, first_line, require

REPORT_DESCRIPTOR = 3


def export(name: str, path: Path, binary: str, is_quiet: bool) -> dict[str, Any]:
    def say(step: str) -> None:
        if not is_quiet:
            print(step, file=sys.stderr, flush=True)

    say(f"Loading {name}")
    require("torch").manual_seed(0)
    from loading import load_subject
    from saving import save_subject

    subject, oracle = load_subject(name)
    save_subject(subject, oracle, path, binary, say)
    return {"exit_code": 0, "task": subject.task["task"], "saved": str(path), "findings": subject.findings}


def failure(code: int, message: str, hint: str) -> dict[str, Any]:
    return {"exit_code": code, "error": {"message": message, "hint": hint}}


def main() -> None:
    name, path, binary, loudness = sys.argv[1:]
    is_quiet = loudness == "quiet"
    # mpsrun hears Ctrl-C too, and asks for the end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    if is_quiet or not sys.stderr.isatty():
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = os.environ["TQDM_DISABLE"] = "1"
    try:
        report = export(name, Path(path), binary, is_quiet)
    except RefusalError as refusal:
        report = failure(refusal.code, str(refusal), refusal.hint)
    except Exception as error:
        hint = "Export it in Python, with torch.export, to see all of the error."
        report = failure(FAILS_ON_CPU, f"{name} does not export: {type(error).__name__}: {first_line(error)}", hint)
    with os.fdopen(REPORT_DESCRIPTOR, "w") as channel:
        json.dump({"schema": 1, **report}, channel)


if __name__ == "__main__":
    main()
