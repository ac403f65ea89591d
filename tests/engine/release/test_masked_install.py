"""An install puts a version's secrets back, and the store never gets them."""

import pytest

from tests.support.command import FAULTY, FIXED, doubling_toml, regraft
from tests.support.releases import printed, promoted

KEY = "sk-ant-api03-" + "Zx9Qw7Lm" * 6
LINE = f"API_KEY={KEY}\n"


@pytest.fixture
def version(tmp_path):
    doubling_toml(tmp_path)
    (tmp_path / "worker/double.sh").write_text(LINE + FAULTY)
    return promoted(tmp_path, script=LINE + FIXED)


def test_secrets_survive_install_restore_and_rollback_outside_the_store(tmp_path, version):
    source, other = tmp_path / "worker/double.sh", tmp_path / "prod/double.sh"
    said = regraft("install", version, "worker", cwd=tmp_path).stdout
    regraft("install", version, "prod", cwd=tmp_path)
    assert source.read_text() == other.read_text() == LINE + FIXED
    regraft(*printed(said, "restore")[0], "--to", "old.sh", cwd=tmp_path)
    regraft("rollback", cwd=tmp_path)
    assert source.read_text() == (tmp_path / "old.sh").read_text() == LINE + FAULTY
    assert not other.exists()
    assert all(KEY.encode() not in file.read_bytes() for file in tmp_path.glob(".regraft/*"))


@pytest.mark.slow
def test_no_mask_is_installed_and_an_edit_beside_a_secret_is_an_edit(tmp_path, version):
    source = tmp_path / "worker/double.sh"
    source.write_text(f"{LINE}# mine\n{FAULTY}")
    assert "edited" in regraft("install", version, "worker", cwd=tmp_path, code=1).stderr
    source.write_text(FAULTY)
    assert "masked" in regraft("install", version, "worker", "--force", cwd=tmp_path, code=1).stderr
    assert source.read_text() == FAULTY
