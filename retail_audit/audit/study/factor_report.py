"""What each setting of a study does, in tables and in sentences."""

from retail_audit.audit.report.comparison import DIFFERENCES
from retail_audit.audit.score.results import FactorEffect, StudyFields
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.audit.study.levels import setting_text
from retail_audit.core.estimate import is_clear
from retail_audit.core.text import count
from retail_audit.reports.tables import ADJUSTED_P, BPS, Label, Row, Table

FACTOR_METHOD = (
    "Each setting's table compares the conditions that differ in that setting alone, averaged over the other "
    "settings, on the steps where both have a valid decision. "
    "The p-values are adjusted for the number of tables, by Holm's method. A setting that changes which "
    "stock-days switch moves the paper's measure without any change in skill, so judge timing by the ex-ante row. "
    "Like each difference in ex-ante timing here, it uses the chances of sampled actions where those are known."
)
# By measure: the words for a fall and a rise, and for its size.
_CHANGES = {
    "switches_all": ("switches less", "switches more", "{:.3g} a day"),
    "exposure": ("is long less", "is long more", "{:.1f} points"),
    "ex_ante": ("has worse ex-ante timing", "has better ex-ante timing", "{:.1f} bps a stock-day"),
}


def factor_tables(study: StudyFields) -> list[Table]:
    tables, words = [], EpisodeWords()
    for number, effect in enumerate(study.factors, start=1):
        rows, change = [], {"factor": effect.factor, "level": effect.level, "baseline": effect.baseline}
        for name, found in effect.differences.items():
            (label, unit), is_main = DIFFERENCES[name], name == "ex_ante"
            label = "Ex-ante timing" if is_main else words.fill(label)
            rows.append(Row(Label(label, change), found, unit, main=is_main, adjusted_p=effect.adjusted_p[name]))
        before, after = effect.switching_stock_days
        note = (
            f"From {count(len(effect.pairs), 'pair')} of conditions. Of {count(effect.stock_days, 'stock-day')}, "
            f"{after:,.0f} switch with {setting_text(effect.factor, effect.level)}, and {before:,.0f} with "
            f"{setting_text(effect.factor, effect.baseline)}."
        )
        title = f"{setting_text(effect.factor, effect.level)} minus {setting_text(effect.factor, effect.baseline)}"
        tables.append(Table(f"factor-{number}", title, rows, note, last=ADJUSTED_P))
    return tables


def factor_findings(study: StudyFields) -> list[str]:
    """A paragraph for each change of a setting that clearly does something, and a sentence for the rest."""
    findings = [text for effect in study.factors if (text := _finding(effect))]
    tested = sum(effect.adjusted_p["ex_ante"] is not None or bool(_finding(effect)) for effect in study.factors)
    if len(findings) < tested:
        findings.append(f"No {'other ' if findings else ''}setting clearly changes switches, exposure or timing.")
    return findings


def _finding(effect: FactorEffect) -> str:
    clear = {name for name, p_value in effect.adjusted_p.items() if is_clear(p_value)}
    if not clear:
        return ""
    changes = []
    for name, (less, more, size) in _CHANGES.items():
        if name in clear:
            change = (effect.differences[name].estimate or 0) * DIFFERENCES[name][1].scale
            changes.append(f"{more if change > 0 else less} (by {size.format(abs(change))})")
    level, baseline = (setting_text(effect.factor, value) for value in (effect.level, effect.baseline))
    against = f"With {level} in place of {baseline}"
    sentences = [f"{against}, the policy {' and '.join(changes) or 'shows no clear change in switches or exposure'}."]
    paper, overall, ex_ante = (effect.differences[name] for name in ("timing_alpha", "timing_alpha_all", "ex_ante"))
    if clear & {"timing_alpha", "timing_alpha_all"} and paper.estimate is not None:
        sentences.append(
            f"The paper's measure changes by {BPS.show(paper.estimate)} bps on the stock-days that switch, "
            f"and by {BPS.show(overall.estimate)} over all of them."
        )
    if "ex_ante" not in clear and ex_ante.low is not None:
        corrected = ", once the number of tests is allowed for" if ex_ante.sign else ""
        sentences.append(f"No change in ex-ante timing is detected ({BPS.interval(ex_ante)} bps){corrected}.")
    return " ".join(sentences)
