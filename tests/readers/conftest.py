import pytest

from tests.readers.samples import lay_out


@pytest.fixture
def project(tmp_path, monkeypatch, private_home):
    monkeypatch.setenv("REGRAFT_HOME", str(tmp_path))
    return lay_out(tmp_path)
