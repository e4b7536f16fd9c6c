"""The `chunkwise` command: the C++ program, whose `verify` here also takes .npz and .pt files."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from chunkwise import _native
from chunkwise._archives import read_archive


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for C++ to return.
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    # The program opens files from short-lived threads of its own. PyTorch's bindings remember the
    # thread that imports them, so one Python thread, which outlives those, does the opening.
    with ThreadPoolExecutor(max_workers=1) as opener:
        return _native.run_command(
            arguments, lambda path: opener.submit(read_archive, path).result()
        )


if __name__ == "__main__":
    sys.exit(main())
