"""Run a function on the workers."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any


def submit(
    client: Any,
    function: Callable[..., Any],
    *futures: Any,
    worker: str | None = None,
    **arguments: Any,
) -> Any:
    """Return the future of `function(*futures, **arguments)`, computed on `worker` while it lives.

    The arguments travel inside the task. Scattered, they would die with a worker, whereas the
    scheduler can run a task again.
    """
    place = {"workers": [worker], "allow_other_workers": True} if worker else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(partial(function, **arguments), *futures, pure=False, **place)
