"""What is particular to the policy of a tool loop."""

from __future__ import annotations

from collections.abc import Collection

from gepa_stoppers import ConfigurationError, Need, Policy, build_policy
from gepa_stoppers_calls import has_tool_call, step_count_is

SUPPLIES: tuple[Need, ...] = ("tokens", "cost", "tool_calls")
_DEFAULT_STEPS = 20


def tool_loop_policy(stop_when: object, tool_names: Collection[str]) -> Policy:
    """Fresh objects for one loop, or an error if it could not work there."""
    policy = build_policy(stop_when)
    policy.require(SUPPLIES, "a tool loop")
    for leaf in policy.leaves:
        if isinstance(leaf.stopper, has_tool_call) and leaf.stopper.tool_name not in tool_names:
            raise ConfigurationError(
                f"has_tool_call waits for {leaf.stopper.tool_name!r}, which is not one of the "
                f"tools ({', '.join(tool_names) or 'there are none'}), so it could never fire"
            )
    return policy if policy.leaves else build_policy(step_count_is(_DEFAULT_STEPS))
