"""An agent tool loop and LLM prompt evolution, with budgets that hold."""
