"""Whole jobs, each in a new process: a bare compile(), cold and warm starts, and reuse."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

import common

import dc_compile


def whole_job(arguments, batch_size, epochs, rows=642):
    """Seconds from `compile()` to the prediction, and the part of them spent compiling."""
    data = dc_compile.load_freesolv().select(range(rows))
    model = common.model_for("stock", batch_size=batch_size)

    def work():
        if arguments is not None:
            model.compile(**arguments)
        model.fit(data, epochs)
        model.predict(data)

    return common.seconds(work), model.compile_status.compile_seconds


def in_new_process(cache, *job):
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    return json.loads(subprocess.check_output(command, env=environment))


def with_empty_cache(*job):
    with tempfile.TemporaryDirectory() as cache:
        return in_new_process(cache, *job)[0]


def bare_compile(rounds):
    record, rows = {}, []
    for batch_size, epochs, molecules in [
        (1, 10, 642),
        (1, 1, 642),
        (64, 1, 642),
        (64, 1, 64),
        (1, 1, 8),
    ]:
        name = f"{epochs} x {molecules} molecules, batch {batch_size}"
        times = record[name] = [
            [with_empty_cache(arguments, batch_size, epochs, molecules) for arguments in (None, {})]
            for _ in range(rounds)
        ]
        stock, ours = zip(*times, strict=True)
        ratios = [a / b for a, b in times]
        rows.append([name, *(common.spread(each, digits=2) for each in (stock, ours, ratios))])
    common.print_table(["fit, then predict", "stock, s", "bare compile(), s", "ratio"], rows)
    return record


def starts(rounds):
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (in_new_process(cache, {"defer": False}, 64, 1) for _ in range(rounds + 1))
    totals, compiling = zip(*warm, strict=True)
    common.print_table(
        ["one epoch at batch 64, then predict", "total, s", "compiling, s"],
        [
            ["empty cache", f"{cold[0]:.1f}", f"{cold[1]:.1f}"],
            ["filled cache", common.spread(totals, digits=2), common.spread(compiling, digits=2)],
        ],
    )
    return {"cold": cold, "warm": warm}


def reuse(shapes):
    data = dc_compile.load_freesolv().select(range(64))

    def compile_seconds(**settings):
        model = common.model_for("default", batch_size=64, **settings)
        model.fit(data, 1)
        assert model.compile_status.compiled
        return model.compile_status.compile_seconds

    first, second = compile_seconds(), compile_seconds(seed=1, learning_rate=0.01)
    print(f"A first model spent {first:.1f} s on compiling, a second of its shape {second:.3f} s.")
    others = [compile_seconds(enc_hidden=16 + 8 * number) for number in range(shapes)]
    if others:
        print(
            f"{shapes} more shapes all compiled, in a median of {statistics.median(others):.1f} s."
        )
    return {"first": first, "second": second, "shapes": others}


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shapes", type=int, default=0, help="so many more, in one process")
    parser.add_argument("--job", type=json.loads, help="internal: run one job")
    arguments = parser.parse_args()
    if arguments.job:
        print(json.dumps(whole_job(*arguments.job)))
        return
    record = {"bare": bare_compile(arguments.rounds), "starts": starts(arguments.rounds)}
    common.save(arguments, "jobs", record | {"reuse": reuse(arguments.shapes)})


if __name__ == "__main__":
    main()
