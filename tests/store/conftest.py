import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
