"""A file that is cut, inconsistent or hostile is refused safely."""

import io
import json
import tracemalloc
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from golden.make import CLICKS, FOLDER, ROWS, outputs
from hypothesis import given
from hypothesis import strategies as st
from saved_models import CASES, GOLDEN, case_of, fitted_case, members_of, train_on, write

from skctr import load, save
from skctr._persistence import files
from skctr.inspection import explain

pytestmark = pytest.mark.bounds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skctr"


def test_newer_cut_and_foreign_files(path):
    members = members_of(GOLDEN[0])
    write(members | {"model.json": json.dumps({"skctr_format": 99})}, path)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        load(path)
    whole = GOLDEN[0].read_bytes()
    for contents in (
        b"",
        whole[:-1],
        whole[: len(whole) // 2],
        whole[:5000] + b"\x55" + whole[5001:],
    ):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="damaged"):
            load(path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file's code was run.",)


def test_a_pickle_in_the_file_is_not_run(path):
    np.save(pickled := io.BytesIO(), np.array([Trap()]))
    write(members_of(GOLDEN[0]) | {"0.npy": pickled.getvalue()}, path)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: state.encoding.vocabulary.fields.put(0, state.encoding.space.n_fields - 1),
        lambda state: state.encoding.crosses.insert(0, [True, 3]),
        lambda state: state.models[0].pooling.wiring.places.put(0, 10**6),
        lambda state: state.models[0].pooling.wiring.level_places.put(0, 10**6),
        lambda state: setattr(state.models[0].terms[-1], "n_steps", -1),
        lambda state: setattr(state.models[0].table, "n_factors", 5),
        lambda state: state.models.append(state.models[0]),
        lambda state: state.background.rows.features.put(0, 10**6),
        lambda state: state.background.rows.offsets.put(1, 10**6),
    ],
)
def test_inconsistent_state_is_neither_saved_nor_loaded(spoil, path, monkeypatch):
    model = load(FOLDER / "format1" / "WideDeepRegressor.skctr").partial_fit(ROWS, CLICKS)
    save(model, path)  # which scores the background, so that later saves need not
    spoil((model := load(path)).state_)
    with pytest.raises(ValueError, match="inconsistent"):
        save(model, path)
    with monkeypatch.context() as unchecked:
        unchecked.setattr(files, "unpack", lambda *_: None)
        save(model, path)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def slots_of(tree):
    for key in (
        range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
    ):
        yield tree, key
        yield from slots_of(tree[key])


@given(source=st.sampled_from([*GOLDEN, *CASES]), random=st.randoms(use_true_random=True))
def test_an_inconsistent_file_never_leads_a_kernel_out_of_bounds(source, random, path):
    """Such a file works, or raises a ValueError. A checked bad read is an IndexError."""
    if source in CASES:
        save(fitted_case(source), path)
    case = CASES[source] if source in CASES else case_of(source)
    members = members_of(path if source in CASES else source)
    arrays = [name for name in members if name.endswith(".npy")]
    if random.random() < 0.5 or not arrays:
        document = json.loads(members["model.json"])
        parent, key = random.choice(list(slots_of(document)))
        parent[key] = random.choice(
            [-1, 0, 1, 2, 17, 10**6, 2**63, 0.5, None, True, "fm", "ffm", "text", "raw", []]
        )
        members["model.json"] = json.dumps(document)
    else:
        name = random.choice(arrays)
        array = np.load(io.BytesIO(members[name]))
        changed = [
            array[:-1],
            array[..., :1],
            array[:0],
            array.ravel(),
            array[::-1],
            np.concatenate([array, array]),
            np.full_like(array, 99),
            array.astype(float),
        ]
        np.save(contents := io.BytesIO(), np.ascontiguousarray(random.choice(changed)))
        members[name] = contents.getvalue()
    write(members, path)
    try:
        model = load(path)
    except ValueError as error:
        assert "damaged" in str(error) or "format" in str(error)
        return
    uses = [lambda: outputs(model, case.X), lambda: train_on(model, case)]
    if hasattr(model, "encoder_") and hasattr(model, "predict"):
        target = model.classes_[-1] if hasattr(model, "classes_") else None
        uses.append(lambda: explain(model, case.X[:3], target=target))
    for use in uses:  # one refusal, such as that of a renamed column, must not hide the next use
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            use()


def npy_header(shape, dtype="<f4"):
    """Return a whole array member, where the shape or the type leaves it no bytes."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(contents := io.BytesIO(), header)
    return contents.getvalue()


def npy(array):
    np.save(contents := io.BytesIO(), array)
    return contents.getvalue()


def assert_refused_in_little_memory(path, reason):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"damaged.*{reason}"):
            load(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((10**6, 0), "<f4"),
        ((0, 10**6), "<f4"),
        ((100, 100, 100, 0), "|b1"),
        ((10**6,), "|S0"),
        ((0,), "<U1000000"),
    ],
)
@pytest.mark.parametrize(("version", "tag"), [(1, ""), (2, "$")])
def test_an_empty_array_cannot_be_huge(version, tag, shape, dtype, path):
    document = {"skctr_format": version, "model": {f"{tag}tuple": {f"{tag}array": "0.npy"}}}
    write({"0.npy": npy_header(shape, dtype), "model.json": json.dumps(document)}, path)
    assert_refused_in_little_memory(path, "shape")


def test_many_empty_arrays_share_one_limit(path):
    members = {f"{number}.npy": npy_header((10_000, 0)) for number in range(100)}
    document = {"skctr_format": 2, "model": [{"$tuple": {"$array": name}} for name in members]}
    write(members | {"model.json": json.dumps(document)}, path)
    assert_refused_in_little_memory(path, "shape")


def test_an_empty_array_of_objects_cannot_be_huge(path):
    model = {"$tuple": {"$objects": {"shape": [10**6, 0], "items": []}}}
    write({"model.json": json.dumps({"skctr_format": 2, "model": model})}, path)
    assert_refused_in_little_memory(path, "shape")


@pytest.mark.parametrize("texts", ["x" * 5000, ["x" * 5000]], ids=["bare", "listed"])
def test_format_1_does_not_repeat_a_text(texts, path):
    members = {
        "0.npy": npy(np.ones(5000, bool)),
        "1.npy": npy(np.frombuffer(json.dumps(texts).encode(), np.uint8)),
        "model.json": json.dumps({"skctr_format": 1, "model": {"texts": ["0.npy", "1.npy"]}}),
    }
    write(members, path)
    assert_refused_in_little_memory(path, "texts")


def test_a_member_cannot_claim_more_bytes_than_it_has(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", "{}")
        archive.getinfo("model.json").compress_size = 10**8
    assert_refused_in_little_memory(path, "sizes")
