"""DMPNNFeaturizer is the oracle, to the bit."""

import deepchem as dc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

from dc_compile.data import smiles as parsing
from dc_compile.data.featurizer import Featurizer
from dc_compile.data.workers import chunks, spread
from dc_compile.errors import Unsupported
from dc_compile.host.featurizers import equivalent_of
from tests.support import SMILES

ODD = (
    "[H][H]", "[2H]C([2H])=O", "*CC", "[Og]", "[Fe+3]", "[O-2]", "N->[Pt](<-N)(Cl)Cl", "[CH3]",
    "F/C=C\\F", "Cl[Pt@SP1](Cl)(N)N", "[13CH4]", "C$C", "[SiH6-2]", "C[C@H](N)O |&1:1|",
)  # fmt: skip
PIECES = ["C", "N", "O", "S", "c1ccccc1", "[C@H](F)", "[C@@H](Br)", "/C=C/", "/C=C\\C", "C#C"]
PIECES += ["[N+](C)(C)", "C(=O)", "C1CC1", "[13CH2]", "S(=O)(=O)", "P(F)(F)(F)", "c1cc[nH]c1", "."]


def assert_same_features(smiles, **options):
    stock = dc.feat.DMPNNFeaturizer(**options)
    ours = equivalent_of(stock)(smiles)
    wanted = [stock.featurize([each])[0] for each in smiles]
    assert list(ours.failures) == [n for n, g in enumerate(wanted) if isinstance(g, np.ndarray)]
    graphs = [graph for graph in wanted if not isinstance(graph, np.ndarray)]
    for got, graph in zip(ours.arrays(), graphs, strict=True):
        fields = graph.node_features, graph.edge_index, graph.edge_features, graph.global_features
        for array, field in zip(got, fields, strict=True):
            np.testing.assert_array_equal(array, field, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_adding_hs": True},
        {"use_original_atom_ranks": True},
        {"features_generators": ["morgan_count", "morgan"], "is_adding_hs": True},
        {"features_generators": ["rdkit_desc"]},
    ],
)
def test_each_option(options):
    assert_same_features([*SMILES, "C1CC", *ODD], **options)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join), max_size=5),
    st.booleans(),
    st.booleans(),
)
def test_any_molecule(smiles, hydrogens, original):
    assert_same_features(smiles, is_adding_hs=hydrogens, use_original_atom_ranks=original)


def test_what_needs_deepchem_is_left_to_it():
    class Own(dc.feat.DMPNNFeaturizer):
        pass

    for featurizer in (dc.feat.DMPNNFeaturizer(["rdkit_desc_normalized"]), Own()):
        with pytest.raises(Unsupported):
            equivalent_of(featurizer)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "has no SMILES"),
        ("C C O", "holds a space"),
        ("CC\u00e9", "outside ASCII"),
        ("C(", "not valid SMILES"),
        ("C(C)(C)(C)(C)C", "Explicit valence"),
        ("C" * 5001, "5,001 atoms"),
        ("C" * 100_001, "100,000 characters"),
        ("C1CC1" * 1001, "1,000 rings"),
    ],
    ids=lambda value: str(value)[:15],
)
def test_the_reason_for_a_failure(text, reason):
    assert reason in Featurizer()(["C", text]).failures[1]


def test_a_protein_is_within_the_limits():
    protein = Chem.MolToSmiles(Chem.MolFromSequence("ACDEFGHIKLMNPQRSTVWY" * 15))
    assert Featurizer(renumbers=True)([protein]).atom_offsets[1] > parsing.MOST_ATOMS / 2


@pytest.mark.slow
def test_workers_keep_the_order_and_read_ahead_only_a_little():
    drawn = []

    def work():
        for number, chunk in enumerate(chunks(SMILES * 5, 2)):
            drawn.append(number)
            yield chunk, chunk

    for number, (chunk, got) in enumerate(spread(Featurizer(), work(), jobs=2, repays_workers=1)):
        assert len(drawn) <= number + 6
        assert (got.atom_offsets == Featurizer()(chunk).atom_offsets).all()
    assert number == 34
