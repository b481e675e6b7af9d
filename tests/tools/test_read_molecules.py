"""However a file was saved, it gives the clean file's result or a message that names the cause."""

import gzip
import re
import warnings

import deepchem as dc
import numpy as np
import openpyxl
import pytest
from rdkit import Chem

from dc_compile import DataWarning, read_molecules
from tests import support

ROWS = [
    ["name", "smiles", "logS", "active"],
    ["\u00e9thanol", "CCO", "-1.5", "1"],
    ["phenol, pure", "Oc1ccccc1", "", "0"],
    ["C", "C[C@H](N)C(=O)O", "1234.25", "1"],
]
IDS, LABELS = [row[1] for row in ROWS[1:]], [[-1.5, 1], [0, 0], [1234.25, 1]]


def joined(delimiter=",", rows=ROWS, end="\n"):
    quoted = ([f'"{cell}"' if delimiter.strip() in cell else cell for cell in row] for row in rows)
    return "".join(delimiter.join(row) + end for row in quoted)


CLEAN = joined()
EUROPEAN = joined(";").replace("-1.5", "-1,5").replace("1234.25", "1234,25")
SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(", ", "_").replace(",", "\t"),
    "tabs.csv": CLEAN.replace(", ", "_").replace(",", "\t"),
    "bars.txt": joined("|"),
    "european.csv": EUROPEAN,
    "grouped.csv": EUROPEAN.replace("1234,25", "1.234,25"),
    "spaced groups.csv": EUROPEAN.replace("1234,25", "1\u202f234,25"),
    "quoted commas.csv": CLEAN.replace("-1.5", '"-1,5"').replace("1234.25", '"1234,25"'),
    "american.csv": CLEAN.replace("1234.25", '"1,234.25"').replace("-1.5", "\u22121.5"),
    "full width.csv": CLEAN.replace("-1.5", "\uff0d\uff11\uff0e\uff15").replace("logS", "Log S"),
    "hint.csv": "sep=;\n" + EUROPEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.encode("utf-16"),
    "utf16 bare.csv": CLEAN.encode("utf-16-be"),
    "crlf.csv": joined(end="\r\n"),
    "cr.csv": joined(end="\r"),
    "title.csv": "Solubility of SMILES, 2024\nNO\n\n" + CLEAN,
    "padded title.csv": "My table,,,\n,,,\n" + CLEAN,
    "comments.csv": '# the "smiles, and more\n# logS\n' + CLEAN + "# the end\n",
    "commented header.csv": "# data\n#" + CLEAN,
    "empty rows.csv": "\n" + joined(end="\n\n,,,\n"),
    "capitals.CSV": CLEAN.replace("smiles,logS,active", "SMILES,LOGS,Active"),
    "spaces.csv": joined(" , "),
    "trailing.csv": joined(end=",,\n"),
    "no last newline.csv": CLEAN.strip(),
    "words.csv": CLEAN.replace(",,0", ",NA,FALSE"),
    "r.txt": '"smiles" "logS" "active"\n'.replace(" ", ",")
    + "".join(f'"{n}",{",".join(row[1:])}\n' for n, row in enumerate(ROWS[1:], 1)),
    "zipped.csv.gz": gzip.compress(EUROPEAN.encode("utf-16")),
    "columns.smi": "SMILES logS active\nCCO  -1.5 1\nOc1ccccc1 nan 0\nC[C@H](N)C(=O)O\t1234.25 1\n",
}


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(dataset):
    assert list(dataset.ids) == IDS
    assert dataset.y.tolist() == LABELS
    assert dataset.w.tolist() == [[1, 1], [0, 1], [1, 1]]
    assert dataset.left_out == ()


@pytest.mark.parametrize("name", SAVED)
def test_as_people_save_it(name, tmp_path):
    assert_clean(read_molecules(write(tmp_path, name, SAVED[name]), targets=["logS", "active"]))


