"""The `muzero sgf` command, which lists and validates the games in SGF files, directories and archives."""

import json
from argparse import Namespace

from muzero.cli.terminal import sanitize_text
from muzero.envs.go.position import IllegalMoveError
from muzero.errors import UserError
from muzero.formats import Json
from muzero.records import ReadFailure, SgfRecord, read_games
from muzero.storage import expand_user_path


def run_sgf(arguments: Namespace) -> None:
    """Print a summary of each game in `arguments.paths`. Raise `UserError` if none can be read."""
    games: list[Json] = []
    errors: list[ReadFailure] = []
    for path in arguments.paths:
        for entry in read_games(expand_user_path(path)):
            if isinstance(entry, ReadFailure):
                errors.append(entry)
            else:
                games.append({"file": entry.file, "game": entry.number, **_summarize_record(entry.record)})
    illegal_games = [game for game in games if game["illegal"]]
    if arguments.json:
        print(json.dumps({"games": games, "errors": [error._asdict() for error in errors]}))
    elif games:
        lines = [_format_summary(game) for game in games]
        lines += [
            f"{game['file']} #{game['game']} breaks the rules: {game['illegal']['message']}" for game in illegal_games
        ]
        lines += [f"{game['file']} #{game['game']}: {warning}" for game in games for warning in game["warnings"]]
        lines += [f"{file} is unreadable: {cause}" for file, cause in errors]
        lines.append(
            f"{len(games):,} game(s), of which {len(illegal_games):,} break the rules; {len(errors):,} unreadable."
        )
        print(*map(sanitize_text, lines), sep="\n")
    if not games:
        raise UserError("\n".join(sanitize_text(f"cannot read {file}: {cause}") for file, cause in errors))


def _summarize_record(record: SgfRecord) -> Json:
    illegal: Json | None = None
    try:
        record.with_rules(record.rules).get_position()
    except IllegalMoveError as error:
        illegal = {"number": error.move_number, "move": error.move, "message": str(error)}
    except UserError as error:
        illegal = {"number": None, "move": None, "message": str(error)}
    warnings = []
    if record.komi_conflict:
        warnings.append(f"{record.komi_conflict}, so the komi is unknown.")
    if record.rules_error:
        warnings.append(record.rules_error)
    return {
        "size": record.size,
        "komi": record.komi,
        "moves": len(record.moves),
        "black": record.black,
        "white": record.white,
        "result": record.result,
        "warnings": warnings,
        "illegal": illegal,
    }


def _format_summary(game: Json) -> str:
    komi = "unknown" if game["komi"] is None else f"{game['komi']:g}"
    players = f"{game['black'] or '?'} v {game['white'] or '?'}" if game["black"] or game["white"] else ""
    columns = f"{game['size']}x{game['size']}", f"komi {komi}", f"{game['moves']} moves", players, game["result"]
    return f"{game['file']} #{game['game']}: {', '.join(filter(None, columns))}"
