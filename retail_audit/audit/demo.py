"""`demo`: a rule and a small language model, audited on the simulated market."""

from pathlib import Path

from retail_audit.audit.run.generate import generate
from retail_audit.audit.score.score import Score, score
from retail_audit.core.errors import InputError
from retail_audit.core.settings.intraday import RunSettings, ScoreSettings
from retail_audit.core.settings.model import ModelSettings

MARKET = "sim:dates=60,stocks=25,minutes=240,seed=0"
# Shown a bare list of prices, a model this small gives the same answer all day. Hence the summary.
MODEL = ModelSettings(name="hf:ibm-granite/granite-4.0-350m", reply="action", summary=True)
# One stock on each of 30 dates, with 11 decisions a day: few enough for two CPU cores.
MODEL_SAMPLE = RunSettings(stock_days=30, horizon=20)


def audit_rule(out: Path) -> tuple[Score, Path]:
    """Audit the trend rule, on the placebo market too, and return its score and its report's path."""
    run = generate(MARKET, out / "trend", policy="trend", progress=True)
    placebo = generate(MARKET, out / "trend-placebo", policy="trend", settings=RunSettings(placebo=True))
    return score(run, placebo=placebo, report=out / "trend.html"), out / "trend.html"


def audit_model(out: Path) -> tuple[Score, Path]:
    """Audit the language model, and return its score and its report's path."""
    try:
        run = generate(MARKET, out / "model", model=MODEL, settings=MODEL_SAMPLE, progress=True)
    except InputError as error:
        error.add_note("To run the demo without the model: make demo ARGS=--no-model, or retail-audit demo --no-model")
        raise
    return score(run, ScoreSettings(full=True), report=out / "model.html"), out / "model.html"
