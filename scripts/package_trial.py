"""Has an installed mpsrun export a tiny language model and generate on MLX, and holds that against transformers.

    python package_trial.py PATH_OF_MPSRUN

It imports nothing of the project, since it runs where there is no checkout.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PROMPT = "Once upon a time"
NEW_TOKENS = 12


def save_tiny_model(folder: Path) -> list[int]:
    """Returns the tokens with which it goes on from the prompt."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(alphabet), initializer_range=0.3, eos_token_id=None, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    written: list[int] = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0, -NEW_TOKENS:].tolist()
    return written


def main() -> None:
    mpsrun = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "tiny"), Path(scratch, "tiny.pt2")
        expected = save_tiny_model(folder)
        subprocess.run([mpsrun, "export", folder, "-o", file, "--quiet"], check=True)
        flags = ["--text", PROMPT, "--max-new-tokens", str(NEW_TOKENS), "--device", "mps-emulated", "--json"]
        report = json.loads(subprocess.check_output([mpsrun, file, *flags]))
    if report["engine"]["name"] != "mlx":
        sys.exit(f"error: it did not generate on MLX: {report['findings']}")
    if report["answer"]["token_ids"] != expected:
        sys.exit(f"error: it wrote {report['answer']['token_ids']}, and transformers {expected}")


if __name__ == "__main__":
    main()
