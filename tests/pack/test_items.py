"""The generators, and sequences from arrays and files."""

import contextlib
import io
import math
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import worldbatch as wb
from tests.fuzzing import damaged_bytes, damaged_tree, run_capped
from tests.pack import reference
from worldbatch.pack.formats import pickles
from worldbatch.pack.items import load_sequences

SEQUENCES = [[[2, 3, 4], [5, 5, 5], [1, 2, 1]], [[3, 3, 3]]]
PADDED = [[[2, 3, 4], [5, 5, 5], [1, 2, 1]], [[3, 3, 3], [0, 0, 0], [0, 0, 0]]]


def generate(items, count, length=70, seed=0, **options):
    """Return the start of `count` sequences, through the preview."""
    env = wb.make("pack", items=items, num_envs=count, preview=length, placement_slots=0, **options)
    env.reset(seed=seed)
    return env.items()


def repeated_heights(sequences):
    """Return how often an item is as high as the one before it."""
    heights = sequences[..., 2]
    return (heights[:, 1:] == heights[:, :-1])[heights[:, 1:] > 0].mean()


def test_rs_draws_every_size_in_the_range_equally_often():
    sizes = generate("rs", 300, min_item=(1, 2, 3), max_item=(2, 5, 99), bin=(9, 9, 5))
    kinds, counts = np.unique(sizes.reshape(-1, 3), axis=0, return_counts=True)
    assert (kinds.min(0).tolist(), kinds.max(0).tolist()) == ([1, 2, 3], [2, 5, 5])
    assert counts == pytest.approx(np.full(24, 300 * 70 / 24), rel=0.15)


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["cut1", "cut2"]), st.integers(1, 3))
def test_a_cut_has_the_bins_volume_and_keeps_to_the_range(data, items, bins):
    least = data.draw(st.tuples(*[st.integers(1, 5)] * 3))
    most = tuple(data.draw(st.integers(low, 2 * low + 2)) for low in least)
    bin = tuple(data.draw(st.integers(low, 5 * low)) for low in least)
    try:
        sizes = generate(items, 20, 400, bin=bin, bins=bins, min_item=least, max_item=most)
    except wb.InputError as error:
        assume("cannot be cut" not in str(error))
        raise
    assert (sizes.prod(axis=2).sum(axis=1) == bins * math.prod(bin)).all()
    pieces = sizes[sizes[..., 0] > 0]
    assert ((pieces >= least) & (pieces <= most)).all()


@pytest.mark.parametrize("items", ["cut1", "cut2"])
def test_a_cut_arrives_in_an_order_that_rebuilds_the_bin(items):
    def rebuilt(sequences, by_layer):
        lists = [sizes[sizes[:, 0] > 0].tolist() for sizes in sequences]
        return [reference.rebuilds(sizes, (6, 5, 11), by_layer) for sizes in lists]

    sequences = generate(items, 25, bin=(6, 5, 11))
    assert all(rebuilt(sequences, by_layer=False))
    assert all(rebuilt(sequences, by_layer=True)) == (items == "cut1")


@pytest.mark.parametrize(("items", "alike"), [("cut1", 0.65), ("cut2", 0.42)])
def test_cuts_have_the_statistics_of_the_papers(items, alike):
    sequences = generate(items, 20_000)
    # A side of 10 falls into 104 / 35 pieces on average.
    assert (sequences[..., 0] > 0).sum(axis=1).mean() == pytest.approx((104 / 35) ** 3, abs=0.15)
    assert repeated_heights(sequences) == pytest.approx(alike, abs=0.015)


def test_mixed_takes_each_generator_for_a_third_of_the_episodes():
    sequences = generate("mixed", 6000)
    endless = sequences[:, -1].all(axis=1)
    assert endless.mean() == pytest.approx(1 / 3, abs=0.03)
    assert repeated_heights(sequences[~endless]) == pytest.approx((0.65 + 0.42) / 2, abs=0.02)


def save_like_torch(path, content, zipped):
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("items/data.pkl", pickle.dumps(content, 2))
    else:
        parts = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, content, [])
        path.write_bytes(b"".join(pickle.dumps(part, 2) for part in parts))
    return path


def sizes_in(items):
    return load_sequences(items)[..., :3].tolist()


