"""The inside of a solver's process. It ends when its parent does."""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

from fannet.failures import cause


def serve(answer: Callable[[Any], Any], imports: Iterable[str] = ()) -> None:
    """Reply to each line of JSON on standard input with one on standard output.

    Only the parent holds the other end of standard input, so that closes however the parent ends.
    `imports` names the modules that `answer` loads. They are loaded first: on Windows, loading a
    library can hang while another thread waits on standard input.
    """
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            kill_group(os.getpid())
        finally:
            os._exit(0)

    scratch = os.environ["FANNET_SCRATCH"]
    os.chdir(scratch)
    listener = threading.Thread(target=listen, daemon=True)
    try:
        try:
            for module in imports:
                import_module(module)
        finally:
            listener.start()
        while True:
            print(json.dumps(answer(json.loads(requests.get()))), flush=True)
    except Exception as error:
        with suppress(OSError):
            print(json.dumps({"failure": cause(error)}), flush=True)
        listener.join()


def kill_group(leader: int) -> None:
    """Kill a solver's process and any that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
