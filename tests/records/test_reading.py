"""Reading SGF in its dialects and encodings, from files, directories and archives."""

import csv
import io
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sgfmill import sgf, sgf_grammar, sgf_moves

from helpers import make_midgame_env, run_cli_expecting_error, run_cli_json
from muzero.envs.go import BLACK, WHITE, GoSettings
from muzero.envs.go.coordinates import format_vertex
from muzero.envs.go.sgf import GameRecord
from muzero.errors import UserError
from muzero.records import files, read_file, syntax

SAMPLES_DIRECTORY = Path(__file__).parents[3] / "shared/data/sgf_samples"
CANONICAL_SGF = "(;GM[1]SZ[9]KM[6.5]PB[本因坊]\n;B[ee]C[予定の表]\n;W[cd];B[];W[gf])"


def write_and_read_record(tmp_path, text, encoding="utf-8"):
    (tmp_path / "game.sgf").write_bytes(text.encode(encoding))
    return read_file(tmp_path / "game.sgf").parse_record()


@pytest.mark.skipif(not SAMPLES_DIRECTORY.is_dir(), reason="the samples from other Go programs are not here")
def test_samples_from_other_programs_are_read(capsys):
    output = run_cli_json(capsys, "sgf", str(SAMPLES_DIRECTORY))
    expected = csv.DictReader((SAMPLES_DIRECTORY / "expected.tsv").read_text().splitlines(), delimiter="\t")
    assert {Path(game["file"]).name: (game["size"], game["moves"]) for game in output["games"]} == {
        row["file"]: (int(row["size"]), int(row["main_line_moves"])) for row in expected
    }
    assert not output["errors"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CANONICAL_SGF, "utf-8-sig"),
        (CANONICAL_SGF.replace("\n", "\r\n"), "utf-16"),
        (CANONICAL_SGF.replace("\n", "\r"), "utf-16-be"),
        (CANONICAL_SGF.replace("GM[1]", "CA[Shift_JIS]"), "shift_jis"),  # 予 and 表 end in the byte of a backslash
        (CANONICAL_SGF.replace("GM[1]", "CA[Shift_JIS]"), "utf-8"),
        (CANONICAL_SGF.replace("GM[1]", "CA[GBK]"), "gbk"),
        (CANONICAL_SGF.lower(), "utf-8"),
        (CANONICAL_SGF.replace("(;", "(\n"), "utf-8"),
        (CANONICAL_SGF.replace("(;", "(").replace(";W[cd]", "(;W[cd]") + "(;W[gg]))", "utf-8"),
        (CANONICAL_SGF.replace(";W", "W").replace(";B[]", "B[]"), "utf-8"),
        (CANONICAL_SGF.replace(";W[cd]", "()((W[cd]").removesuffix(")"), "utf-8"),
        (CANONICAL_SGF.replace("\n", "\n---\u00a0\u3000\n").replace(")", "\n---\n)\x1a"), "utf-8"),
        (CANONICAL_SGF.upper(), "utf-8"),
        (CANONICAL_SGF.title(), "utf-8"),
        (CANONICAL_SGF.replace("SZ", "SiZe").replace(";B", ";Black"), "utf-8"),
        (f"From: me [see below]\n\n{CANONICAL_SGF}\n-- \nthanks :)", "utf-8"),
        (CANONICAL_SGF.replace("[9]", "[ 9:9 ]").replace("6.5", "6,5").replace("B[]", "B[tt]"), "utf-8"),
        (CANONICAL_SGF.replace(";W[cd]", "(;W[cd](") + "(;B[aa]))(;W[aa]))", "utf-8"),
    ],
)
def test_each_dialect_and_encoding_gives_the_canonical_record(tmp_path, text, encoding):
    record = write_and_read_record(tmp_path, text, encoding)
    assert record == write_and_read_record(tmp_path, CANONICAL_SGF)
    assert (record.size, record.komi, record.black) == (9, 6.5, "本因坊")
    assert record.moves == ((BLACK, 40), (WHITE, 29), (BLACK, 81), (WHITE, 51))


