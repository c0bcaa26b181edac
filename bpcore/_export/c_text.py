"""Names, numbers and comments, written so that they mean the same to any C compiler."""

import json
import re
import textwrap

import numpy as np

from bpcore._arrays import Array

INDENT = "    "

_RESERVED = re.compile(
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|_|_[_A-Z].*"
)


def check_identifier(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {name!r}")
    if not (name.isascii() and name.isidentifier()) or _RESERVED.fullmatch(name):
        raise ValueError(
            "name must be a C identifier (ASCII letters, digits and underscores, with no digit "
            f"first) that C does not reserve, got {name!r}"
        )


def quoted(text: str) -> str:
    """Text as a JSON string that is inert inside a block comment.

    JSON leaves one line of ASCII that ends in a quote, so no line can be spliced. With no asterisk
    it cannot open or close a comment, and with no question mark it holds no trigraph.
    """
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


def comment(lines: list[str]) -> str:
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */"


def constant_array(name: str, values: Array) -> str:
    """A flat array's definition, with enough digits to give back every bit."""
    kind, pattern, per_line = (
        ("float", "{: .8e}f,", 5) if values.dtype == np.float32 else ("double", "{: .16e},", 3)
    )
    cells = [pattern.format(value) for value in values.ravel().tolist()]
    lines = (" ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line))
    return block(f"static const {kind} {name}[{len(cells)}] =", list(lines)) + ";"


def block(head: str, statements: list[str]) -> str:
    return head + " {\n" + textwrap.indent("\n".join(statements), INDENT) + "\n}"


def loop(count: int | str, statement: str) -> str:
    # An int may have only 16 bits on a microcontroller.
    return f"for (long i = 0; i < {count}; i++)\n{INDENT}{statement}"
