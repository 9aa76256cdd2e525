import pytest

from support.tensorrt import need_headers


@pytest.fixture(params=["python", "c++"])
def plugins(request):
    if request.param == "c++":
        need_headers(11)
    return request.param
