"""Tables and JSON, as people save them: the clean file's numbers, or a message with the row and the cause."""

from pathlib import Path

import numpy as np
import pytest
import torch
from building import traced
from harness import run

ROWS = [[1.5, -2.0, 1234.25], [0.125, 3.0, 4.0]]


@pytest.fixture
def read(save):
    model = save(traced(torch.clone, torch.ones(2, 3)))

    def numbers_in(text, *flags, code=0, name="data"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        result = run(model, "-i", name, "-o", "out.npy", "--once", *flags, device="cpu", code=code)
        return result.complaint if code else np.load("out.npy").tolist()

    return numbers_in


SPELLINGS = {
    "plain": "1.5,-2,1234.25\n0.125,3,4",
    "header, CRLF and BOM": "\ufeffa,b,c\r\n1.5,-2,1234.25\r\n0.125,3,4\r\n",
    "old Mac": "a,b,c\r1.5,-2,1234.25\r0.125,3,4\r",
    "German": "Messung; März\n\na;b;c\n1,5;-2;1.234,25\n;;\n0,125;3;4\n;;\n",
    "French": "sep=;\na;b;c\n1,5;\u22122;1\u202f234,25\n0,125;3;4\n",
    "quoted": '"a, x","b\n""y""",c\n"1.5", -2 ,"1,234.25"\n.125,+3,4e0\n',
    "quoted decimal commas": '"1,5",-2,"1234,25"\n"0,125",3,4\n',
    "titles": "Report 2024,,\nExported,2024-03-01,\na,b,c\n1.5,-2,1234.25\n0.125,3,4\n",
    "tabs": "a\tb\tc\t\n1.5\t-2\t1234.25\t\n0.125\t3\t4\t\n",
    "savetxt": "# a b c\n1.500e+00 -2.0e+00  1.23425e+03\n  1.25e-01 3 4\n",
    "pandas": ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,3,4\n",
    "Latin-1": "Größe,b,c\n1.5,-2,1234.25\n0.125,3,4\n".encode("latin-1"),
    "JSON": "\ufeff[[1.5, -2, 1234.25],\r\n [0.125, 3, 4]]",
    "JSON by name": '{"x": [[1.5, -2, 1234.25], [0.125, 3, 4]]}',
    "JSON Lines": "[1.5, -2, 1234.25]\r\n\r\n[0.125, 3, 4]",
    "records": '{"a": 1.5, "b": -2, "c": 1234.25}\n{"c": 4, "a": 0.125, "b": "3"}\n',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_numbers(read, spelling):
    assert read(SPELLINGS[spelling]) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n\n3,\n", "row 4 has no value in column 2 (b)"),
        ("a,b\nn/a,n/a\n3,4\n", "row 2 has 'n/a'"),
        ("1,x\n3,4\n", "row 1 has 'x'"),
        ("a,b\n5%,6%\n3,4\n", "row 2 has '5%'"),
        ("a,b\n5 kg,6 kg\n3,4\n", "row 2 has '5 kg'"),
        ("a,b\n1,2\nTotal,2\n", "row 3 has 'Total'"),
        ("1,2\n3,4,5\n6,7\n", "row 2 has 3 cells"),
        ("a;b\n1,5;2\n1.5;2\n", "row 3 has '1.5' in column 1 (a), but the decimal mark is a comma"),
        ('1,2\n"3,4\n', "row 2 opens a quote"),
        ("1,2\n3,4\n".encode("utf-16"), "UTF-16"),
        ("[1, 2]\n[3, 4\n", "line 2"),
        ('{"a": 1}\n{"a": 1, "b": 2}\n', "row 2 has the key 'b'"),
        ('{"a": 1, "b": 2}\n{"a": null, "b": 2}\n', "row 2 has no value"),
        ('```json\n{"x": [[1, 2]]}\n```\n', "code fences"),
        ("// exported\r\n[\r\n [1, 2]]", "no comments"),
        ("[" * 1000, "levels of nesting"),
    ],
)
def test_what_is_not_a_table_of_numbers_names_its_row(read, text, cause):
    assert cause in read(text, code=2)


@pytest.mark.parametrize(
    ("text", "flag", "readings"),
    [
        ("1.234;2\n", "--decimal", {"point": [[np.float32(1.234), 2]], "comma": [[1234, 2]]}),
        ("1,250\t2\n", "--decimal", {"point": [[1250, 2]], "comma": [[1.25, 2]]}),
        ("x\n1,5\n2,25\n", "--decimal", {"point": [[1, 5], [2, 25]], "comma": [[1.5], [2.25]]}),
        ("0,1\n2.5,3\n", "--header", {"yes": [[2.5, 3]], "no": [[0, 1], [2.5, 3]]}),
    ],
)
def test_an_ambiguous_table_asks(read, text, flag, readings):
    assert flag in read(text, code=2)
    for choice, rows in readings.items():
        assert read(text, flag, choice) == rows


def test_columns_are_chosen_by_name_or_number(read):
    text = "name,Width,height\nrose,1,2\nlily,3,4\n"
    assert "--columns" in read(text, code=2)
    assert read(text, "--columns", "height,width") == read(text, "--columns", "3,2") == [[2, 1], [4, 3]]
    assert "Did you mean 'height'?" in read(text, "--columns", "heigth", code=2)


def test_one_line_of_json_lines_is_one_row(read):
    assert read("[1, 2]\n", name="rows.jsonl") == [[1, 2]]


@pytest.mark.parametrize("content", [b"\0\1\2\3", b"BM\x9a\0\0\0\0\0", b"\x1f\x8b\x08\0\0\0"])
def test_a_file_of_another_kind_is_not_taken_for_text(read, content):
    complaint = read(content, code=2)
    assert "no format that mpsrun reads" in complaint
    assert "Save" not in complaint
