"""Destroys tf.data iterators without waiting for their autotuning threads.

Such a thread can miss the signal to stop, above all in a worker that is pinned to one core. The
iterator's destructor then blocks for about as long as the iterator has lived, up to a minute, and
every other worker waits with it.
"""

import _thread
import atexit
import os
import sys

from collective_strategy import native

_PIPELINE_SECONDS = 0.01
_AUTOTUNER_SECONDS = 65
_unfinished: set[_thread.LockType] = set()
_exiting = False


def dispose(holder: list[object], seconds: float = _PIPELINE_SECONDS) -> None:
    """Destroys an iterator on another thread, by emptying the list that has its last reference.

    It waits so many `seconds` for that. An iterator that has not been read to its end may go on
    using a generator or a cache file that the next one needs.
    """
    if _exiting or sys.is_finalizing():
        return holder.clear()
    finished = _thread.allocate_lock()
    finished.acquire()
    _unfinished.add(finished)

    def clear() -> None:
        holder.clear()
        _unfinished.discard(finished)
        finished.release()

    try:  # A finalizer may interrupt `threading` while that holds its locks.
        _thread.start_new_thread(clear, ())
    except RuntimeError:  # Python is exiting, or has no thread to spare.
        clear()
    finished.acquire(timeout=seconds)


@atexit.register
def _finish() -> None:
    """Waits at exit for the iterators that are being destroyed, as TensorFlow must outlive them.

    It first leaves the job, so that the other workers need not wait too.
    """
    global _exiting
    _exiting = True
    for finished in _unfinished.copy():
        native._leave_jobs()
        finished.acquire(timeout=_AUTOTUNER_SECONDS)


os.register_at_fork(after_in_child=_unfinished.clear)
