"""Speed and test RMSE on FreeSolv in each precision, over five seeds."""

import statistics
from functools import partial

import common
import deepchem as dc

import dc_compile

RMS = dc.metrics.Metric(dc.metrics.rms_score)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--mode", default="default")
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    data = dc_compile.load_freesolv()
    record = {name: {"epoch": [], "predict": [], "rmse": []} for name in arguments.precisions}
    for seed in range(5):
        train, test = dc.splits.RandomSplitter().train_test_split(data, seed=seed)
        for precision, found in record.items():
            model = common.model_for(
                arguments.mode, seed, precision, batch_size=64, device=arguments.device
            )
            model.fit(train, 1)
            later = arguments.epochs - 1
            found["epoch"].append(common.seconds(partial(model.fit, train, later)) / later)
            found["rmse"].append(model.evaluate(test, [RMS])["rms_score"])
            times = [common.seconds(partial(model.predict, train)) for _ in range(9)]
            found["predict"].append(statistics.median(times))
    rows = [
        [
            precision,
            *(common.spread(found[name], 1e3) for name in ("epoch", "predict")),
            f"{statistics.mean(found['rmse']):.2f} ± {statistics.stdev(found['rmse']):.2f}",
        ]
        for precision, found in record.items()
    ]
    common.print_table(["", "epoch, ms", "predict, ms", "test RMSE, kcal/mol"], rows)
    common.save(arguments, "precision", record)


if __name__ == "__main__":
    main()
