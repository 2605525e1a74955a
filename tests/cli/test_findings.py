"""The code, the manual and the tests know the same kinds of finding."""

import re

from harness import DOCUMENTED_KINDS, ROOT


def text_of(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def test_each_documented_kind_is_in_the_code_and_in_a_test():
    assert "group_rejected" in DOCUMENTED_KINDS
    assert "exit_code" not in DOCUMENTED_KINDS
    named = dict(re.findall(r'FindingKind::(\w+), "(\w+)"', text_of("lib/common/protocol/finding.cpp")))
    declared = re.search(r"enum class FindingKind[^{]*{([^}]*)", text_of("lib/common/protocol/finding.h"))[1]
    assert set(named) == set(re.findall(r"\w+", declared))
    assert set(named.values()) == DOCUMENTED_KINDS
    used = re.findall(r"FindingKind::(\w+)", text_of("lib/*/**/*.cpp", "app/**/*.cpp"))
    of_export = re.findall(r'"kind": "(\w+)"', text_of("app/exporter/*.py"))
    assert [kind for kind in named if used.count(kind) < 2 and named[kind] not in of_export] == []
    assert DOCUMENTED_KINDS - set(re.findall(r'"(\w+)"', text_of("tests/cli/*.py"))) == set()
