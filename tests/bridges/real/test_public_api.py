from tests.public_api import broken_since, describe_bridges


def test_every_released_name_and_signature_is_still_there():
    assert broken_since("api-bridges-0.1.0.json", describe_bridges()) == []
