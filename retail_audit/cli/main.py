"""The `retail-audit` command, as a group of the commands in the other modules."""

import click

from retail_audit.cli import audit, recall, results, scorecard, studies, training, view
from retail_audit.cli.console import Commands


@click.group(
    cls=Commands,
    commands=[
        scorecard.scorecard,
        *(audit.demo, audit.panel, audit.generate, audit.merge, audit.check, audit.import_log),
        *(results.score, results.compare, results.plan, results.probe, results.show, results.export),
        *(studies.study, studies.backtest, studies.market, training.latent, training.knowledge),
        *(view.view, view.phrases),
        recall.recall,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="retail-audit")
def main() -> None:
    """Audit whether a trading policy's long/flat decisions are systematically mistimed."""
