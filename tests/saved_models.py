"""The models that the tests of saving and loading share."""

import zipfile
from functools import cache

from golden.make import FOLDER, cases, fitted

from skctr._persistence.files import FORMAT

GOLDEN = sorted(FOLDER.glob("format*/*.skctr"))
CASES = cases(FORMAT)


@cache
def fitted_case(name):
    return fitted(CASES[name])


def case_of(file):
    return cases(int(file.parent.name.removeprefix("format")))[file.stem]


def train_on(model, case):
    """Go on with rows that hold a new id, where the model can."""
    X = case.X.assign(ad=11) if "ad" in getattr(case.X, "columns", ()) else case.X
    return model.partial_fit(X, case.y) if hasattr(model, "partial_fit") else None


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
