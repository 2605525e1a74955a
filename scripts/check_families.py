"""Tells which of transformers' causal families generate as transformers does: check_families.py [FAMILY...]

A tiny model of each is exported, and generates past a growth of its caches, on both engines.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from surveying import MPSRUN, first_words, survey
from tiny_language_models import greedy_tokens, save_language_model, tiny_model
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

PROMPT = ("The owl hunts at night, and the mice hide. " * 6)[:248]
NEW_TOKENS = 16


def outcome_in(folder: Path, family: str, device: str) -> tuple[str, str]:
    from loading import load_subject
    from saving import save_subject

    try:
        model = tiny_model(family)
        model.generation_config.eos_token_id = None
        save_language_model(model, folder)
        ids = transformers.AutoTokenizer.from_pretrained(folder)(PROMPT)["input_ids"]
        wanted = greedy_tokens(folder, ids, NEW_TOKENS)
    except Exception as error:
        return "not tried", first_words(error)
    path = folder / "model.pt2"
    try:
        save_subject(*load_subject(str(folder)), path, MPSRUN, lambda _step: None)
    except Exception as error:
        return ("other cache" if "cache of" in str(error) and "which has" in str(error) else "refused"), first_words(
            error
        )
    remarks = []
    for engine in ("libtorch", "mlx"):
        flags = ["-d", device, "--engine", engine, "--temperature", "0", "--max-new-tokens", str(NEW_TOKENS), "--json"]
        report = json.loads(subprocess.run([MPSRUN, path, "--text", PROMPT, *flags], capture_output=True).stdout)
        if "error" in report:
            return "fails", f"{engine}: {report['error']['message']}"
        if report["answer"]["token_ids"] != wanted:
            return "WRONG", engine
        remarks += [f"{engine}: {found['message']}" for found in report["findings"] if found["severity"] == "warning"]
    return "works", "; ".join(remarks)


def outcome_of(family: str, device: str) -> str:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        outcome, remark = outcome_in(Path(folder), family, device)
    print(f"{family:28}{outcome:13}{remark.replace(folder, 'it')}", flush=True)
    return outcome


def main() -> None:
    counts = survey(__doc__, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, outcome_of)
    sys.exit(1 if counts["WRONG"] else 0)


if __name__ == "__main__":
    main()
