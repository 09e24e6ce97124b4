import pytest

from gepa_stoppers import ConfigurationError, build_policy
from gepa_stoppers_meter import meter
from tests.core.helpers import names
from tests.meter.asking import asking
from tests.meter.provider import Reply


@pytest.mark.parametrize(
    ("patterns", "statuses"),
    [
        ("gpt-4o*", [200, 403, 403]),
        (["anthropic:*", "gpt-5-mini"], [403, 200, 200]),
        (["gpt-4o"], [403, 403, 403]),
    ],
)
def test_other_models_are_refused_and_the_run_goes_on(client, provider, patterns, statuses):
    with meter({"allowed_models": patterns}) as metered:
        replies = [
            asking(each).post(client, provider.url) for each in ("chat", "responses", "messages")
        ]
    assert [reply.status_code for reply in replies] == statuses
    assert (names(metered.result), provider.billed_calls) == ([], statuses.count(200))
    assert "is not allowed" in replies[statuses.index(403)].text


@pytest.mark.parametrize(
    ("statuses", "sent"), [([500, 200, 429, 200], 3), ([500, 200, 200] * 3, 9)]
)
def test_too_many_of_the_last_calls_failed(client, provider, statuses, sent):
    provider.script(*(Reply(status=status) for status in statuses))
    with meter({"call_errors": {"n": 2, "window": 3}}) as metered:
        for _ in statuses:
            asking().post(client, provider.url)
    assert len(provider.requests) == sent
    is_told = "2 of the last 3 calls failed (limit 2), the last with status 429"
    assert (is_told in metered.result.explanation) == (sent < len(statuses))


@pytest.mark.parametrize(
    ("policy", "cause"),
    [({"allowed_models": []}, "allowed_models"), ({"call_errors": {"n": 5, "window": 4}}, "never")],
)
def test_bad_options_are_named(policy, cause):
    with pytest.raises(ConfigurationError, match=cause):
        build_policy(policy)
