"""The `archsim` command."""

import gc
import os
import sys

from archsim.errors import InputError

_BAD_INPUT = 2


def main() -> None:
    # Products here are small, so more BLAS threads only burn time. This must precede NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding them scans every installed package
    # Nearly all objects live until the command ends, so frequent collections find nothing.
    gc.set_threshold(1_000_000, 10, 10)
    from archsim.cli.commands import app

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="archsim")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except MemoryError:
        print("This run needs more memory than there is. Make the model or machine smaller.", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out
