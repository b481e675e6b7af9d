from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dc_compile.compiler import hardware, native
from dc_compile.data import buckets, hashing
from dc_compile.data.sparse import SparseRows, owners_of, stable_sort
from dc_compile.families.dmpnn import DmpnnPacker
from dc_compile.runtime.transfer import in_bucket
from tests.families.test_dmpnn import random_smiles
from tests.support import CPU, SMILES, assert_close, graphs

SHARING = DmpnnPacker(133, 14, 0, rounds=2, divisor=None, share=True)
APART = DmpnnPacker(133, 14, 0, rounds=2, divisor=None, share=False)
seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)


@seeded
@given(st.lists(st.integers(0, 9)), st.sampled_from([1, 2**35, 2**59]))
def test_stable_sort_at_every_key_width(values, scale):
    keys = np.array(values, np.int64) * scale
    ordered, order = stable_sort(keys, 10 * scale)
    assert order.tolist() == keys.argsort(kind="stable").tolist()
    assert ordered.tolist() == sorted(keys)


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.integers(1, 3))))
def test_summed_rows_equal_the_dense_sum(entries):
    rows, columns, weights = np.array(entries, np.int64).reshape(-1, 3).T
    wanted, got = np.zeros((2, 5, 7))
    np.add.at(wanted, (rows, columns), weights)
    matrix = SparseRows.summed(rows, columns, (5, 7), weights)
    got[owners_of(matrix.offsets), matrix.columns] = matrix.weights
    assert (got == wanted).all()


def test_rows_one_bit_apart_stay_apart():
    rows = np.ones((33, 32), np.float32)
    rows[np.arange(32), np.arange(32)] = np.nextafter(np.float32(1), np.float32(2))
    table, places = hashing.tabulate([rows[:5], rows[5:], rows], 32)
    assert len(table.rows) == 33
    assert (table.rows[places] == np.concatenate([rows, rows])).all()


def test_a_huge_feature_does_not_hide_the_others():
    rows = np.array([[1e30, 0], [1e30, 1]], np.float32)
    table, places = hashing.tabulate([rows], 2)
    assert (table.rows[places] == rows).all()


def test_equal_environments_are_packed_once():
    benzenes = graphs(["c1ccccc1"] * 3)
    shared, apart = SHARING.pack(benzenes, True), APART.pack(benzenes, True)
    assert (shared.walks.height, shared.incoming.height) == (1, 1)
    assert (apart.walks.height, apart.incoming.height) == (36, 18)


def test_merging_shares_across_parts():
    whole = SHARING.pack(graphs(), True)
    merged = SHARING.merge([SHARING.pack(graphs(), True)] * 2)
    assert merged.incoming.height == whole.incoming.height
    assert merged.members.height == 2 * len(SMILES)


def test_packed_data_is_smaller_than_the_features():
    features = sum(graph.node_features.nbytes + graph.edge_features.nbytes for graph in graphs())
    assert APART.pack(graphs(), True).nbytes < features / 1.5


@pytest.fixture
def one_giant_among_many():
    pack = APART.pack(graphs(["CCO"] * 40 + ["C" * 500] + ["CCCCCC"] * 19), True)
    return APART.training_batches(pack, np.arange(60), np.arange(0, 61, 2))


def test_a_giant_lengthens_only_its_own_batch(one_giant_among_many):
    atoms = next(column for column in one_giant_among_many if column.axis == "atoms")
    assert atoms.lengths.tolist() == [6] * 20 + [506] + [12] * 9


def test_a_giant_gets_a_bucket_of_its_own(one_giant_among_many):
    chosen = buckets.capacities(one_giant_among_many, lambda size: APART.room(size, 2), 4, 2)
    assert chosen.tolist() == [16] * 20 + [512] + [16] * 9


def test_a_bucket_holds_each_batch_and_then_padding(one_giant_among_many):
    numbers = np.array([3, 25])
    layout, buffers = in_bucket(one_giant_among_many, numbers, APART.room(16, 2), CPU)
    for column, slot in zip(one_giant_among_many, layout, strict=True):
        for row, number in zip(buffers[slot.buffer], numbers, strict=True):
            held = row.numpy()[slot.start :][: np.prod(slot.shape)].reshape(slot.shape)
            wanted = column.values[column.bounds[number] : column.bounds[number + 1]]
            assert (held[: len(wanted)] == wanted).all()
            assert (held[len(wanted) :] == (wanted[-1] if column.delimits else 0)).all()


def described(pack):
    """Each molecule as a sum over its environments, whatever their order in the pack."""

    def dense(rows, table):
        sums = np.zeros((rows.height, table.shape[1]))
        np.add.at(sums, owners_of(rows.offsets), table[rows.columns] * rows.weights[:, None])
        return sums

    kinds = np.kron(pack.bond_table.rows, [[1.0], [0.37]])
    bonds = np.sin(dense(pack.walks, kinds))
    atoms = np.hstack([dense(pack.incoming, bonds), pack.atom_table.rows[pack.atom_types]])
    return dense(pack.members, np.sin(atoms))


@pytest.fixture(scope="module")
def native_packing():
    if "avx2" not in hardware.cpu_flags():
        pytest.skip("native code is built for CPUs with AVX2")
    return native.native_packing()


@pytest.mark.slow
@seeded
@given(
    smiles=st.lists(random_smiles(), min_size=1, max_size=30),
    rounds=st.integers(1, 6),
    divisor=st.sampled_from([None, 1, 2.5]),
    share=st.booleans(),
)
def test_native_packing_equals_numpys(native_packing, smiles, rounds, divisor, share):
    packer, samples = DmpnnPacker(133, 14, 0, rounds, divisor, share), graphs(smiles)
    wanted = packer.pack(samples, True)
    with mock.patch("dc_compile.data.packed.pack", side_effect=AssertionError):
        got = packer.pack(samples, True, native_packing)
    assert (got.walks.height, got.incoming.height) == (wanted.walks.height, wanted.incoming.height)
    assert_close(described(got), described(wanted), 1e-6)
    mixed = packer.merge([got, wanted, got])
    assert_close(described(mixed), np.tile(described(wanted), (3, 1)), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("node_features", lambda array: array.astype(np.float32)),
        ("node_features", np.asfortranarray),
        ("edge_features", lambda array: array.astype(np.int64)),
        ("edge_features", lambda array: array.astype(">f8")),
        ("edge_index", lambda array: array.astype(np.int32)),
        ("edge_index", lambda array: np.roll(array, 1, axis=1)),
    ],
)
def test_native_packing_leaves_irregular_arrays_to_numpy(native_packing, field, change):
    samples = graphs()
    setattr(samples[3], field, change(getattr(samples[3], field)))
    got, wanted = SHARING.pack(samples, True, native_packing), SHARING.pack(samples, True)
    assert (got.atom_keys == wanted.atom_keys).all()
