"""An SGF parser that is as lenient as those of other Go programs. It rejects ambiguous input."""

import re
from functools import lru_cache

from sgfmill.sgf_grammar import Coarse_game_tree as Tree

from muzero.errors import UserError

MAX_NESTING_DEPTH = 10_000  # the OGS server nests every move

_VALUE = rb"\[((?:[^\\\]]++|\\.)*+)\]"
_GAME_START = re.compile(rb"\(\s*+(?:;|[A-Za-z]{1,2}\[)")
_STRAY_MOVE = re.compile(rb";\s*+[BW]\[[a-t]{0,2}\]", re.IGNORECASE)
# Anything but these delimiters, letters and brackets is skipped, such as a line of dashes.
_TOKEN = re.compile(rb"([();])|([A-Za-z]++)\s*+%b((?:\s*+\[(?:[^\\\]]++|\\.)*+\])*+)|[A-Za-z]++|[\[\]]" % _VALUE, re.S)
_MOVE_PROPERTIES = {"B", "W"}
_ROOT_PROPERTIES = {"GM", "FF", "SZ"}


class _SgfSyntaxError(Exception):
    """Its arguments are the cause and the byte offset."""


def parse_collection(text: bytes) -> list[Tree]:
    """Return the syntax tree of each game in `text`, with raw property values. Text between games is skipped."""
    games: list[Tree] = []
    offset = 0
    try:
        while True:
            game_start = _GAME_START.search(text, offset)
            if stray_move := _STRAY_MOVE.search(text, offset, game_start.start() if game_start else len(text)):
                line = _get_line_number(text, stray_move.start())
                raise UserError(f"line {line} has a move outside any game. A '(' is missing, or a ')' too early.")
            if not game_start:
                break
            game, offset = _parse_game(text, game_start.start())
            games.append(game)
    except _SgfSyntaxError as error:
        cause, error_offset = error.args
        line = _get_line_number(text, error_offset)
        raise UserError(f"game {len(games) + 1} is not valid SGF: {cause}, by line {line}.") from error
    if not games:
        raise UserError("it holds no SGF game, which would start with '(;'.")
    return games


def _get_line_number(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1


def _parse_game(text: bytes, start_offset: int) -> tuple[Tree, int]:
    """Return the game that opens at `start_offset`, and its end offset. The end of `text` closes every open tree."""
    stack: list[Tree] = []
    nested_root_offset = None
    for token in _TOKEN.finditer(text, start_offset):
        delimiter, identifier, first_value, other_values = token.groups()
        if delimiter == b"(":
            stack.append(Tree())
            if len(stack) > MAX_NESTING_DEPTH:
                raise UserError(f"its variations nest more than {MAX_NESTING_DEPTH:,} deep, which is the limit.")
        elif delimiter == b")":
            if game := _close_tree(stack):
                return game, token.end()
        elif not delimiter and not identifier:
            if b"]" in text[token.start() :]:
                cause = f"a stray '{token[0][:20].decode()}' (in a comment, write ] as \\])"
            else:
                cause = "unexpected end of SGF data"
            raise _SgfSyntaxError(cause, token.start())
        elif stack[-1].children:
            raise _SgfSyntaxError("a node follows a variation", token.start())
        elif delimiter:
            stack[-1].sequence.append({})
        else:
            nodes = stack[-1].sequence
            name = _normalize_property_name(identifier)
            if not nodes or (name in _MOVE_PROPERTIES and not _MOVE_PROPERTIES.isdisjoint(nodes[-1])):
                nodes.append({})  # a ';' was omitted
            values = nodes[-1].setdefault(name, [])
            values.append(first_value)
            if other_values:
                values.extend(re.findall(_VALUE, other_values, re.S))
            if name in _ROOT_PROPERTIES and len(stack) > 1:
                nested_root_offset = nested_root_offset or token.start()
    if nested_root_offset:
        raise _SgfSyntaxError("it is not closed before the next game begins", nested_root_offset)
    while True:
        if game := _close_tree(stack):
            return game, len(text)


def _close_tree(stack: list[Tree]) -> Tree | None:
    """Close the innermost open tree, and return it if it is the game's root. An empty variation is dropped."""
    tree = stack.pop()
    if tree.children and not tree.sequence:
        tree.sequence.append({})
    if stack and tree.sequence:
        stack[-1].children.append(tree)
    return None if stack else tree


@lru_cache(1024)
def _normalize_property_name(identifier: bytes) -> str:
    """Return `identifier` as an upper-case property name. Old files have names like SiZe, where only capitals count."""
    name = identifier.decode()
    capitals = "".join(filter(str.isupper, name))
    return capitals if len(name) > 2 and capitals else name.upper()
