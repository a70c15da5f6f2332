"""The samples that are timed."""

import numpy as np


def test_a_time_is_the_mean_of_the_samples_mix_of_sizes(write_model, rows, tmp_path):
    graph = "(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    model = write_model(graph, "model/net.onnx", w=np.ones((512, 512)))
    for number, count in enumerate([1, 1, 1, 2000]):
        np.save(tmp_path / f"{number}.npy", np.ones((count, 512), "f"))
    (row,) = rows(model, "--inputs", tmp_path)
    assert row["median_s"] > 5 * row["p50_s"]
