"""The command: fetch the records, audit them, and print the tables of docs/results/field.md."""

import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from retail_audit import AuditError
from retail_audit.reports.write import as_csv
from studies.field import finsaber, leaks, logs, markets, report
from studies.field.download import GITHUB, download
from studies.field.sources import SOURCES, digest_of
from studies.field.verdicts import Findings, corrected

AUDITS: dict[str, Callable[[Path, Path], Findings]] = {
    "ai-trader": logs.audit_ai_trader,
    "tradetrap": logs.audit_tradetrap,
    "tradingagents": logs.audit_trading_agents,
    "finsaber": finsaber.audit_finsaber,
    "markets": markets.audit_markets,
}
_DERIVED = {"markets": (markets.RAW_FILES, markets.derive_tables)}
_REASONING = {"ai-trader": leaks.ai_trader_groups, "tradingagents": leaks.trading_agents_groups}


class _BadInput(click.ClickException):
    exit_code = 2


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="A folder for the records, the runs and the results.",
)
@click.option(
    "--records",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A local copy, with a folder OWNER+REPOSITORY for each source. Nothing is then fetched.",
)
@click.option("--only", type=click.Choice(list(SOURCES)), multiple=True, help="Audit only this source. Repeatable.")
@click.option("--host", default=GITHUB, show_default=True, help="Where the repositories' archives are served.")
def main(out: Path, records: Path | None, only: tuple[str, ...], host: str) -> None:
    """Audit the published records of real LLM trading agents. No model is called."""
    names = [name for name in SOURCES if name in only or not only]
    try:
        folders = _folders(names, records, out / "records", host)
        click.echo(_audit(folders, out))
    except (AuditError, OSError) as error:
        raise _BadInput(str(error)) from error
    click.echo(f"Wrote the results to {out}.", err=True)


def _folders(names: Sequence[str], copy: Path | None, fetched: Path, host: str) -> dict[str, Path]:
    """Each source's folder, checked. One that an earlier run fetched is not fetched again."""
    folders = {}
    for name in names:
        source = SOURCES[name]
        folders[name] = source.folder(copy or fetched)
        if not copy and not folders[name].exists():
            click.echo(f"Fetching {source.repository} at {source.commit[:7]}.", err=True)
            download(source, fetched, host, *_DERIVED.get(name, (source.files, None)))
        if source.digest not in (digest_of(folders[name], source), None):
            click.echo(f"Warning: {folders[name]} differs from the files behind the published figures.", err=True)
    return folders


def _audit(folders: dict[str, Path], out: Path) -> str:
    """Audit each source, write the results under `out`, and return the tables."""
    found, reasoning = Findings(), leaks.Groups()
    for name, folder in folders.items():
        click.echo(f"Auditing {name}.", err=True)
        part = AUDITS[name](folder, out / "runs" / name)
        found.agents += part.agents
        found.listings += part.listings
        found.panels |= part.panels
        if name in _REASONING:
            reasoning |= _REASONING[name](folder)
    agents = corrected(found.agents)
    listings = [*report.verdict_listings(agents), *found.listings]
    if reasoning:
        counts, hits = leaks.count_leaks(reasoning)
        listings.append(counts)
        (out / "later-dates.csv").write_text(as_csv(hits), encoding="utf-8", newline="")
    tables = "\n\n".join(map(report.markdown, listings))
    if agents:
        tables += f"\n\nThe verdicts' p-values are adjusted by Holm's method, over the {len(agents)} audited here."
        scores = {f"{agent.group}: {agent.name}": agent.score.to_dict() for agent in agents}
        (out / "scores.json").write_text(json.dumps(scores, indent=1), encoding="utf-8")
        (out / "field.png").write_bytes(report.forest_plot(agents, found.panels))
    (out / "tables.md").write_text(tables + "\n", encoding="utf-8")
    return tables


if __name__ == "__main__":
    logging.getLogger("retail_audit").setLevel(logging.ERROR)  # Each run's warnings are in scores.json.
    main()
