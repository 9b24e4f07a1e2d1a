import pytest
from handlers import Project


@pytest.fixture
def project(client, bucket):
    return Project(client, bucket)
