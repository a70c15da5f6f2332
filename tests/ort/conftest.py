import pytest
import torch

import benchbook as bb


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
        from benchbook._ort.session import require_provider

        try:
            require_provider("cuda")
        except bb.Unavailable as error:
            pytest.skip(str(error))
    return request.param
