"""What the surveys of architectures share: the path to the exporter, their command line, and the count of outcomes."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import transformers

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "app/exporter"))
MPSRUN = str(ROOT / "build/bin/mpsrun")


def first_words(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def survey(description: str | None, all_names: Iterable[str], outcome_of: Callable[[str, str], str]) -> Counter[str]:
    """Calls outcome_of(name, device) for the names on the command line, or for all, and prints the counts."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(all_names))
    parser.add_argument("--device", default="mps-emulated")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    with ProcessPoolExecutor(options.jobs) as pool:
        counts = Counter(pool.map(outcome_of, options.names, repeat(options.device)))
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return counts
