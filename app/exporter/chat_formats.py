"""Derives chat_format.json from a chat template, by rendering it around marks. docs/language-models.md has its form."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import permutations, product
from typing import Any

from subject import first_line, require

Message = dict[str, str]
Part = str | dict[str, Any]
Layout = dict[str, list[Part]]

ROLES = ("system", "user", "assistant")
# The spaces around a mark show where the template trims.
MARK = "\u2003\ue000{}\ue001\u2004"
DATE_MARK = "\ue002{}\ue003"
MARKS = re.compile("(\u2003?\ue000\\w+\ue001\u2004?|\ue002[^\ue003]*\ue003)")
PLAIN_TEXTS = ["Hello", " \n two  Words,\n'x' \"y\" \\ <b> & {{ é 中 }}\t\n", "1"]


class NotFollowedError(Exception):
    pass


def conversation(turns: int, has_system: bool, contents: dict[str, str]) -> list[Message]:
    roles = ["system"] * has_system + (["user", "assistant"] * turns)[:-1]
    return [{"role": role, "content": contents.get(role, f"Message {i}")} for i, role in enumerate(roles)]


def part_of(piece: str) -> Part:
    if piece.startswith("\ue002"):
        return {"date": piece[1:-1]}
    if not MARKS.fullmatch(piece):
        return piece
    role = piece.strip("\u2003\u2004\ue000\ue001")
    return {"role": role, "trims_start": piece[0] != "\u2003", "trims_end": piece[-1] != "\u2004"}


def role_of(part: Part) -> str | None:
    return part.get("role") if isinstance(part, dict) else None


def shown(part: Part, contents: dict[str, str]) -> str:
    if isinstance(part, str):
        return part
    if "date" in part:
        return datetime.now().strftime(part["date"])
    content = contents[part["role"]]

    def trimmed(text: str) -> str:
        text = text.lstrip() if part["trims_start"] else text.lstrip("\n" if part.get("trims_newlines") else "")
        return text.rstrip() if part["trims_end"] else text

    if "after" not in part or part["after"] not in content:
        return trimmed(content)
    content = trimmed(content) if part["trims_first"] else content
    content = content.rpartition(part["after"])[2].lstrip("\n" if part["drops_newlines"] else "")
    return content if part["trims_first"] else trimmed(content)


def rendered(layout: Layout, messages: list[Message]) -> str:
    """As mpsrun will."""
    system = messages[:1] if messages[0]["role"] == "system" else []
    turns = [messages[i : i + 2] for i in range(len(system), len(messages), 2)]
    names = ["first_turn", *["middle_turn"] * (len(turns) - 2), "last_turn"] if len(turns) > 1 else ["only_turn"]
    return "".join(
        shown(part, {message["role"]: message["content"] for message in system + turn})
        for name, turn in zip(names, turns, strict=True)
        for part in layout[name]
    )


def strings_in(template: str) -> tuple[list[str], list[str]]:
    """All of its string literals, and those among them that it looks for in another."""
    tokens = list(require("jinja2").Environment().lexer.tokenize(template))
    places = [i for i, token in enumerate(tokens) if token.type == "string" and token.value]
    searches = {"startswith", "endswith", "in", "=="}
    sought = [i for i in places if searches & {token.value for token in tokens[max(i - 2, 0) : i + 3]}]
    return sorted({tokens[i].value for i in places}), sorted({tokens[i].value for i in sought})


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.strings, self.sought_strings = strings_in(tokenizer.get_chat_template())
        self.layouts = {"plain": self.layout(has_system=False)}
        with suppress(NotFollowedError):
            self.layouts["with_system"] = self.layout(has_system=True)
        self.roles = ROLES if "with_system" in self.layouts else ROLES[1:]

    def render(self, messages: list[Message], **variables: Any) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **variables)
            )
        except Exception as error:
            raise NotFollowedError(f"it fails with: {first_line(error)}") from error

    def parts(self, turns: int, has_system: bool) -> list[Part]:
        marked = conversation(turns, has_system, {role: MARK.format(role) for role in ROLES})
        parts = [part_of(piece) for piece in MARKS.split(self.render(marked, strftime_now=DATE_MARK.format)) if piece]
        roles = [role for role in map(role_of, parts) if role]
        has_all_turns = [role for role in roles if role != "system"] == [m["role"] for m in marked[has_system:]]
        if not has_all_turns or ("system" in roles) != has_system:
            raise NotFollowedError("it does not show each message once")
        return parts

    def layout(self, has_system: bool) -> Layout:
        parts = self.parts(3, has_system)
        first, second = (i + 1 for i, part in enumerate(parts) if role_of(part) == "assistant")
        if "system" in map(role_of, parts[first:second]):
            raise NotFollowedError("it repeats the system message")
        turns = {"first_turn": parts[:first], "middle_turn": parts[first:second], "last_turn": parts[second:]}
        return {"only_turn": self.parts(1, has_system), **turns}

    def is_followed(self, contents: dict[str, str], lengths: tuple[int, ...] = (1, 3)) -> bool:
        """For conversations with these contents, by role."""
        try:
            return all(
                rendered(layout, messages) == self.render(messages)
                for name, layout in self.layouts.items()
                for messages in (conversation(turns, name == "with_system", contents) for turns in lengths)
            )
        except NotFollowedError:
            return False

    def adopt(self, rules: list[dict[str, Any]], probes: list[str]) -> None:
        """The first of these rules, if any, that makes earlier answers like the probes come out right."""
        parts = (part for layout in self.layouts.values() for turn in layout.values() for part in turn)
        places = [part for part in parts if isinstance(part, dict) and part.get("role") == "assistant"]
        for rule in [{}, *rules]:
            if any(key in place for key in rule for place in places):
                return
            for place in places:
                place.update(rule)
            if all(self.is_followed({"assistant": probe}) for probe in probes):
                return
            for place, key in product(places, rule):
                del place[key]

    def follow_rules_for_answers(self) -> None:
        """Some drop the line feeds at the start of an earlier answer, or keep only what follows its </think>."""
        self.adopt([{"trims_newlines": True}], ["\n\n a\n"])
        for string in self.sought_strings:
            choices = product((True, False), repeat=2)
            rules = [{"after": string, "drops_newlines": drops, "trims_first": first} for drops, first in choices]
            self.adopt(rules, [f" a{string}b{string}\n\n c ", f"a{string} \nb\n", f"a{string}\n"])

    def exceptions(self, role: str) -> Iterator[list[str]]:
        """The texts for which it has a rule of its own. An empty list stands for a blank message."""
        if not all(self.is_followed({role: blank}) for blank in ("", " \n")):
            yield []
        special = []
        for string in self.strings:
            texts = (f"a{string}b", f"a {string} b", f"{string}a", f"a{string}", string if string.strip() else "a")
            if not all(self.is_followed({role: text}) for text in texts):
                special.append(string)
                yield [string]
        for pair in permutations(self.sought_strings, 2):
            text = "a".join(pair)
            if not any(string in text for string in special) and not self.is_followed({role: text}, (3,)):
                yield list(pair)

    def format(self) -> dict[str, Any]:
        if not self.is_followed({}, (1, 2, 3, 4, 7)):
            raise NotFollowedError("its turns differ from each other")
        if not all(self.is_followed(dict.fromkeys(ROLES, text), (1, 2, 4)) for text in PLAIN_TEXTS):
            raise NotFollowedError("it changes the text of messages")
        self.follow_rules_for_answers()
        exceptions = [{"role": role, "texts": texts} for role in self.roles for texts in self.exceptions(role)]
        return {**self.layouts, "exceptions": exceptions}


def chat_format_of(tokenizer: Any) -> dict[str, Any]:
    """Empty if it has no template."""
    try:
        return Template(tokenizer).format() if tokenizer.chat_template else {}
    except (NotFollowedError, ValueError, require("jinja2").TemplateError) as error:
        return {"unsupported": first_line(error)}
