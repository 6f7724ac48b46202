"""A logger that makes things go wrong inside a real training process, at an exact moment."""

import os
import resource
import signal
import sys

import jaxrl
from jaxrl.runs.store.saving import Saver


class Mishap(jaxrl.Logger):
    """With `MISHAP="kill 80"` in the environment, calls `kill` at the row for step 80."""

    def __init__(self):
        """Has training wait for each save, so that the row alone says which checkpoints exist."""
        if "pytest" in sys.modules:  # it would outlast the test
            return
        save = Saver.save
        Saver.save = lambda saver, *arguments: (save(saver, *arguments), saver.wait())[0]

    def log(self, row):
        name, _, step = os.environ.get("MISHAP", "").partition(" ")
        if step == str(row["step"]):
            getattr(self, name)()

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_in_save(self):
        """Dies when the next checkpoint's arrays are written, but it has not got its name."""

        def watch(event, arguments):
            if event == "os.rename" and os.fspath(arguments[1]).rpartition("/")[2].isdigit():
                self.kill()

        sys.addaudithook(watch)

    def pause(self):
        print("paused", flush=True)
        sys.stdin.readline()

    def fill_disk(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