@pytest.mark.parametrize(
    ("encoding", "target"), [("cp1252", "L\u00f6slichkeit"), ("cp1251", "растворимость в воде")]
)
def test_windows_code_pages(encoding, target, tmp_path):
    text = CLEAN.replace("logS", target).replace("\u00e9", "e")
    path = write(tmp_path, "a.csv", text.encode(encoding))
    with pytest.warns(DataWarning, match=f"read as {encoding}"):
        assert_clean(read_molecules(path, targets=[target, 4]))
    assert read_molecules(path, targets=3, encoding=encoding).tasks == (target,)


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([float(c) if re.fullmatch(r"[-\d.]+", c) else c or None for c in row])
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    path = workbook(tmp_path / "a.xlsx", {"Data": [["A title"], [], *ROWS]})
    dataset = read_molecules(path, targets=["logs", "active"])
    assert_clean(dataset)
    assert list(dataset.rows) == [4, 5, 6]
    workbook(path, {"Old": ROWS[:2], "New": [*ROWS, ["x", "CC", "=1+1", "0"]]})
    with pytest.raises(ValueError, match=r"'Old', 'New'.*`sheet`"):
        read_molecules(path)
    with pytest.raises(ValueError, match=r"Row 5 .*'=1\+1'"):
        read_molecules(path, targets="logS", sheet="new")


def sdf_text():
    records = []
    for name, smiles, solubility, active in ROWS[1:]:
        fields = (
            f">  <logS>  (1)\n{solubility}\n\n" * bool(solubility) + f"> <active>\n{active}\n\n"
        )
        records.append(name + Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) + fields + "$$$$\n")
    return "".join(records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sdf", sdf_text()),
        ("windows.sdf", ("\n" + sdf_text()).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.sdf.gz", gzip.compress(sdf_text().removesuffix("\n$$$$\n").encode())),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_sdf(name, content, tmp_path):
    assert_clean(read_molecules(write(tmp_path, name, content), targets=["logS", "active"]))


def test_a_broken_sdf_record_is_reported(tmp_path):
    path = write(tmp_path, "a.sdf", "junk\n$$$$\n" + sdf_text())
    with pytest.warns(DataWarning, match="row 1.*not a valid molfile"):
        assert list(read_molecules(path).rows) == [2, 3, 4]


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.smi", "CCO ethyl alcohol\nCC ethane\nC\n", [1, 2, 3]),
        ("a.smi", "CCO\n# a note\nCC |$;$| x\nC\n", [1, 3, 4]),
        ("a.smi", "# SMILES name\nCCO a\nCC b\nC c\n", [2, 3, 4]),
        ("a.smi", "# Canonical SMILES from a database\nsmiles name\nCCO a\nCC b\nC c\n", [3, 4, 5]),
        ("a.csv", "smiles logS\nCCO 1\nCC 2\nC 3\n", [2, 3, 4]),
        ("a.csv", "id,smiles\n1,CCO\n# 2,CCCC\n3,CC\n4,C\n", [2, 4, 5]),
        ("a.csv", "structure,smiles_length\nCCO,3\nCC,2\nC,1\n", [2, 3, 4]),
        ("a.csv", "isomeric_smiles,activity\nCCO,CI\nCC,CI\nC,CI\n", [2, 3, 4]),
        ("a.csv", "CCO\nCC\nC\n", [1, 2, 3]),
        ("a.csv", "Canonical_SMILES\nCCO\nCC\nC\n", [2, 3, 4]),
        ("a.csv", "structure,value\nCCO,1\nCC,2\nC,3\n", [2, 3, 4]),
        ("a.csv", "#,smiles\n#1,CCO\n#2,CC\n#3,C\n", [2, 3, 4]),
        ("a.csv", 'smiles,note\nCCO,"two\nlines"\nCC,\nC\n', [2, 4, 5]),
        ("a.txt", "#v1\n# id; SMILES; value (x)\na; CCO; 1\nb; CC; 2\nc; C; 3\n", [3, 4, 5]),
    ],
)
def test_the_smiles_are_found(name, content, rows, tmp_path):
    dataset = read_molecules(write(tmp_path, name, content))
    assert [graph.num_nodes for graph in dataset.X] == [3, 2, 1]
    assert list(dataset.rows) == rows


@pytest.mark.parametrize(
    ("content", "rows"),
    [("smiles,y\nC1C,1\nCC,2\n,3\n#N/A,4\nC C,5\n", [2, 4, 5, 6]), ("oops,1\nCC,2\n", [1])],
)
def test_unreadable_smiles_are_reported_by_row(content, rows, tmp_path):
    path, listed = write(tmp_path, "a.csv", content), ", ".join(map(str, rows))
    with pytest.warns(DataWarning, match=f"rows? {listed}\\."):
        dataset = read_molecules(path, targets=2)
    assert ([each.row for each in dataset.left_out], dataset.y.tolist()) == (rows, [[2]])
    with pytest.raises(ValueError, match=f"rows? {listed}\\."):
        read_molecules(path, unreadable="error")


