"""Starts mpsrun from a pip install, once the environment's torch is known to be the one that it was built for."""

import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path

FAULT_IN_MPSRUN = 10


def installed_torch() -> str:
    """Such as "2.13.0", without "+cpu". Importing torch would take a second."""
    try:
        return re.split(r"[^0-9.]", metadata.version("torch"))[0].rstrip(".")
    except metadata.PackageNotFoundError:
        return "none"


def main() -> int:
    package = Path(__file__).parent
    built_for, found = (package / "torch-version").read_text(), installed_torch()
    if found == built_for:
        os.environ.setdefault("MPSRUN_PYTHON", sys.executable)
        os.execv(package / "bin" / "mpsrun", ["mpsrun", *sys.argv[1:]])
    message = f"mpsrun was built for torch {built_for}, and this environment has {found}"
    hint = f"Install torch=={built_for}, or install mpsrun again with pip's --force-reinstall --no-deps --no-cache-dir."
    if "--json" in sys.argv:
        error = {"message": message, "hint": hint}
        print(json.dumps({"schema": 1, "exit_code": FAULT_IN_MPSRUN, "findings": [], "error": error}))
    print(f"error: {message}\n  {hint}", file=sys.stderr)
    return FAULT_IN_MPSRUN
