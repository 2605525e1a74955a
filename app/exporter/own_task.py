"""A start for a task that mpsrun export lacks: python own_task.py NAME FILE.pt2

It exports what a model of transformers gives for a text, a photo or a recording, and checks nothing.
Copy it, and add your own last step to `forward`.
"""

import inspect
import json
import sys
from typing import Any

import torch
import transformers

name, path = sys.argv[1:]
architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
model = getattr(transformers, architecture).from_pretrained(name, dtype=torch.float32).eval()
model.config.use_cache = False
parameters = inspect.signature(model.forward).parameters

# The sample has two rows, since torch.export fixes a size of 1. These are the sizes that stay dynamic.
sample: dict[str, torch.Tensor] = {}
dimensions: dict[str, list[int]] = {}
files: dict[str, str] = {}
if "input_ids" in parameters:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sample |= tokenizer(["A cat sleeps on a warm laptop."] * 2, return_tensors="pt")
    dimensions |= {key: [0, 1] for key in sample}
    files["tokenizer.json"] = tokenizer.backend_tokenizer.to_str()
if "pixel_values" in parameters:
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    sample["pixel_values"] = processor([torch.rand(3, 480, 480)] * 2, return_tensors="pt")["pixel_values"]
    print("Photos will be stretched to the sample's size. If the processor crops, give mpsrun --resize and --crop.")
    steps = {"resize": sample["pixel_values"].shape[2:], "mean": processor.image_mean, "std": processor.image_std}
    files["preprocess.json"] = json.dumps({key: value for key, value in steps.items() if value})
standardizes = False
if (sound := model.main_input_name) in ("input_values", "input_features"):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    recordings = [*torch.randn(2, extractor.sampling_rate).numpy()]
    sample[sound] = extractor(recordings, sampling_rate=extractor.sampling_rate, return_tensors="pt")[sound]
    if sample[sound].dim() == 2:
        dimensions[sound], standardizes = [0, 1], extractor.do_normalize
        files["preprocess.json"] = json.dumps({"sample-rate": extractor.sampling_rate, "channels": 1})
    else:
        print(f"The file will take the features of {type(extractor).__name__}, as a .npy file, and no recording.")
if "decoder_input_ids" in parameters:
    sample["decoder_input_ids"] = torch.zeros(2, 3, dtype=torch.long)
    dimensions["decoder_input_ids"] = [0, 1]
sample = {key: tensor for key, tensor in sample.items() if key in parameters}


class OwnTask(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        if standardizes:
            variance, mean = torch.var_mean(inputs[sound], 1, correction=0, keepdim=True)
            inputs[sound] = (inputs[sound] - mean) / (variance + 1e-7).sqrt()
        return {key: value for key, value in self.model(**inputs).items() if isinstance(value, torch.Tensor)}


# mpsrun tells what a parameter gets by its name.
named = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in ["self", *sample]]
OwnTask.forward.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
shapes = {key: dict.fromkeys(dimensions.get(key, [0]), torch.export.Dim.AUTO) for key in sample}
program = torch.export.export(OwnTask(), (), sample, dynamic_shapes=shapes)
torch.export.save(program, path, extra_files=files)