def test_a_declared_encoding_is_used_and_a_wrong_one_never_drops_a_move(tmp_path):
    for name, declared, encoding in ("Иван", "windows-1251", "cp1251"), ("党毅飛", "GB2312", "gbk"):
        assert write_and_read_record(tmp_path, f"(;CA[{declared}]PB[{name}];B[ee])", encoding).black == name
    (tmp_path / "cut.sgf").write_bytes("(;CA[UTF-8]PB[柯洁];B[ee]C[播放機];W[cc]C[好".encode() + b"\xe5\xa5];B[ff])")
    record = read_file(tmp_path / "cut.sgf").parse_record()
    assert (record.black, len(record.moves)) == ("柯洁", 3)
    for text, encoding in ("CA[UTF-8];B[aa]C[表]", "shift_jis"), ("CA[Shift_JIS];B[aa]C[café]", "cp1252"):
        with pytest.raises(UserError, match="swallows"):
            write_and_read_record(tmp_path, f"(;{text};W[bb];B[cc])", encoding)


@pytest.mark.parametrize(
    ("text", "komi"),
    [
        *{"KM[650]": 6.5, "KM[375]": 7.5, "KM[750]": 7.5, "KM[]": None, "": None, "KM[0]": 0}.items(),
        *{"KM[-5.5]": -5.5, "KM[50]": 50, "KM[7.5]AP[foxwq]": 7.5, "KM[25]AP[foxwq]": 0.5}.items(),
    ],
)
def test_komi_dialects(tmp_path, text, komi):
    assert write_and_read_record(tmp_path, f"(;{text})").komi == komi


def test_setup_stones_handicap_and_points(tmp_path):
    assert write_and_read_record(tmp_path, "(;;AB[aa:cc])").get_position().board.sum() == 9
    assert format_vertex(write_and_read_record(tmp_path, "(;;B[pd])").moves[0][1], 19) == "Q16"
    implied, placed = (
        write_and_read_record(tmp_path, f"(;HA[2]{stones};W[aa])").get_position(0) for stones in ("", "AB[pd][dp]")
    )
    assert implied == placed and placed.to_play == WHITE
    assert not write_and_read_record(tmp_path, "(;HA[1];B[aa])").setups
    edited = write_and_read_record(tmp_path, "(;SZ[3];B[aa];W[bb];AE[aa]AW[cc];W[aa];PL[W])").get_position()
    assert (edited.board.tolist(), edited.to_play) == ([[2, 0, 0], [0, 2, 0], [0, 0, 2]], WHITE)


@given(st.integers(2, 19), st.integers(0, 120))
def test_the_final_board_agrees_with_sgfmill(size, move_count):
    moves = make_midgame_env(GoSettings(size), 1, move_count).get_move_history(0)
    text = GameRecord(size, 0.5, tuple(moves), 1).format_sgf("a]\\", "b").encode()
    board, sgfmill_moves = sgf_moves.get_setup_and_moves(sgf.Sgf_game.from_bytes(text))
    for colour, point in sgfmill_moves:
        board.play(*point, colour)
    record = files._read_stream("", lambda: io.BytesIO(text)).parse_record()
    expected = [[[None, "b", "w"].index(stone) for stone in row] for row in board.board]
    assert record.get_position().board[::-1].tolist() == expected
    assert record.black == "a]\\"


_TEXT = st.text("ab;()[]\\ \n").map(lambda text: sgf_grammar.escape_text(text.encode()))
_NODE = st.dictionaries(st.sampled_from(["C", "AB", "B", "XYZ"]), st.lists(_TEXT, min_size=1, max_size=3))
_NODES = st.lists(_NODE, min_size=1, max_size=3)


