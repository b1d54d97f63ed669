"""What the fork server imports first. It never runs a notebook, so every run starts alike."""

import gc
import os
import signal
import sys
from importlib import import_module

# Optional to papermill and nbformat, of no use to us, and most of the time their import takes.
_UNWANTED = ("boto3", "gcsfs", "pyarrow", "rfc3987_syntax")

signal.signal(signal.SIGINT, signal.SIG_IGN)
del os.environ["PYTHONSAFEPATH"]
gc.disable()  # imports make little garbage
# On macOS a process that has loaded the system's frameworks cannot safely be forked.
if sys.platform == "linux":
    sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
    for name in ("trace_lib.workbench.driver", "ipykernel.debugger", "IPython.core.completerlib"):
        import_module(name)
    for name in _UNWANTED:
        del sys.modules[name]
    import_module("trace_lib.workbench.notebook_page").warm_up()