@pytest.mark.parametrize(
    ("content", "options", "message", "mend", "labels"),
    [
        ("smiles;y\nC;1,234\nCC;2\n", {}, "Row 2.*`decimal`", {"decimal": ","}, [1.234, 2]),
        ("smiles;y\nC;1.234\nCC;2,5\n", {}, "Row 2.*`decimal`", {"decimal": ","}, [1234, 2.5]),
        ("a,b,y\nC,CC,1\n", {}, "Columns 1 'a' and 2 'b'.*`smiles`", {"smiles": "b"}, [1]),
        ("mol,solvent_smiles,y\nCCO,O,1\n", {}, "Columns 1 'mol' and 2", {"smiles": 1}, [1]),
        ("smiles,y,Y \nC,1,2\n", {"targets": " Y"}, None, {}, [2]),
        ("smiles,y,y\nC,1,2\n", {}, "Columns 2 and 3", {"targets": 3}, [2]),
        ("C,1\n", {}, "No header.*number from 1 to 2", {"targets": 2}, [1]),
        ("smiles,z\nC,1\n", {}, "1 'smiles', 2 'z'", {"targets": "2"}, [1]),
    ],
)
def test_an_ambiguity_names_the_option(content, options, message, mend, labels, tmp_path):
    path, options = write(tmp_path, "a.csv", content), {"targets": "y"} | options
    if message:
        with pytest.raises(ValueError, match=message):
            read_molecules(path, **options)
    assert read_molecules(path, **options | mend).y.ravel().tolist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("smiles,y\nC,1\n\nCC,>10\n", "Row 4 .*'>10' in column 'y'"),
        ("smiles,y\nC,inf\n", "Row 2 .*not a number"),
        ("smiles,y\nC,1_0\n", "Row 2 .*not a number"),
        ("smiles,y\nC,1e99\n", "Row 2 .*too large"),
        ("smiles;y\nC;1,5\nCC;2.5\n", "Row 3 .* row 2"),
        ("smiles,y\nC,1\nCC,2,5\n", "Row 3 .*3 cells"),
        ('smiles,y\nC,"1\nCC,2\n', "Row 2 .*unclosed quote"),
        ("smiles,y\n", "no rows"),
        ("\n\n", "is empty"),
        ("a,y\n1,2\n", "No column holds SMILES"),
        ("smiles,y\n" + "C" * 2_000_000, "Line 2 .*1,000,000 characters"),
        (b"\x89PNG\x00\x00\x00\x00", "is not text"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
        (b"PK\x03\x04", "not a sound xlsx"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_what_cannot_be_read_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_molecules(write(tmp_path, "a.csv", content), targets="y")


@pytest.mark.parametrize(
    "content",
    ["smiles Mol Wt y z\nCCO 46 1 2\n", "smiles name y\nCCO No 7 123\n", "smiles y\nCCO 7 123.4\n"],
)
def test_between_spaces_a_wrong_count_of_words_is_an_error(content, tmp_path):
    with pytest.raises(ValueError, match=r"Row 2 .*words.*tabs"):
        read_molecules(write(tmp_path, "a.smi", content), targets="y")


def test_stock_and_compiled_models_take_the_dataset(tmp_path):
    dataset = read_molecules(write(tmp_path, "a.csv", CLEAN), targets=["active"])
    stock, ours = support.pair()
    support.assert_trains_alike(stock, ours, dataset)
    featurized = dc.data.NumpyDataset(dc.feat.DMPNNFeaturizer().featurize(IDS))
    assert (stock.predict(dataset) == stock.predict(featurized)).all()


def test_other_featurizers_are_deepchems_own(tmp_path):
    path = write(tmp_path, "a.csv", "smiles\nCCO\nC\n")
    fingerprint = dc.feat.CircularFingerprint(size=16)
    assert (fingerprint(["CCO", "C"]) == read_molecules(path, featurizer=fingerprint).X).all()
    with pytest.warns(DataWarning, match="row 3.*refused by MolGraphConvFeaturizer"):
        assert len(read_molecules(path, featurizer=dc.feat.MolGraphConvFeaturizer())) == 1
    normalized = dc.feat.DMPNNFeaturizer(["rdkit_desc_normalized"])
    with warnings.catch_warnings(action="ignore"):
        got, wanted = read_molecules(path, featurizer=normalized).X[0], normalized(["CCO"])[0]
    np.testing.assert_array_equal(got.global_features, wanted.global_features)
