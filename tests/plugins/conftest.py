import pytest

from tests.support.plugins import Site


@pytest.fixture
def site(tmp_path_factory, private_home):
    site = Site(tmp_path_factory.mktemp("site"))
    site.orchard()
    return site


@pytest.fixture
def here(site, tmp_path):
    return {"cwd": tmp_path, "env": site.env}
