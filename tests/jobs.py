"""The command line in processes that can be killed, with faults at chosen points.

The processes are forked from a server that has imported torch, so each starts at once.
"""

import ctypes
import io
import itertools
import multiprocessing
import os
import pkgutil
import resource
import signal
import sys
from contextlib import suppress
from functools import partial

import torch

from fscli.cli.main import main
from fscli.store.artifacts import KIND_DIRECTORIES, MANIFEST, hash_file

SERVER = multiprocessing.get_context("forkserver")
# An optimiser's first step imports torch._dynamo, which takes as long as torch itself.
SERVER.set_forkserver_preload(["fscli.stages.run", "torch._dynamo", "pytest", __name__])
HUNG_AFTER_SECONDS = 240
STEP = "fscli.training.stepper.Stepper.__call__"


class Job:
    """Runs `commands` in turn until one fails, after each of the `faults` has been set up."""

    def __init__(self, *commands, workdir, env=None, faults=()):
        env = {"OMP_NUM_THREADS": "1", "FSCLI_WORKDIR": str(workdir)} | (env or {})
        stdin, self._gate = SERVER.Pipe(duplex=False)
        (out, stdout), (err, stderr) = (SERVER.Pipe(duplex=False) for _ in range(2))
        words = [list(map(str, command)) for command in commands]
        streams = stdin, stdout, stderr
        self.process = SERVER.Process(target=_run, args=(words, env, faults, streams), daemon=True)
        self.process.start()
        for stream in streams:
            stream.close()
        self._out, self._err = (os.fdopen(os.dup(pipe.fileno())) for pipe in (out, err))
        self.out = self.err = ""

    def wait_for(self, text):
        while text not in self.err:
            line = self._err.readline()
            assert line, f"The job ended without saying '{text}':\n{self.err}"
            self.err += line
        return self

    def send(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, number)

    def wait(self):
        """Let it go on from any `pause`, and give its exit code."""
        self._gate.close()
        with self._out, self._err:
            self.err += self._err.read()
            self.out += self._out.read()
        self.process.join()
        assert "Traceback" not in self.err, self.err
        return self.process.exitcode

    def finish(self, code=0):
        assert self.wait() == code, self.err
        return self


def _run(commands, env, faults, streams):
    signal.alarm(HUNG_AFTER_SECONDS)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(n, "w"), line_buffering=True) for n in (1, 2)
    )
    os.environ.update(env)
    torch.set_num_threads(1)
    for fault in faults:
        fault()
    for command in commands:
        try:
            main(command)
        except SystemExit as stop:
            if stop.code:
                raise


def assign(name, value):
    """A fault that sets a constant, to make small inputs behave as large ones do."""
    return partial(_assign, name, value)


def _assign(name, value):
    owner, _, attribute = name.rpartition(".")
    setattr(pkgutil.resolve_name(owner), attribute, value)


def before(name, call, action):
    """A fault that runs `action` before the given call of a function, counting from 1."""
    return partial(_intercept, name, call, action)


def _intercept(name, call, action):
    function, calls = pkgutil.resolve_name(name), itertools.count(1)

    def intercepted(*arguments, **keywords):
        if next(calls) == call:
            action()
        return function(*arguments, **keywords)

    _assign(name, intercepted)


def make_signal_action(number):
    return partial(signal.raise_signal, number)


def pause():
    print("Paused", file=sys.stderr)
    os.read(0, 1)


def limit_file_size(size):
    """The kernel refuses to write past `size` bytes of any file, as it does on a full disk."""
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def obey_permissions():
    """Give up the capabilities with which root may write anywhere."""
    if os.geteuid() == 0:
        version_3_of_this_process = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(version_3_of_this_process, (ctypes.c_uint32 * 6)()) == 0


def payloads(workdir):
    """The digest of each file of each finished artifact, but for manifests, which hold times."""
    files = (
        path for directory in KIND_DIRECTORIES.values() for path in workdir.glob(f"{directory}/*/*")
    )
    return {
        str(path.relative_to(workdir)): hash_file(path) for path in files if path.name != MANIFEST
    }
