"""What PyTorch's own tests expect of each operator on an Apple GPU under macOS 15, read from the installed torch."""

import __future__

import ast
import unittest
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal import common_utils

# op_db reads this when it is first imported.
common_utils.MACOS_VERSION = 15.0

# These run every sample of an operator, so a failure of the whole class is the operator's.
WHOLE_OPERATOR_TESTS = [("TestCommon", None), ("TestConsistency", None)]
ABOUT_NUMBERS = ["UNDEFINED_XFAILLIST", "ON_MPS_XFAILLIST"]
SKIPPED = ["EMPTY_OPS_SKIPLIST", "SKIPLIST"]


@cache
def lists_of_failures() -> dict[str, Any]:
    """They are local to a function that exists only on a Mac, so they are read from its source."""
    source = (Path(torch.__file__).parent / "testing/_internal/common_mps.py").read_text()
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    modifier = next(node for node in functions if node.name == "mps_ops_modifier")
    assignments: list[ast.stmt] = [node for node in modifier.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    lists: dict[str, Any] = {"torch": torch, "MACOS_VERSION": common_utils.MACOS_VERSION}
    # Their annotations name types that the file imports, so those are not evaluated.
    exec(compile(ast.Module(assignments, []), "common_mps.py", "exec", __future__.annotations.compiler_flag), lists)
    return lists


def is_listed(name: str, key: str, dtype: torch.dtype) -> bool:
    dtypes = lists_of_failures()[name].get(key, [])
    return dtypes is None or dtype in dtypes


def takes_complex(key: str) -> bool:
    lists = lists_of_failures()
    if "SUPPORTED_COMPLEX_OPS" in lists:
        return key in lists["SUPPORTED_COMPLEX_OPS"]
    return key not in lists["UNSUPPORTED_COMPLEX_OPS"]


def is_marked_as_failing(info: Any, dtype: torch.dtype) -> bool:
    return any(
        getattr(mark, "device_type", None) == "mps"
        and (mark.cls_name, mark.test_name) in WHOLE_OPERATOR_TESTS
        and mark.active_if
        and unittest.expectedFailure in mark.decorators
        and (mark.dtypes is None or dtype in mark.dtypes)
        for mark in info.decorators
    )


def mac_accepts(info: Any, dtype: torch.dtype) -> bool | None:
    """None where the tests do not tell: they skip the pair, or expect other numbers of it."""
    key = info.name + info.variant_test_name
    if dtype not in info.supported_dtypes("mps") or is_listed("UNIMPLEMENTED_XFAILLIST", key, dtype):
        return False
    if any(is_listed(name, key, dtype) for name in SKIPPED):
        return None
    if is_marked_as_failing(info, dtype) or (dtype.is_complex and not takes_complex(key)):
        return False
    return None if any(is_listed(name, key, dtype) for name in ABOUT_NUMBERS) else True
