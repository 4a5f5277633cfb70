"""Reading of SGF files, directories and archives, with encoding detection and size limits."""

import codecs
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from charset_normalizer import from_bytes
from sgfmill import sgf_grammar

from muzero.errors import UserError
from muzero.records.record import SgfRecord
from muzero.records.syntax import parse_collection

MAX_FILE_BYTES = 16_000_000
MAX_UNPACKED_BYTES = 4_000_000_000  # of one archive

_ARCHIVE_SUFFIXES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
_READ_ERRORS = OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError
_UNDECODED_BYTE = "[\udc80-\udcff]"
# This appears when a wrong multi-byte encoding consumes the ']' that closes a value.
_PROPERTY_INSIDE_VALUE = rb"[\x80-\xff](?:\\\])?[\s;()]{0,9}[A-Z]{1,2}\[[^\]\\]{0,200}\]"
_ASCII_INCOMPATIBLE_ENCODINGS = [
    *(f"utf_{bits}{byte_order}" for bits in (16, 32) for byte_order in ("", "_be", "_le")),
    *(f"cp{code_page}" for code_page in ("037", 273, 424, 500, 875, 1026, 1140)),
]
_ENCODING_SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "iso8859-1": "cp1252",
}


class LoadedSgfGame(NamedTuple):
    """A record, and where it was read from."""

    file: str
    number: int  # in the file, from 1
    record: SgfRecord


class ReadFailure(NamedTuple):
    """A file or game that could not be read. The field names are keys in the output of `muzero sgf --json`."""

    file: str
    cause: str


@dataclass(frozen=True)
class SgfFile:
    """The syntax trees of the games in one SGF file."""

    name: str
    trees: list[sgf_grammar.Coarse_game_tree]  # their values are in UTF-8
    guessed_encoding: str | None  # None if the file's encoding is certain

    def parse_record(self, game_number: int = 1) -> SgfRecord:
        """Return the main line of game `game_number`, which counts from 1."""
        if not 1 <= game_number <= len(self.trees):
            raise UserError(f"it holds {len(self.trees)} game(s), and so no game {game_number}.")
        try:
            return SgfRecord.from_tree(self.trees[game_number - 1])
        except UserError as error:
            raise UserError(f"game {game_number}: {error}" if len(self.trees) > 1 else str(error)) from error


def read_file(path: Path) -> SgfFile:
    """Read one SGF file. The message of a `UserError` omits `path`, which the caller puts in front."""
    if not path.is_file():
        raise UserError("it is not a file." if path.exists() else "there is no such file.")
    return _read_stream(str(path), lambda: path.open("rb"))


def read_games(path: Path) -> Iterator[LoadedSgfGame | ReadFailure]:
    """Yield each game at `path`, and a `ReadFailure` for each game or file that cannot be read.

    `path` is an SGF file of any name, an archive of .sgf files, or a directory, which is searched recursively for .sgf
    files and archives.
    """
    for file in _read_files(path):
        if isinstance(file, ReadFailure):
            yield file
            continue
        for game_number in range(1, len(file.trees) + 1):
            try:
                yield LoadedSgfGame(file.name, game_number, file.parse_record(game_number))
            except UserError as error:
                yield ReadFailure(file.name, str(error))


def _read_files(path: Path) -> Iterator[SgfFile | ReadFailure]:
    file_paths = [path]
    if path.is_dir():
        file_paths = [
            child
            for child in sorted(path.rglob("*"))
            if _has_suffix(child.name, ".sgf", *_ARCHIVE_SUFFIXES) and not child.is_dir()
        ]
    is_empty = True
    for file_path in file_paths:
        try:
            is_archive = _has_suffix(file_path.name, *_ARCHIVE_SUFFIXES) and file_path.is_file()
            files = _read_archive(file_path) if is_archive else [read_file(file_path)]
            for file in files:
                is_empty = False
                yield file
        except (UserError, *_READ_ERRORS) as error:
            is_empty = False
            yield ReadFailure(str(file_path), " ".join(str(error).split()))
    if is_empty:
        yield ReadFailure(str(path), "it holds no .sgf file.")


