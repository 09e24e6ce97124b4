from tests.offline import only_loopback  # noqa: F401
