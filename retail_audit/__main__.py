"""Lets `python -m retail_audit` stand in for the `retail-audit` command."""

from retail_audit.cli.main import main

main(prog_name="retail-audit")
