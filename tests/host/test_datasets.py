import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dc_compile.host.datasets import open_source
from tests.support import build, fast_path, molecules, on_disk


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=5), st.integers(1, 6), st.booleans())
def test_batches_come_in_stocks_order(sizes, batch_size, deterministic):
    import deepchem as dc

    rows = np.arange(sum(sizes))[:, None]
    in_memory = dc.data.NumpyDataset(rows, rows, rows)
    for data in (in_memory, on_disk(in_memory, sizes)):
        np.random.seed(0)
        batches = data.iterbatches(batch_size, 1, deterministic)
        wanted = [batch[0].tolist() for batch in batches], np.random.random()
        np.random.seed(0)
        source = open_source(data)
        runs = [source.read(run).X for run in source.runs(batch_size, deterministic)]
        got = [
            run[at : at + batch_size].tolist()
            for run in runs
            for at in range(0, len(run), batch_size)
        ]
        assert (got, np.random.random()) == wanted


def test_streaming_does_not_fill_the_datasets_cache():
    data = on_disk(molecules(), [5, 5, 4])
    data.memory_cache_size = 10_000  # room for every shard, as DiskDataset counts them
    model = build().compile(max_packed_bytes=1)
    with fast_path(model):
        model.fit(data, 1)
        model.predict(data)
    assert not any(data._cached_shards or ())
    assert data.memory_cache_size == 10_000
