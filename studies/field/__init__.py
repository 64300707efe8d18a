"""Audits the published records of real LLM trading agents. Run `python -m studies.field --help`.

docs/results/field.md gives the results and their limits.
"""
