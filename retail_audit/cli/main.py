"""The `retail-audit` command, as a group of the commands in the other modules."""

import click

from retail_audit.cli import audit, recall, results, scorecard, studies, training, view
from retail_audit.cli.console import Commands


@click.group(
    cls=Commands,
    commands=[
        *(scorecard.scorecard, audit.import_log, audit.generate, results.score, view.view),
        *(results.probe, recall.recall, view.phrases, studies.backtest, studies.market, studies.study),
        *(results.compare, results.plan, results.show, results.export),
        *(audit.check, audit.panel, audit.merge, audit.demo, training.latent, training.knowledge),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="retail-audit")
def main() -> None:
    """Test how a trading agent behaves.

    Start with scorecard if you have an agent or a model, and with import if you have a log of its trades.
    """
