"""The Python half of `mpsrun export`.

It takes NAME, the file to write, the one that the user has named,
the path of mpsrun and "quiet" or "loud", and writes a report to descriptor 3.
"""

import json
import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from subject import FAILS_ON_CPU, RefusalError, failure, first_line, require

REPORT_DESCRIPTOR = 3


def export(name: str, path: Path, final_path: Path, binary: str, is_quiet: bool) -> dict[str, Any]:
    def say(step: str) -> None:
        if not is_quiet:
            print(step, file=sys.stderr, flush=True)

    say(f"Loading {name}")
    require("torch").manual_seed(0)
    from loading import load_subject
    from saving import require_apart, save_subject
    from stand_ins import restore_script_decorator

    restore_script_decorator()
    subject, oracle = load_subject(name)
    require_apart(final_path, subject.sources)
    save_subject(subject, oracle, path, binary, say)
    say(f"Writing {final_path}")
    return {"exit_code": 0, "task": subject.task["task"], "saved": str(path), "findings": subject.findings}


def main() -> None:
    name, path, final_path, binary, loudness = sys.argv[1:]
    is_quiet = loudness == "quiet"
    # mpsrun hears Ctrl-C too, and asks for the end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    if is_quiet or not sys.stderr.isatty():
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = os.environ["TQDM_DISABLE"] = "1"
    try:
        report = export(name, Path(path), Path(final_path), binary, is_quiet)
    except RefusalError as refusal:
        report = failure(refusal.code, str(refusal), refusal.hint)
    except Exception as error:
        hint = "Export it in Python, with torch.export, to see all of the error."
        report = failure(FAILS_ON_CPU, f"{name} does not export: {type(error).__name__}: {first_line(error)}", hint)
    with os.fdopen(REPORT_DESCRIPTOR, "w") as channel:
        json.dump({"schema": 1, **report}, channel)


if __name__ == "__main__":
    main()
