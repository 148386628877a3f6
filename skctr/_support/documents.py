"""What an estimator or a transformer offers so that `save` and `load` can take it.

A *document* is made of dicts with fixed string keys, lists, JSON scalars, numpy arrays and other
`Storable` objects. Its keys are part of the file format, so they are spelled out where they are
written and never taken from the names of attributes. docs/format.md describes them all.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

Document = dict[str, Any]


class Storable:
    """A public class of skctr. A file holds its name, its parameters and its fitted state."""

    by_name: ClassVar[dict[str, type["Storable"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("skctr."):
            Storable.by_name[cls.__name__] = cls

    def __skctr_reading__(self) -> AbstractContextManager[Any]:
        """Return a context in which no other thread changes the fitted state."""
        return nullcontext()

    def __skctr_save__(self, training_state: bool) -> Document | None:
        """Return the fitted state, or None if there is none. It may share the state's arrays."""
        return None

    def __skctr_load__(self, state: Document) -> None:
        """Take a fitted state, after checking every size and index that a kernel relies on."""
        raise ValueError(f"a {type(self).__name__} has no fitted state")
