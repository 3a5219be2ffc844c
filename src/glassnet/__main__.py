"""The `glassnet` command, which is also `python -m glassnet`."""

import gc
import os
import signal
import sys


def main() -> None:
    # A command creates few reference cycles, and garbage collection would take a tenth of a short command's time.
    gc.set_threshold(100_000)
    gc.disable()
    # Threads that decompress or compile need the GIL only briefly, and would wait 5 ms each time during an import.
    sys.setswitchinterval(0.0005)
    # After its import and each call, OpenBLAS would busy-wait for 0.1 s on the other cores. This is 2²⁰ cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # There is no state to save during imports, so Ctrl-C may terminate the process without a traceback.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from glassnet import cli

    if len(sys.argv) > 1:
        cli.import_command(sys.argv[1])
    signal.signal(signal.SIGINT, handler)
    gc.freeze()  # modules are never garbage
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