@given(st.recursive(st.tuples(_NODES, st.just([])), lambda trees: st.tuples(_NODES, st.lists(trees, max_size=3))))
def test_valid_sgf_is_parsed_as_by_sgfmill(tree):
    def serialize_tree(nodes, children):
        node_texts = (b"".join(b"%b[%b]" % (name.encode(), b"] [".join(node[name])) for name in node) for node in nodes)
        return b"(;%b%b)" % (b"\n;".join(node_texts), b"".join(serialize_tree(*child) for child in children))

    def convert_to_tuples(trees):
        return [(tree.sequence, convert_to_tuples(tree.children)) for tree in trees]

    text = serialize_tree(*tree) * 2
    assert (
        convert_to_tuples(syntax.parse_collection(text))
        == convert_to_tuples(sgf_grammar.parse_sgf_collection(text))
        == [tree, tree]
    )


@given(st.lists(st.sampled_from([*"( ) ; ; [ ] \\ : B W AB AE PL SZ KM HA [aa] [2] [] [bb:aa] é".split(), "\0"])))
def test_any_text_is_parsed_or_raises_a_user_error(tokens):
    data = f"(;{''.join(tokens)})".encode()
    try:
        assert files._read_stream("", lambda: io.BytesIO(data)).parse_record().get_position().size >= 2
    except UserError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no SGF game"),
        ("(;B[aa])\n(;B[aa]\n;W[b", "game 2 is not valid SGF: unexpected end of SGF data, by line 3"),
        ("SZ[9];B[aa](;W[bb])(;W[cc]))", "line 1 has a move outside any game"),
        ("(;SZ[9];B[aa])\n;W[bb])", "line 2 has a move outside any game"),
        ("(;SZ[9];B[aa]\n(;SZ[9];B[bb])", "not closed before the next game begins, by line 2"),
        ("(;C[see [1] :) ];B[aa])", "a move outside any game"),
        ("(;C[see [1] here];B[aa])", "a stray 'here' (in a comment"),
        ("(;B[aa](;W[bb]);W[cc])", "a node follows a variation"),
        ("(;GM[2])", "other than Go"),
        ("(;SZ[19:13])", "not a square board"),
        ("(;SZ[9];B[aa];W[jj])", "move 2, W[jj], is not on a 9x9 board"),
        ("(;KM[six])", "not a komi"),
        pytest.param("(;" * 1_000_000, "nest more than", id="deep"),
        pytest.param("(;C[" + "x" * files.MAX_FILE_BYTES + "])", "larger than", id="large"),
        pytest.param("(" + ";B[]" * 10_001 + ")", "more than 10,000 moves", id="long"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(tmp_path, capsys, text, message):
    (tmp_path / "bad.sgf").write_text(text)
    assert message in run_cli_expecting_error(capsys, "sgf", str(tmp_path / "bad.sgf"))


def test_an_invalid_entry_does_not_affect_the_rest_of_a_directory_archive_or_collection(tmp_path, capsys, monkeypatch):
    nested = "(;SZ[9]" + "(;B[](;W[]" * 1500 + ")" * 3001
    members = {
        "a.SGF": CANONICAL_SGF + "(;SZ[25])(;SZ[9];B[aa];W[aa])",
        "x/b.sgf": nested,
        "c.sgf": "junk",
        "._a.sgf": "x",
    }
    with zipfile.ZipFile(tmp_path / "games.zip", "w") as archive, tarfile.open(tmp_path / "games.tgz", "w:gz") as tar:
        for name, text in (members | {"notes.txt": CANONICAL_SGF}).items():
            path = tmp_path / "plain" / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            archive.write(path, name)
            tar.add(path, name)
    (tmp_path / "cut.zip").write_bytes((tmp_path / "games.zip").read_bytes()[:100])
    output = run_cli_json(capsys, "sgf", str(tmp_path), str(tmp_path / "missing.sgf"))
    assert [game["moves"] for game in output["games"]].count(3000) == 3 and len(output["games"]) == 9
    assert [game["illegal"]["move"] for game in output["games"] if game["illegal"]] == ["White A9"] * 3
    assert sorted(Path(error["file"]).name for error in output["errors"]) == sorted(
        ["a.SGF", "c.sgf"] * 3 + ["cut.zip", "missing.sgf"]
    )
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 100)
    for name in "games.zip", "games.tgz":
        assert "unpacks to more" in run_cli_expecting_error(capsys, "sgf", str(tmp_path / name))
