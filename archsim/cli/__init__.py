"""The `archsim` command."""

import gc
import os
import signal
import sys
from contextlib import suppress

from archsim.errors import InputError

_BAD_INPUT, _INTERRUPTED = 2, 130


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
        from archsim.cli.commands import app

        try:
            app(prog_name="archsim")
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"{error.filename or 'The output'}: {error.strerror}. Check the path and the disk.", file=sys.stderr)
        with suppress(OSError):
            sys.stdout.close()  # or Python would try what is left in it again
        sys.exit(_BAD_INPUT)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except MemoryError:
        print("This run needs more memory than there is. Make the model or machine smaller.", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out
