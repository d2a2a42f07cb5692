"""Checks cases in another process, so that a crash, a hang or a poisoned CUDA context costs only that case."""

import multiprocessing
import signal
import traceback

from .check import Failure, check
from .themes import random_case

# The server has imported everything and never starts CUDA, so a new worker is ready at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def serve(connection):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            seed, target, case = connection.recv()
        except EOFError:
            return
        try:
            connection.send(check(case or random_case(seed, target), target, seed))
        except Exception:
            connection.send(Failure("error", traceback.format_exc()))


class Worker:
    def __init__(self, patience):
        self.patience, self.process, self.connection = patience, None, None

    def check(self, seed, target, case=None):
        """Without a case, the seed's own is checked."""
        if self.process is None:
            self.connection, theirs = PROCESSES.Pipe()
            self.process = PROCESSES.Process(target=serve, args=[theirs], daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((seed, target, case))
        try:
            if self.connection.poll(self.patience):
                failure = self.connection.recv()
            else:
                failure = Failure("hang", f"no answer in {self.patience:g} s")
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            failure = Failure("crash", signal.Signals(-code).name if code < 0 else f"exit status {code}")
        if failure and failure.kind != "wrong":
            self.stop()
        return failure

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None
