"""Sets the exit code of the command and of a submitted Ray job."""

import gc
import io
import sys
from collections.abc import Callable

from trainables.errors import InputError, TrainingFailed

EXPECTED_ERRORS = (InputError, TrainingFailed, OSError)
"""Users see these as a message, without a traceback."""


def exit_with_outcome(main: Callable[[], object]) -> None:
    """Run ``main``. Exit with 1 if the work fails, 2 for bad input and 130 if interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        main()
    except EXPECTED_ERRORS as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # otherwise the garbage collector scans every object again at exit
