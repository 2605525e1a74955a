"""The Python half of `mpsrun fix -o OUT.pt2`, and of `diff --repro`.

It takes a folder with a request.json, and leaves model.pt2 and result.json there.
"""

import json
import logging
import os
import sys
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

from subject import CANNOT_WRITE, INTERNAL_FAULT, RefusalError, failure, first_line, require


def end_with_worker() -> None:
    os.read(0, 1)
    os._exit(1)


def perform(request: dict[str, Any], target: Path) -> None:
    torch = require("torch")
    from rewriting.fixing import fix
    from rewriting.one_operator import export_repro

    for library in request["libraries"]:
        torch.ops.load_library(library)
    if "repro" in request:
        export_repro(Path(request["repro"]), target)
    else:
        fix(request, target)


def main() -> None:
    folder = Path(sys.argv[1])
    threading.Thread(target=end_with_worker, daemon=True).start()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    result: dict[str, Any] = {}
    try:
        perform(json.loads((folder / "request.json").read_bytes()), folder / "model.pt2")
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, RefusalError):
            result = failure(error.code, str(error), error.hint or "-v shows all of Python's error.")
        else:
            code = CANNOT_WRITE if "PytorchStreamWriter" in str(error) else INTERNAL_FAULT
            message = f"Python cannot write the .pt2: {type(error).__name__}: {first_line(error)}"
            result = failure(code, message, "-v shows all of its error.")
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
