"""Reading and annotation of users' SGF game records. No other package parses SGF."""

from muzero.records.files import ReadFailure, SgfFile, read_file, read_games
from muzero.records.record import SgfRecord

__all__ = ["ReadFailure", "SgfFile", "SgfRecord", "read_file", "read_games"]
