"""Programs that take Ctrl-C at random moments, and check all results. Run one by its name."""

import gc
import itertools
import os
import random
import signal
import sys
import threading
import time

import numpy as np

import fastops
from fastops import _storage

RANDOM = random.Random(0)


class Keyboard:
    """Raises KeyboardInterrupt from a real signal handler, but only inside a given function.

    The clock mostly hits long calls into C. Counting steps, which are the starts of Python
    functions and the ends of built-in ones, hits the short stretches between those.
    """

    def __init__(self):
        self.armed, self.count = False, 0
        signal.signal(signal.SIGINT, self.handle)
        sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finaliser

    def handle(self, *_):
        if self.armed:
            raise KeyboardInterrupt

    def _run(self, function):
        """Whether Ctrl-C ended the call."""
        try:
            try:
                self.armed = True
                function()
            finally:
                self.armed = False
        except KeyboardInterrupt:
            self.count += 1
            return True
        return False

    def within(self, seconds, function):
        """Press Ctrl-C at a random time, and sometimes twice."""
        delays = [RANDOM.uniform(0, seconds), *[RANDOM.uniform(0, 1e-4)] * RANDOM.randrange(2)]

        def press():
            for delay in delays:
                time.sleep(delay)
                os.kill(os.getpid(), signal.SIGINT)
            while not ended.wait(0.05):  # as a user would, if the call goes on
                os.kill(os.getpid(), signal.SIGINT)

        ended, presser = threading.Event(), threading.Thread(target=press)
        presser.start()
        try:
            return self._run(function)
        finally:
            ended.set()
            presser.join()

    def at_step(self, chosen, function):
        """Press Ctrl-C at that step, if there is one. Returns how many steps were taken."""
        steps = itertools.count()

        def watch(frame, event, argument):
            if event in ("call", "c_return") and next(steps) == chosen:
                signal.raise_signal(signal.SIGINT)

        sys.setprofile(watch)
        self._run(function)
        sys.setprofile(None)
        return next(steps)

    def measure(self, function):
        start = time.perf_counter()
        return self.at_step(None, function), time.perf_counter() - start

    def at_random(self, length, function):
        steps, seconds = length
        if RANDOM.randrange(2):
            self.at_step(RANDOM.randrange(steps), function)
        else:
            self.within(seconds, function)


def calls(keyboard, count, backend):
    """Once a call has raised, nothing may write to its result, whose memory the next one takes."""
    x = np.linspace(-4, 4, 1 << 20, dtype=np.float32)
    expected, out = fastops.tanh(x, backend="cpu"), np.empty_like(x)

    def into_out():
        return fastops.tanh(x, out=out, backend=backend)

    def allocating():
        return fastops.tanh(x, backend=backend)

    def profiled():
        with fastops.profile():
            return into_out()

    def resident():
        return fastops.to_host(fastops.tanh(fastops.to_device(x)))

    def check():
        out[:] = 0
        later = fastops.subtract(x, x, backend="cpu")
        assert np.array_equal(allocating(), expected)
        assert not later.any() and not out.any()

    ways = [into_out, allocating, profiled, *[resident] * (backend == "opencl")]
    for way in ways:
        assert np.array_equal(way(), expected)
    lengths = {way: keyboard.measure(way) for way in ways}
    while keyboard.count < count:
        way = RANDOM.choice(ways)
        keyboard.at_random(lengths[way], way)
        check()


def every_step(keyboard, count, backend):
    """Each step of a call, on a device so busy that the kernel has surely not run by then."""
    import pyopencl as cl

    x, queue = np.ones(1000, np.float32), fastops.to_device(0).queue
    out = fastops.negative(x, backend=backend)

    def call():
        fastops.negative(x, out=out, backend=backend)

    def profiled():
        with fastops.profile():
            call()

    for way in (call, profiled):
        way()
        for step in range(keyboard.measure(way)[0]):
            gate = cl.UserEvent(queue.context)
            cl.enqueue_barrier(queue, [gate])
            opener = threading.Timer(0.01, gate.set_status, [cl.command_execution_status.COMPLETE])
            opener.start()
            keyboard.at_step(step, way)
            out[:] = 0
            opener.join()
            fastops.negative(x, backend=backend)
            assert not out.any(), step


def staged_calls(keyboard, count, backend):
    """The same on a device with its own memory, whose transfers go through pinned buffers."""
    from fastops._backends.opencl import transfers
    from tests.opencl.support import altered

    transfers._CHUNK = 1 << 19
    with altered(shares_memory=False):
        calls(keyboard, count, backend)


def in_another_thread(function):
    """It would hang on any lock that this thread had kept."""
    passed = []
    thread = threading.Thread(target=lambda: passed.append(function()), daemon=True)
    thread.start()
    thread.join(120)
    assert passed


def compiles(keyboard, count, backend):
    """Each function is new, and is called again after its first call was interrupted."""
    x = np.arange(100, dtype=np.int32)
    steps = [lambda y: y + x, lambda y: y * x, lambda y: y ^ x, lambda y: x - y]
    length = None
    fastops.negative(x, backend=backend)
    _storage.load_code = _storage.store_code = lambda *_: None  # an earlier run has stored these
    for index, chain in enumerate(itertools.product(steps, repeat=6)):

        def plain(y, chain=chain):
            for step in chain:
                y = step(y)
            return y

        def check(fused=fastops.fuse(plain), plain=plain):  # noqa: B008
            assert np.array_equal(fused(x, backend=backend), plain(x))

        if index < 2:  # the first also starts the compiler
            length = keyboard.measure(check)
        else:
            keyboard.at_random(length, check)
            in_another_thread(check)
        if keyboard.count >= count:
            return


def start(keyboard, count, backend):
    """The first call, with its imports, is interrupted again and again, ever later."""
    x, seconds = np.arange(100, dtype=np.float32), 0.002

    def check():
        assert np.array_equal(fastops.negative(x, backend=backend), -x)

    while keyboard.within(seconds, check):
        seconds *= 1.2
    assert keyboard.count >= count
    in_another_thread(lambda: fastops.invert(x.view(np.int32), backend=backend))


if __name__ == "__main__":
    name, count, backend = sys.argv[1:]
    keyboard = Keyboard()
    sys.setswitchinterval(1e-5)  # so that the key is pressed on time
    globals()[name](keyboard, int(count), backend)
    gc.collect()
    print(keyboard.count)
