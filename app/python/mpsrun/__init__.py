"""Starts mpsrun from a pip install, once the environment's torch is known to be the one that it was built for."""

import json
import os
import re
import sys
from importlib import metadata, util
from pathlib import Path

FAULT_IN_MPSRUN = 10


def installed_torch() -> str:
    """Such as "2.13.0", without "+cpu". Importing torch would take a second."""
    try:
        return re.split(r"[^0-9.]", metadata.version("torch"))[0].rstrip(".")
    except metadata.PackageNotFoundError:
        return "none"


def library_folders(package: str) -> list[str]:
    """Wherever Python would import it from, which need not be beside mpsrun."""
    spec = util.find_spec(package)
    folders = (Path(location, "lib") for location in (spec and spec.submodule_search_locations) or [])
    return [str(folder) for folder in folders if folder.is_dir()]


def show_libraries_to_worker() -> None:
    # DYLD_LIBRARY_PATH would also replace libraries that are named by their whole path.
    variable = "DYLD_FALLBACK_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    folders = [*library_folders("torch"), *library_folders("mlx"), os.environ.get(variable, "")]
    os.environ[variable] = os.pathsep.join(filter(None, folders))


def main() -> int:
    package = Path(__file__).parent
    built_for, found = (package / "torch-version").read_text(), installed_torch()
    if found == built_for:
        os.environ.setdefault("MPSRUN_PYTHON", sys.executable)
        show_libraries_to_worker()
        os.execv(package / "bin" / "mpsrun", ["mpsrun", *sys.argv[1:]])
    message = f"mpsrun was built for torch {built_for}, and this environment has {found}"
    hint = f"Install torch=={built_for}, or install mpsrun again with pip's --force-reinstall --no-deps --no-cache-dir."
    if "--json" in sys.argv:
        error = {"message": message, "hint": hint}
        print(json.dumps({"schema": 1, "exit_code": FAULT_IN_MPSRUN, "findings": [], "error": error}))
    print(f"error: {message}\n  {hint}", file=sys.stderr)
    return FAULT_IN_MPSRUN
