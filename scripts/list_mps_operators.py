"""Write the list of operators that have a CPU kernel and none for MPS, for the installed torch.

    python scripts/list_mps_operators.py > lib/worker/device/operators/MAJOR.MINOR.txt

The list comes from torchgen's native_functions.yaml, which is the same on every platform.
"""

from pathlib import Path

import torchgen
from torchgen.gen import parse_native_yaml
from torchgen.model import DispatchKey, NativeFunction

COMPOSITE_KEYS = (
    DispatchKey.CompositeImplicitAutograd,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeExplicitAutogradNonFunctional,
)


def missing_operators() -> list[str]:
    folder = Path(torchgen.__file__).parent / "packaged" / "ATen" / "native"
    parsed = parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))
    functions = {function.func.name: function for function in parsed.native_functions}

    def has_kernel(function: NativeFunction, key: DispatchKey) -> bool:
        # The variants of a structured operator all run the kernel of its out= variant.
        variants = [function, functions.get(function.structured_delegate, function)]
        return any(parsed.backend_indices[key].has_kernel(variant) for variant in variants)

    return sorted(
        f"aten::{name}"
        for name, function in functions.items()
        if has_kernel(function, DispatchKey.CPU)
        and not any(has_kernel(function, key) for key in (DispatchKey.MPS, *COMPOSITE_KEYS))
    )


if __name__ == "__main__":
    print("\n".join(missing_operators()))
