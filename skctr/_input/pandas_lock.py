"""A lock for the calls in which pandas enters `warnings.catch_warnings`.

Two threads that overlap there restore each other's filters, which can switch the user's warnings
off for good. These calls hold the GIL anyway, so taking turns costs nothing.
"""

import os
import threading

PANDAS_LOCK = threading.Lock()

if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=PANDAS_LOCK.acquire,
        after_in_parent=PANDAS_LOCK.release,
        after_in_child=PANDAS_LOCK.release,
    )
