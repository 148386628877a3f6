"""The encoder's parameters, once they are checked."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self

from .._support.validation import AUTO, NONE, Rule, instance, integer, one_of

MOST_FEATURES = 2**31 - 1
KINDS = (
    "ids",
    "boolean",
    "bins",
    "both",
    "raw",
    "number",
    "date",
    "list",
    "sequence",
    "one-hot",
    "text",
    "vector",
)
_NUMBER_SPELLINGS = ".", ",", "K", "h:m", "m:s"


def _is_request(request: Any) -> bool:
    if not isinstance(request, str):
        return False
    kind, colon, spelling = request.partition(":")
    if not colon:
        return kind in KINDS
    if kind in ("list", "sequence", "vector"):
        return len(spelling.encode()) == 1
    if kind == "date":
        return "%" in spelling or spelling in ("s", "ms", "us", "ns", "serial", "ISO8601")
    return kind in ("bins", "both", "raw", "number") and spelling in _NUMBER_SPELLINGS


def _are_pairs(pairs: Any) -> bool:
    if not isinstance(pairs, list | tuple):
        return False
    return all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)


_RULES = {
    "numeric": one_of("auto", "bins", "ids", "raw"),
    "kinds": NONE
    | Rule(
        f"a dict from columns to any of {KINDS}, perhaps with a spelling as in 'date:%d/%m/%Y'",
        lambda kinds: isinstance(kinds, Mapping) and all(map(_is_request, kinds.values())),
    ),
    "min_count": integer(1),
    "n_bins": AUTO | integer(1, 1024),
    "n_buckets": NONE | integer(1, MOST_FEATURES),
    "max_features": NONE | integer(1, MOST_FEATURES),
    "matches": NONE | AUTO | Rule("a list of pairs such as ('item', 'history')", _are_pairs),
    "crosses": NONE | AUTO | instance("a list of tuples of columns", list, tuple),
}


def _read_crosses(crosses: Any) -> Any:
    if not crosses or crosses == "auto":
        return crosses or None
    if not all(hasattr(cross, "__len__") and not isinstance(cross, str) for cross in crosses):
        raise ValueError("Each item of crosses must be a tuple of two or more columns.")
    return [[int(at) if isinstance(at, Integral) else str(at) for at in cross] for cross in crosses]


class Settings(NamedTuple):
    """The parameters that a stream still needs after its first chunk."""

    numeric: str
    min_count: int
    n_bins: int | None
    n_buckets: int | None
    max_features: int | None
    crosses: Any  # None, "auto", or lists of names and positions
    matches: str | None = None  # "auto" while later chunks may still show a match

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        for name, rule in _RULES.items():
            value = params.get(name)
            if not rule.accepts(value):
                raise ValueError(
                    f"{name} of FieldEncoder must be {rule.description}; got {value!r}."
                )

        def size(name: str) -> int | None:
            return int(params[name]) if isinstance(params[name], Integral) else None

        return cls(
            numeric=params["numeric"],
            min_count=int(params["min_count"]),
            n_bins=size("n_bins"),
            n_buckets=size("n_buckets"),
            max_features=size("max_features"),
            crosses=_read_crosses(params["crosses"]),
            matches="auto" if params.get("matches") == "auto" else None,
        )

    def to_params(self) -> dict[str, Any]:
        return self._asdict() | {"n_bins": self.n_bins or "auto"}
