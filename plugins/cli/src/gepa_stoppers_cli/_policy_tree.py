"""Draws a policy that has not been set up."""

from __future__ import annotations

from rich.tree import Tree

from gepa_stoppers import NamedStopper, Policy, StopperError
from gepa_stoppers.testing import make_state

from ._terminal import literal


def draw(title: str, policy: Policy) -> Tree:
    tree = Tree(literal(title, "bold"))
    for child in policy.children:
        if isinstance(child, Policy):
            tree.children.append(draw(f"{child.mode} of", child))
        else:
            tree.add(literal(": ".join(filter(None, [child.name, explain(child)]))))
    return tree


def explain(leaf: NamedStopper) -> str:
    try:
        return leaf.explain(make_state())
    except StopperError:  # It may count on its `setup`, which can have effects outside.
        return ""
