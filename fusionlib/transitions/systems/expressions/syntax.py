"""A user's text as a syntax tree, within limits that keep a hostile or mistaken file cheap to refuse."""

import ast
import re
import unicodedata
import warnings
from typing import TypeGuard

MAX_LENGTH = 10_000  # characters in one expression
MAX_DEPTH = 200  # nested operations; a sum of n terms nests n deep

_COORDINATE = r"\s*(\w+\s*=\s*)?[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*"
_POINT = re.compile(rf" *[\[(]?{_COORDINATE}(,{_COORDINATE})*[\])]? *")


def parse(text: str) -> ast.expr:
    """The syntax tree of an expression, which may span lines and hold comments."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    too_deep = ValueError(f"the expression nests more than {MAX_DEPTH} deep; move parts of it into definitions")
    one_line = " ".join(line.partition("#")[0] for line in text.splitlines()).strip()
    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(one_line, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"{text[:80]!r} is not arithmetic: {error.args[0]}") from None
    except RecursionError, MemoryError:
        raise too_deep from None
    generation: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        generation = [child for node in generation for child in ast.iter_child_nodes(node)]
        if not generation:
            return tree
    raise too_deep


def names_in(text: str) -> set[str]:
    """The names that an expression uses, those of functions included."""
    return {node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name)}


def as_parsed(name: str) -> str:
    """A name as Python's parser spells it: the micro sign, for one, becomes a Greek mu."""
    return unicodedata.normalize("NFKC", name)


def is_condition(until: object) -> TypeGuard[str]:
    """Whether a target is text that is meant as a condition. Text such as "1.4, 1" or "X=1.4, U=1" is a point."""
    return isinstance(until, str) and not _POINT.fullmatch(until)


def read_point(text: str, what: str) -> list[float] | dict[str, float]:
    """The coordinates in "1.4, 1" or "[1.4, 1]", or by name in "X=1.4, U=1"."""
    if not _POINT.fullmatch(text):
        raise ValueError(f'{what} must be a point, such as "1.4, 1" or "X=1.4, U=1", not {text[:80]!r}')
    entries = [entry.rpartition("=") for entry in text.strip("[]() ").split(",")]
    if any(name for name, _, _ in entries):
        return {name.strip(): float(number) for name, _, number in entries}
    return [float(number) for _, _, number in entries]
