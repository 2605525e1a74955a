"""`mpsrun chat`, from a pipe and at a terminal."""

import os
import pty
import select
import time

import pytest
from decoders import ENGINES, LETTERS, SPELLER, Attender
from harness import DEVICE, MPSRUN, ROOT, invoke, mpsrun

QUESTION = ["u", {"role": "user"}, "a"]
ANSWERED = [*QUESTION, {"role": "assistant"}]
FORMAT = {"plain": {"only_turn": QUESTION, "first_turn": ANSWERED, "middle_turn": ANSWERED, "last_turn": QUESTION}}


def chat(model, lines, *flags, **options):
    return mpsrun("chat", model, "-d", DEVICE, *flags, input=lines, **options)


def test_each_line_of_a_pipe_is_a_turn():
    done = invoke("chat", SPELLER, "-d", DEVICE, input="\ufeff42\r\n\n7")
    assert (done.returncode, done.stdout) == (0, "forty-two\nseven\n")


@pytest.mark.parametrize("engine", ENGINES)
def test_the_cache_is_kept_between_turns(engine):
    model, questions = Attender(), ["x" * 200, "hello", "again" * 8, "/new", "short"]
    flags = ["--engine", engine, "--max-new-tokens", 10, "-v"]
    result = chat(model.saved(chat_format=FORMAT), "\n".join(questions), *flags)
    text, wanted = "", []
    for question in questions:
        text = "" if question == "/new" else f"{text}u{question}a"
        if text:
            wanted.append("".join(LETTERS[token] for token in model.greedy(text, 10)))
            text += wanted[-1]
    assert [line["answer"]["text"] for line in result.report["results"]] == wanted
    # Only the first turn is a long piece.
    assert "compiling for 16 tokens" in result.stderr
    assert "compiling for 512 tokens" not in result.stderr


def test_a_full_context_is_told_and_no_turn_is_dropped():
    result = chat(SPELLER, "77\n" * 9, code=2)
    assert "context is full" in result.error["message"]
    assert [line["answer"]["text"] for line in result.report["results"][:5]] == ["seventy-seven"] * 5
    assert result.report["results"][5]["generation"]["ended_by"] == "context"


def test_it_needs_a_chat_format():
    assert "no chat template" in chat(Attender().saved(), "a", code=2).complaint
    assert "does not generate" in chat(ROOT / "models/digits.pt2", "a", code=2).complaint


class Terminal:
    def __init__(self, *arguments):
        self.process, self.descriptor = pty.fork()
        if self.process == 0:
            os.execve(MPSRUN, [MPSRUN, *map(str, arguments)], os.environ | {"TERM": "xterm", "LC_ALL": "C"})
        self.unread = b""

    def wait_for(self, text):
        deadline = time.time() + 120
        while text.encode() not in self.unread:
            assert select.select([self.descriptor], [], [], max(deadline - time.time(), 0))[0], self.unread
            self.unread += os.read(self.descriptor, 4096)
        self.unread = self.unread.partition(text.encode())[2]

    def answer_prompt(self, keys):
        self.wait_for("> ")
        # libedit prints its prompt before it takes over the terminal, which would read Ctrl-D in its own way.
        time.sleep(0.2)
        os.write(self.descriptor, keys.encode())

    def exit_code(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])


def test_lines_are_edited_and_recalled_at_a_terminal():
    terminal = Terminal("chat", SPELLER, "-d", "cpu")
    left, up, delete = "\x1b[D", "\x1b[A", "\x7f"
    for keys, answer in [
        (f"2é{delete}{left}4\r", "forty-two"),
        (f"{up}{delete}5\r", "forty-five"),
        ("1" * 99 + "\r", "is full"),
        ("3\r", "three"),
    ]:
        terminal.answer_prompt(keys)
        terminal.wait_for(answer)
    terminal.answer_prompt("\x04")
    assert terminal.exit_code() == 0


def test_ctrl_c_stops_an_answer_and_then_the_chat():
    model = Attender()
    terminal = Terminal("chat", model.saved(10**6, chat_format=FORMAT), "-d", "cpu")
    terminal.answer_prompt("hi\r")
    terminal.wait_for("".join(LETTERS[token] for token in model.greedy("uhia", 12)))
    os.write(terminal.descriptor, b"\x03")
    terminal.answer_prompt("/new\r")
    terminal.answer_prompt("\x03")
    assert terminal.exit_code() == 130
