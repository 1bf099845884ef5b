"""The `archsim` command."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn, TextIO

from archsim._ledger import recording
from archsim.errors import InputError

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main() -> None:
    # Products here are small, so more BLAS threads only burn time. This must precede NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding them scans every installed package
    # Nearly all objects live until the command ends, so frequent collections find nothing.
    gc.set_threshold(1_000_000, 10, 10)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed then too
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        _close_quietly(sys.stdout)
        sys.exit(_PIPE_CLOSED)
    except OSError as error:
        _close_quietly(sys.stdout)
        _refuse(f"{error.filename or 'The output'}: {error.strerror}. Check the path and the disk.")
    except InputError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("This run needs more memory than there is. Make the model or machine smaller.")
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out


def _run_command() -> None:
    from archsim.cli.commands import app_for

    try:
        with recording():
            app_for(sys.argv[1:])(prog_name="archsim")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # typer and rich make it status 1, which is a failed program
            raise stop.__context__ from None
        raise
    finally:
        sys.stdout.flush()


def _refuse(message: str) -> NoReturn:
    try:
        print(message, file=sys.stderr)
    except OSError:
        _close_quietly(sys.stderr)
    sys.exit(_BAD_INPUT)


def _close_quietly(stream: TextIO) -> None:
    """Otherwise Python would try what is left in it again, and complain."""
    with suppress(OSError):
        stream.close()
