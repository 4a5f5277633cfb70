"""The command line. A command's module is imported only when it runs, which keeps `--help` fast."""

import importlib
import io
import sys
from collections.abc import Sequence

from muzero.cli.arguments import parse_arguments
from muzero.errors import EXIT_INTERRUPTED, MuZeroError
from muzero.process_setup import tune_garbage_collector
from muzero.secret_store import secret_scope


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in `sys.argv` if that is None, and return its exit status."""
    arguments = parse_arguments(argv)
    tune_garbage_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):  # names in records may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="replace")
    module_name, _, function_name = arguments.handler.partition(":")
    try:
        with secret_scope():
            if secret_options := getattr(arguments, "secrets", None):
                from muzero.config import supply_secrets

                supply_secrets(secret_options)
            handler = getattr(importlib.import_module(f"muzero.cli.{module_name}"), function_name)
            return handler(arguments) or 0
    except (MuZeroError, OSError) as error:
        print(f"muzero: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
