import numpy as np
import pytest

import benchbook as bb

X = np.random.default_rng(0).standard_normal((2, 8), np.float32)


@pytest.mark.parametrize("graph", [False, True])
def test_bound_buffers_give_each_input_its_own_result(write_model, device, graph):
    options = {"enable_cuda_graph": int(graph)} if device == "cuda" else {}
    model = write_model("(float[n, 8] x) => (float[n, 8] y) { y = Neg(x) }")
    a, b = X.copy(), np.asfortranarray(X + 1)
    binding = bb.OrtBinding(bb.ort_session(model, device, provider_options=options), {"x": a})
    results = [binding({"x": x})[0] for x in (a, b, a, b)]
    np.testing.assert_array_equal(results, [-X, -X - 1] * 2)
    np.testing.assert_array_equal(a, X)
    with pytest.raises(ValueError, match="were bound for"):
        binding({"x": X.reshape(4, 4)})