def _has_suffix(name: str, *suffixes: str) -> bool:
    """Return whether `name` has one of `suffixes`, and is not the ._ metadata file that macOS adds for each file."""
    return name.lower().endswith(suffixes) and not name.rpartition("/")[2].startswith("._")


def _read_archive(path: Path) -> Iterator[SgfFile | ReadFailure]:
    def read_member(name: str, open_stream: Callable[[], IO[bytes] | None]) -> Iterator[SgfFile | ReadFailure]:
        if _has_suffix(name, *_ARCHIVE_SUFFIXES):
            yield ReadFailure(f"{path}/{name}", "an archive inside an archive is not opened. Unpack the outer one.")
        elif _has_suffix(name, ".sgf"):
            try:
                yield _read_stream(f"{path}/{name}", open_stream)
            except UserError as error:
                yield ReadFailure(f"{path}/{name}", str(error))

    def check_unpacked_size(byte_count: int) -> None:
        if byte_count > MAX_UNPACKED_BYTES:
            raise UserError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes, which is the limit.")

    if _has_suffix(path.name, ".zip"):
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(sum(entry.file_size for entry in archive.infolist()))
            for entry in archive.infolist():
                yield from read_member(entry.filename, partial(archive.open, entry))
        return
    with tarfile.open(path) as tar:
        for member in tar:
            check_unpacked_size(member.offset_data + member.size)
            if member.isfile():
                yield from read_member(member.name, partial(tar.extractfile, member))


def _read_stream(name: str, open_stream: Callable[[], IO[bytes] | None]) -> SgfFile:
    try:
        stream = open_stream()
        assert stream
        with stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except _READ_ERRORS as error:
        raise UserError(f"it cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"it is larger than {MAX_FILE_BYTES:,} bytes, which is the limit. Split it.")
    utf8, guessed_encoding = _transcode_to_utf8(data)
    return SgfFile(name, parse_collection(utf8), guessed_encoding)


def _transcode_to_utf8(data: bytes) -> tuple[bytes, str | None]:
    """Return `data` in UTF-8, and its original encoding if that is only a guess."""
    # Control characters in a value make other encodings score higher than the real one, even those that have no '('.
    has_wide_characters = b"(\0" in data or b"\0(" in data
    excluded_encodings = None if has_wide_characters else _ASCII_INCOMPATIBLE_ENCODINGS
    detected = from_bytes(data, threshold=1, cp_exclusion=excluded_encodings).best()
    declared_encoding = _find_declared_encoding(data)
    is_unicode = detected is not None and detected.encoding.startswith(("utf", "ascii"))
    encoding = detected.encoding if detected and (is_unicode or not declared_encoding) else declared_encoding
    if not encoding:
        raise UserError("it is not text.")
    # Undecodable bytes are kept, since servers truncate comments in the middle of a character.
    text = data.decode(encoding, "surrogateescape").removeprefix("\ufeff")
    utf8 = text.encode(errors="surrogateescape")
    game_start = utf8.find(b"(")
    if game_start >= 0 and not is_unicode and re.search(_PROPERTY_INSIDE_VALUE, utf8[game_start:]):
        raise UserError(f"read as {encoding}, one of its characters swallows a ']'. Save it as UTF-8, or correct CA.")
    is_certain = (is_unicode or declared_encoding) and not re.search(_UNDECODED_BYTE, text)
    return utf8, None if is_certain else encoding


def _find_declared_encoding(data: bytes) -> str | None:
    """Return the encoding that the CA property names, or the superset of it that programs really write.

    A short file has too little text for its encoding to be detected.
    """
    match = re.search(rb"CA\s*\[\s*([\w-]{1,30})\s*\]", data, re.IGNORECASE)
    if not match:
        return None
    with suppress(LookupError, UnicodeError):
        encoding = match[1].decode()
        if match[0].decode(encoding) == match[0].decode():
            return _ENCODING_SUPERSETS.get(codecs.lookup(encoding).name, encoding)
    return None
