import pytest

from support.tensorrt import need_headers


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(params=["python", "c++"])
def plugins(request):
    if request.param == "c++":
        need_headers(11)
    return request.param
