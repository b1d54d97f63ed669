"""What the fork server imports first. It never runs a notebook, so every run starts alike."""

import gc
import signal
import sys
from importlib import import_module

# Optional to papermill and nbformat, of no use to us, and most of the time their import takes.
_UNWANTED = ("boto3", "gcsfs", "pyarrow", "rfc3987_syntax")

if "multiprocessing.forkserver" in sys.orig_argv[-1]:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()  # imports make little garbage
    sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
    for name in ("trace_lib.workbench.driver", "ipykernel.debugger", "IPython.core.completerlib"):
        import_module(name)
    for name in _UNWANTED:
        del sys.modules[name]
    import_module("trace_lib.workbench.notebook_page").warm_up()
