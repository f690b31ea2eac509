"""The main loop of a test worker."""

import faulthandler
import gc
import multiprocessing.connection
import multiprocessing.reduction
import os
import signal
import sys
import traceback

import cloudpickle

from tests.support.processes import DEADLINE, Fatal


def fork_on_request(link):
    """Returns, in each child, its own pipe."""
    import keras  # noqa: F401

    gc.freeze()  # Makes later collections quick.
    while True:
        try:
            env = link.recv()
        except EOFError:
            sys.exit()
        pipe, log = (multiprocessing.reduction.recv_handle(link) for _ in range(2))
        if child := os.fork():
            link.send(child)
            os.close(pipe), os.close(log)
            continue
        link.close()
        os.dup2(log, 1), os.dup2(log, 2)
        os.environ.update(env)
        sys.modules["numpy"].random.seed()
        return multiprocessing.connection.Connection(pipe)


def main():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    pipe = multiprocessing.connection.Connection(int(sys.argv[1]))
    if sys.argv[2:]:
        pipe = fork_on_request(pipe)
    while True:
        try:
            request = pipe.recv_bytes()
        except EOFError:
            return
        faulthandler.dump_traceback_later(DEADLINE - 5)
        try:
            function, args = cloudpickle.loads(request)
            reply = cloudpickle.dumps((None, function(*args)))
        except (SystemExit, Fatal):
            raise
        except BaseException:  # pytest's failures are not Exceptions.
            reply = cloudpickle.dumps((traceback.format_exc(), None))
        faulthandler.cancel_dump_traceback_later()
        pipe.send_bytes(reply)
        # Destroying a tf.data iterator can stall for as long as it has lived, up to a minute.
        if sys.argv[2:]:
            gc.collect()
        gc.freeze()


if __name__ == "__main__":
    main()
