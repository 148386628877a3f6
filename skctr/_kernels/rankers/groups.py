"""Group the items of a batch by a key, such as its pairs by document, in one pass."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import inline

# The rows of `Groups.table`. A group has a KEY and a LAST item. An item has its GROUP, and the item
# BEFORE it in that group, or -1.
KEY, LAST, GROUP, BEFORE = range(4)


class Groups(NamedTuple):
    """Every array has a first axis for the batches that are planned at once."""

    table: np.ndarray  # int32 (n_plans, 4, capacity)
    marks: np.ndarray  # int32 (n_plans, n_keys + 1): each key's group, then the number of groups

    @staticmethod
    def build(n_plans: int, capacity: int, n_keys: int) -> "Groups":
        table = np.empty((n_plans, 4, capacity), np.int32)
        return Groups(table, np.zeros((n_plans, n_keys + 1), np.int32))


@inline
def count_groups(groups: Groups, plan: int) -> Any:
    return np.intp(groups.marks[plan, -1])


@inline
def open_group(groups: Groups, plan: int, key: int) -> Any:
    """Return a key's group, which is new if the key is.

    A mark counts only if its group has that key, so marks need no clearing between batches.
    """
    group = np.intp(groups.marks[plan, key])
    n_groups = count_groups(groups, plan)
    if group >= n_groups or groups.table[plan, KEY, group] != key:
        group = n_groups
        groups.marks[plan, key] = group
        groups.marks[plan, -1] = n_groups + 1
        groups.table[plan, KEY, group] = key
        groups.table[plan, LAST, group] = -1
    return group


@inline
def add_item(groups: Groups, plan: int, key: int, item: int) -> None:
    group = open_group(groups, plan, key)
    groups.table[plan, GROUP, item] = group
    groups.table[plan, BEFORE, item] = groups.table[plan, LAST, group]
    groups.table[plan, LAST, group] = item
