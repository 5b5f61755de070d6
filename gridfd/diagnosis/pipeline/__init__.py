"""The pipelines from a record or an alarm log to its diagnosis."""
