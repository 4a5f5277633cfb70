"""Annotation of a user's SGF file with comments and variations, preserving all of its content."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sgfmill import sgf_grammar

from muzero.envs.go.coordinates import COLOUR_LETTERS, format_sgf_point
from muzero.envs.go.position import Move
from muzero.records.files import SgfFile
from muzero.records.record import Node


class Annotation(NamedTuple):
    """What is added to one move of a game."""

    comment: str  # in ASCII, which every encoding can represent
    variation: Sequence[Move] = ()  # an alternative to the move, and its continuation
    variation_comment: str = ""


def annotate_game(file: SgfFile, game_number: int, annotations: Mapping[int, Annotation]) -> bytes:
    """Add `annotations` to one game of `file`, in place, and return the whole file as SGF.

    If the file's encoding was guessed, the result is in that encoding, so that the user's text keeps its bytes.

    Args:
        game_number: The game's position in the file, from 1.
        annotations: By move number. Key 0 is required, and annotates the root.
    """
    size = file.parse_record(game_number).size
    tree = file.trees[game_number - 1]
    _append_comment(tree.sequence[0], annotations[0].comment)
    move_number = 0
    while tree:
        for index, node in enumerate(tree.sequence):
            node_move_count = len(node.get("B", ())) + len(node.get("W", ()))
            move_number += node_move_count
            if node_move_count and move_number in annotations:
                _append_comment(node, annotations[move_number].comment)
            remaining_nodes = tree.sequence[index + 1 :]
            next_nodes = remaining_nodes or (tree.children[0].sequence if tree.children else [{}])
            annotation = annotations.get(move_number + 1)
            if annotation and annotation.variation and next_nodes[0].keys() & {"B", "W"}:
                if remaining_nodes:  # a variation can only branch from the end of a sequence, so split it here
                    tree.children = [_build_tree(remaining_nodes, tree.children)]
                    tree.sequence = tree.sequence[: index + 1]
                tree.children.append(_build_variation(annotation, size))
                break
        tree = tree.children[0] if tree.children else None
    if not file.guessed_encoding:
        for game in file.trees:
            game.sequence[0]["CA"] = [b"UTF-8"]
    text = b"".join(map(sgf_grammar.serialise_game_tree, file.trees)).decode(errors="surrogateescape")
    return text.encode(file.guessed_encoding or "utf-8", "surrogateescape")


def _append_comment(node: Node, text: str) -> None:
    node["C"] = [b"\n\n".join([*node.get("C", ()), sgf_grammar.escape_text(f"muzero: {text}".encode("ascii"))])]


def _build_variation(annotation: Annotation, size: int) -> sgf_grammar.Coarse_game_tree:
    nodes = [
        {COLOUR_LETTERS[colour]: [format_sgf_point(action, size).encode()]} for colour, action in annotation.variation
    ]
    _append_comment(nodes[0], annotation.variation_comment)
    return _build_tree(nodes, [])


def _build_tree(nodes: list[Node], children: list[sgf_grammar.Coarse_game_tree]) -> sgf_grammar.Coarse_game_tree:
    tree = sgf_grammar.Coarse_game_tree()
    tree.sequence = nodes
    tree.children = children
    return tree