def test_every_kind_of_file_gives_the_same_sequences(tmp_path):
    np.save(tmp_path / "a.npy", np.array(PADDED, float))
    np.savez(tmp_path / "b.npz", items=np.array(PADDED, np.uint8), lengths=[3, 1])
    np.savez(tmp_path / "c.npz", PADDED)
    (tmp_path / "d.csv").write_text("order,l,w,h\n1,2,3,4\n1,5,5,5\n1,1,2,1\n2,3,3,3\n")
    assert [sizes_in(path) for path in tmp_path.iterdir()] == [PADDED] * 4
    assert sizes_in(SEQUENCES) == PADDED


@pytest.mark.parametrize("zipped", [False, True])
def test_what_torch_saved_is_read(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    torch.save(SEQUENCES, tmp_path / "items.pt", _use_new_zipfile_serialization=zipped)
    assert sizes_in(tmp_path / "items.pt") == PADDED


def test_the_block_that_closes_each_of_the_papers_cuts_is_no_item(tmp_path):
    cuts = [[[10, 10, 4], [10, 10, 6]], [[5, 10, 10], [5, 10, 10]]]
    closed = [[*cut, [10, 10, 10]] for cut in cuts]
    assert sizes_in(save_like_torch(tmp_path / "cut.pt", closed, zipped=False)) == cuts


PCT_FORMS = {
    "lists": lambda items: items.tolist(),
    "NumPy's scalars": lambda items: [[tuple(item) for item in each] for each in items],
    "an array an item": lambda items: [list(each) for each in items],
    "an array a sequence": lambda items: list(items.astype(">f8")),
    "one array": np.asfortranarray,
}


@pytest.mark.parametrize("form", PCT_FORMS)
@pytest.mark.parametrize("zipped", [False, True])
def test_a_fourth_column_of_fractions_holds_densities_as_in_pcts_files(tmp_path, form, zipped):
    items = np.array([[[2, 3, 4, 0.25], [5, 5, 5, 1]], [[1, 2, 1, 0.5], [3, 3, 3, 0.75]]])
    path = save_like_torch(tmp_path / "items.pt", PCT_FORMS[form](items), zipped)
    np.testing.assert_array_equal(load_sequences(path), np.insert(items, 3, 7, axis=2))


def test_the_weights_of_an_order_give_densities(tmp_path):
    (tmp_path / "order.csv").write_text("l,w,h,weight\n2,2,2,4\n1,2,3,12\n")
    assert load_sequences(tmp_path / "order.csv")[0, :, 4].tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("limit", "content", "cause"),
    [
        ("MAX_OPCODES", [[[2, 2, 2]]] * 99, "too many parts"),
        ("MAX_ARRAY_NUMBERS", [np.ones((20, 3)), np.ones((20, 3))], "too many numbers"),
        ("MAX_OPCODES", np.array([[[2, 2, 2]]], object), "an array of 'O8'"),
        ("MAX_OPCODES", [[[2, "2", None]]], "not a list of sequences"),
    ],
)
def test_a_pickle_holds_only_so_many_numbers_and_nothing_else(
    tmp_path, monkeypatch, limit, content, cause
):
    monkeypatch.setattr(pickles, limit, 100)
    with pytest.raises(wb.InputError, match=cause):
        load_sequences(save_like_torch(tmp_path / "items.pt", content, zipped=True))


def test_rs_draws_sides_in_steps():
    sizes = generate(
        "rs", 20, bin=(30, 30, 30), min_item=(3, 4, 5), max_item=(15, 9, 6), item_step=(3, 2, 5)
    )
    sides = [np.unique(sizes[..., axis]).tolist() for axis in range(3)]
    assert sides == [[3, 6, 9, 12, 15], [4, 6, 8], [5]]


class Intruder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["old.pt", "zipped.pt", "objects.npy"])
def test_code_in_a_file_is_refused_and_not_run(tmp_path, name):
    path, content = tmp_path / name, [[Intruder(tmp_path / "ran")]]
    if name.endswith(".npy"):
        np.save(path, np.array(content, object))
    else:
        save_like_torch(path, content, zipped=name == "zipped.pt")
    with pytest.raises(wb.InputError, match=r"only plain lists|not numbers"):
        load_sequences(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".pt", ".npz"])
