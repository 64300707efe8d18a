"""Who decides: built-in rules, users' code and language models.

`registry.load_policy` turns what the user typed into a policy. To add a built-in one, write its function or class,
and give it a line in `catalogue`.
"""
