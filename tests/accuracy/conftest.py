import pytest

from support import scored


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return scored.make_shapes_folder(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