def test_a_file_cut_short_anywhere_is_named(tmp_path, suffix):
    path = tmp_path / f"items{suffix}"
    np.savez(path, PADDED) if suffix == ".npz" else save_like_torch(path, SEQUENCES, zipped=True)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(wb.InputError, match=path.name):
            load_sequences(path)


def saved(save, *content):
    save(file := io.BytesIO(), *content)
    return file.getvalue()


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "old.pt", "zipped.pt", "tree.pt", "numpy.pt"])
@given(data=st.data())
def test_a_damaged_file_gives_sequences_or_is_refused(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / name
    if name == "tree.pt":
        save_like_torch(path, data.draw(damaged_tree(SEQUENCES)), zipped=False)
    else:
        if name == "numpy.pt":
            content = [np.ones((2, 4)), [(1, 2, np.float32(3), 0.5)]]
            good = save_like_torch(path, content, zipped=False).read_bytes()
        elif name.endswith(".pt"):
            good = save_like_torch(path, SEQUENCES, name == "zipped.pt").read_bytes()
        else:
            good = saved(np.save if name == "a.npy" else np.savez, PADDED)
        path.write_bytes(data.draw(damaged_bytes(good)))
    with contextlib.suppress(wb.InputError):
        assert load_sequences(path).min() >= 0


def test_small_files_that_stand_for_huge_ones_are_refused_in_little_memory(tmp_path):
    header = {"descr": "<i8", "fortran_order": False, "shape": (10**6, 10**3, 3)}
    nested = [[2, 2, 2]]
    for _ in range(9):
        nested = [nested] * 10
    files = {
        "a.npy": (saved(np.lib.format.write_array_header_1_0, header), "up to 10,000,000 items"),
        "b.pt": (pickle.dumps([[[2, 2, 2]] * 10**5] * 10**5, 2), "up to 10,000,000 items"),
        "c.pt": (pickle.dumps(nested, 2), "not a list of sequences"),
        "d.pt": (b"\x80\x02]r\xff\xff\xff\x7f.", "damaged at byte 3"),  # a memo of 32 GB
        "e.pt": (b"\x80\x02}K\0" + b"\x85" * 10**6 + b"K\0s.", "only plain lists"),  # a deep key
        "f.pt": (b"]" * (64 * 10**6 + 1), "64 MB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    program = """
import sys
from worldbatch import InputError
from worldbatch.pack.items import load_sequences
for path in sys.argv[1:]:
    try:
        load_sequences(path)
    except InputError as error:
        print(error)
"""
    lines = run_capped(program, *(tmp_path / name for name in files)).stdout.splitlines()
    for line, (_, cause) in zip(lines, files.values(), strict=True):
        assert cause in line


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (np.ones((4, 3), int), r"shape \(4, 3\)"),
        ([[2, 2, 2]], "not a list of sequences"),
        (np.ones((0, 5, 3), int), "shape"),
        ([[["2", "2", "2"]]], "not whole numbers"),
        ([[[2, 2, 2], [2, 2.5, 2]]], "item 1 of sequence 0 is .* whole numbers"),
        ([[[2, 2, 2]], [[2, -1, 2]]], "item 0 of sequence 1"),
        ([[[2, 0, 2]]], "whole numbers of cells from 1"),
        ([[[2, math.nan, 2]]], "whole numbers"),
        ([[[2, 2, 2], [0, 0, 0], [2, 2, 2]]], "item 2 .* follows zeros"),
        ([[[2, 2, 2, 8]]], "0 to 7"),
        ([[[2, 2, 2, 0.5], [2, 2, 2, 0]]], "item 1 .* a density is from"),
        ([[[2, 2, 2, 0, math.inf]]], "a density is from"),
        ([[[0.2, 0.2, 0.2]]], "pack_continuous takes"),
        ([[[2, 2, 2]], [[0, 0, 0]]], "sequence 1 is empty"),
    ],
)
def test_a_bad_item_is_named(items, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("pack", items=items)


def test_the_papers_sequences_load(data):
    for name, volume in ("cut_1", 1000), ("cut_2", 1000), ("4bins_cut_2", 4000):
        sizes = np.array(sizes_in(data / f"pack/sequences/{name}.npz"))
        assert sizes.prod(axis=2).sum(axis=1).tolist() == [volume] * 1100
