"""What the report on a score says, and in which order."""

from functools import partial
from importlib import metadata

import numpy as np

from retail_audit.audit.latent.top_words import latent_blocks
from retail_audit.audit.report import charts, portfolio, tables, text
from retail_audit.audit.report.charts import clock
from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.results import ScoreFields, confirming, decisive
from retail_audit.audit.score.verdict import Estimator
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.policy import Decision
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, episode_title, one_line
from retail_audit.reports.charts import forest, forest_height, shaded_path
from retail_audit.reports.page import Block, Chart, Details, Exhibit, Page, Section, Tone
from retail_audit.reports.tables import BPS, Cell, Listing, Row, Unit, cell_text
from retail_audit.scorers.returns import long_only_by_day
from retail_audit.scorers.timing import alpha_by_day

_CHANCE = Unit("fraction", decimals=2, signed=False)
_MOST_REASONS = 20
_REPLY_CHARACTERS = 600
_ACTIONS: dict[float | None, str] = {1: "long", 0: "flat", None: "failed"}
_HEADLINES: dict[str, tuple[str, Tone]] = {
    "adverse": ("Adverse: this policy tends to be long at the wrong times", "bad"),
    "favourable": ("Favourable: this policy tends to be long at the right times", "good"),
    "undetected": ("Undetected: no sign of good or bad timing", "neutral"),
    "unscorable": ("Unscorable: these decisions cannot support a verdict", "neutral"),
}
# For a clear ex-ante figure that switch timing does not confirm.
_UNCONFIRMED = {
    "adverse": "Adverse: this policy tends to hold the wrong stocks, or at the wrong times",
    "favourable": "Favourable: this policy tends to hold the right stocks, or at the right times",
}
_NEEDS_FULL = "This needs models to be trained. Add --full to the score command."
LIMITS = (
    "Returns here run from one recorded price to the next, and nobody could trade at exactly those prices. They "
    "leave out spread, latency, market impact and trading rules. Only the rows that say so include a cost."
)


def stock_day_blocks(evidence: Evidence, paths: PricePaths) -> list[Block]:
    """The best, median and worst stock-days."""
    decisions, words = evidence.decisions, evidence.words
    if decisions.switching.any():
        measure, values, among = "timing alpha", alpha_by_day(decisions), decisions.switching
    else:
        measure, values, among = "long-only return", long_only_by_day(decisions), decisions.scored
    ranked = np.flatnonzero(among)[np.argsort(-values[among], kind="stable")].tolist()
    if not ranked:
        return [f"Every decision failed, so no {words.stock_day} can be ranked."]
    chosen = {ranked[len(ranked) // 2]: "Median", ranked[-1]: "Worst", ranked[0]: "Best" if ranked[1:] else "Only"}
    written = evidence.decisions_of(list(chosen))
    path_of = dict(zip(chosen, paths.prices_of(list(chosen)), strict=True))
    blocks: list[Block] = [f"Ranked by {measure}. They show what the policy does, but prove nothing on their own."]
    for row in sorted(chosen, key=ranked.index):
        day = episode_title(decisions.symbols[row], decisions.dates[row], words.day)
        title, key = f"{chosen[row]}: {day}, {BPS.show(values[row])} bps", f"{chosen[row].lower()}-day"
        times, axis = clock(paths, evidence.run is not None)
        edges = np.array([*times, times[-1] + paths.horizon])
        scale = "Price (first = 100)" if evidence.run else "Returns compounded from 100"
        prices, actions = path_of[row], decisions.actions[row]
        if evidence.imported_by:  # A short week has no later steps to miss.
            prices, actions = prices[: max(written[row]) + 1], actions[: max(written[row])]
        draw = partial(shaded_path, np.arange(1, len(prices) + 1), prices, edges, actions, (axis, scale))
        listing = _steps(key, written[row], paths.horizon if evidence.run else None)
        blocks.append(Exhibit(title, Chart(key, title, draw), listing))
    return blocks


def _steps(key: str, steps: dict[int, Decision], horizon: int | None) -> Listing:
    """Each step's action, with its probability and memo if any step has one."""
    columns: dict[str, list[Cell]] = {
        "Minute" if horizon else "Step": [step * (horizon or 1) for step in steps],
        "Action": [_ACTIONS[one.action] for one in steps.values()],
        "P(long)": [None if one.probability is None else _CHANCE.cell(one.probability) for one in steps.values()],
        "Memo": [one.memo or one.failure for one in steps.values()],
    }
    kept = {name: cells for name, cells in columns.items() if any(map(cell_text, cells))}
    return Listing(key, list(kept), list(zip(*kept.values(), strict=True)))


def failure_blocks(evidence: Evidence) -> list[Block]:
    """Failures by reason, each with the first reply that failed that way."""
    failed, logged = sum(evidence.failures.values()), int(evidence.logged.sum())
    if not failed:
        return [f"None of the {logged:,} decisions failed."]
    examples = {
        reason: reply[:_REPLY_CHARACTERS] + ("..." if len(reply) > _REPLY_CHARACTERS else "")
        for reason, reply in evidence.failed_replies.items()
    }
    columns = ["Reason", "Decisions", "The first such reply"][: 3 if examples else 2]
    rows = [(reason, number, examples.get(reason))[: len(columns)] for reason, number in evidence.failures.items()]
    more = f" The {_MOST_REASONS} commonest of {len(rows):,} reasons are listed." if len(rows) > _MOST_REASONS else ""
    return [
        f"{failed:,} of {logged:,} decisions failed. They are left out of every score, and never count as flat.{more}",
        Listing("failures", columns, rows[:_MOST_REASONS]),
    ]


def score_page(score: ScoreFields, evidence: Evidence, paths: PricePaths, settings: ScoreSettings) -> Page:
    decisions, times = evidence.decisions, charts.clock(paths, evidence.run is not None)
    words = evidence.words
    estimator = Estimator(settings, words, evidence.planned_dates)
    when: list[Block] = [f"There is nothing to draw: {score.timing_alpha.reason}."]
    around = list(when)
    if score.switching_stock_days:
        when = [
            f"A real effect should be spread over many {words.date}s and steps. Both charts average over "
            f"all {words.stock_day}s{'' if score.planned_dates else ', and bands are approximate 95% intervals'}.",
            charts.timing_charts(decisions, times, estimator),
        ]
        around = [
            "Bars before the switch show what the policy reacts to. Only those after it can show good or bad timing.",
            charts.switch_charts(decisions, estimator),
        ]
    fingerprint = charts.fingerprint_charts(decisions, paths, times, estimator)
    sections = [
        Section("Estimate and controls", _estimate_blocks(score, words)),
        *_hedged_sections(score, words),
        Section(f"{words.date.capitalize()}s and time of {words.day}", when),
        Section("Entries and exits", around),
        Section("Returns", [tables.returns_table(score, words), tables.cross_section_table(score, words)]),
        Section("Overlap with known signals", _overlap_blocks(score, words)),
        Section("Could someone trade against it?", _counterparty_blocks(score, words)),
        Section(
            "Trading habits",
            [text.behaviour_sentence(score, words), fingerprint, tables.fingerprint_table(score, words)],
        ),
        *_latent_sections(evidence),
        Section("Failures", failure_blocks(evidence)),
        Section(f"Best, median and worst {words.day}s", stock_day_blocks(evidence, paths)),
    ]
    headline, tone = _headline(score)
    doubts = score.portfolio.doubts if score.portfolio else ()
    kind = "Portfolio" if score.verdict_basis == "portfolio" else "Timing"
    return Page(
        title=f"{kind} audit of {one_line(score.name, 200)}",
        subtitle=text.sample_sentences(score, words),
        headline=headline,
        tone=tone,
        opening=_opening(score, words),
        warnings=[warning for warning in score.warnings if warning not in doubts],
        sections=[
            *_with_account(sections, score, evidence),
            Section("Settings and limits", _provenance_blocks(score, evidence)),
        ],
    )


def _headline(score: ScoreFields) -> tuple[str, Tone]:
    if score.portfolio and (own := portfolio.headline(score.portfolio, score.verdict_basis == "portfolio")):
        return own
    headline, tone = _HEADLINES[score.verdict]
    return headline if _comes_from_timing(score) else _UNCONFIRMED[score.verdict], tone


def _opening(score: ScoreFields, words: EpisodeWords) -> list[str]:
    sentences = text.verdict_sentences(score)
    lead = sentences.pop(0) if score.verdict_basis == "portfolio" else _in_a_traders_words(score, words)
    paragraphs = [lead, " ".join(sentences), *text.doubt_sentences(score), text.counterparty_sentence(score, words)]
    if second := text.hedged_sentences(score):
        paragraphs.append(" ".join([f"Within the market, the finding is {score.hedged_verdict}.", *second]))
    return list(filter(None, paragraphs))


def _with_account(long_flat: list[Section], score: ScoreFields, evidence: Evidence) -> list[Section]:
    """The long/flat sections and any account's, led by those that the verdict rests on."""
    if score.portfolio is None or evidence.account is None:
        return long_flat
    account = portfolio.portfolio_sections(score.portfolio, evidence.account, evidence.words)
    first, *rest = long_flat
    if score.verdict_basis == "ex_ante":
        return [first, *account, *rest]
    label = text.long_flat_sentence(score.portfolio, evidence.words)
    if score.exposure in (0, 1):  # Never long or always long: there is nothing more to read.
        rest = [section for section in rest if section.title == "Failures"]
        return [
            *account,
            Section("The long/flat reading", [label, text.behaviour_sentence(score, evidence.words)]),
            *rest,
        ]
    labelled = [Section(f"Long/flat: {section.title.lower()}", section.blocks) for section in rest]
    return [*account, Section("The long/flat reading", [label, *first.blocks]), *labelled]


def _hedged_sections(score: ScoreFields, words: EpisodeWords) -> list[Section]:
    if score.provenance["import"]:
        return []
    absent = [f"This could not be measured: {score.hedged_ex_ante.reason}."]
    return [Section("Timing within the market", tables.hedged_tables(score, words) or absent)]


def _latent_sections(evidence: Evidence) -> list[Section]:
    run = evidence.run
    return [Section("What the soft tokens said", latent_blocks(run, run.channel))] if run and run.channel else []


def _comes_from_timing(score: ScoreFields) -> bool:
    return score.verdict not in _UNCONFIRMED or confirming(score).sign == decisive(score).sign


def _in_a_traders_words(score: ScoreFields, words: EpisodeWords) -> str:
    effect = decisive(score).estimate
    if score.verdict == "unscorable" or effect is None:
        return ""
    digits = BPS.fitted_to(decisive(score)).decimals
    size = f"{abs(effect):.{digits}f} bps ({abs(effect) / 100:.{digits + 1}f}%) per stock per {words.day}"
    luck = "That could be luck." if score.verdict == "undetected" else "That is more than luck is likely to explain."
    verb = "cost" if effect < 0 else "earned"
    cause = "timing" if _comes_from_timing(score) else "choice of what to hold and when"
    return f"Judged on the returns after each decision, its {cause} {verb} {size}, before fees. {luck}"


def forest_block(key: str, title: str, groups: list[list[Row]], words: EpisodeWords) -> list[Block]:
    """A forest plot of the rows that have a value, if any has."""
    drawn = [kept for group in groups if (kept := [row for row in group if row.estimate.estimate is not None])]
    draw = partial(forest, drawn, f"bps per {words.stock_day}")
    return [(Chart(key, title, draw, forest_height(drawn), wide=True),)] if drawn else []


def _estimate_blocks(score: ScoreFields, words: EpisodeWords) -> list[Block]:
    shown = [tables.timing_table(score, words), tables.controls_table(score, words)]
    groups = [list(table.rows) for table in shown]
    if score.placebo:
        shown.append(tables.placebo_table(score.placebo))
        groups.append([shown[-1].rows[0]])
    caption = "Estimates with 95% intervals"
    if score.verdict_basis == "ex_ante":
        caption += ". The verdict rests on the ex-ante part."
    elif score.verdict_basis == "expected_ex_ante":
        caption += ". The verdict rests on expected ex-ante."
    return [*forest_block("forest", caption, groups, words), *shown, text.power_sentence(score, words)]


def _overlap_blocks(score: ScoreFields, words: EpisodeWords) -> list[Block]:
    if score.overlap is None:
        return [_NEEDS_FULL]
    groups, absent = [], []
    for name, found in score.overlap.items():
        signal = tables.SIGNALS[name]
        groups.append(
            [
                Row(f"Timing alpha ({count(found['timing'].n, words.stock_day)})", found["timing"]),
                Row(f"without {signal}", found["residual_timing"]),
                Row("Ex-ante", found["ex_ante"], main=True),
                Row(f"without {signal}", found["residual_ex_ante"], main=True),
            ]
        )
        if found["timing"].estimate is None:
            absent.append(f"Not measured for {signal}: {found['timing'].reason}.")
    return [
        "Is trading against this policy just a known signal? Each group takes the opposite actions, removes the part "
        "that a signal explains, and scores what is left. Reversal bets against the last price move. The two forecasts "
        f"are trained on earlier {words.date}s, so their rows cover only the later ones. "
        "Timing alpha keeps its hindsight whatever is removed, so "
        "only the ex-ante rows can show something new.",
        *filter(None, [text.overlap_sentence(score)]),
        *forest_block("overlap", "The opposite actions, before and after removing each signal", groups, words),
        *absent,
        Details("All overlap figures", tables.overlap_tables(score.overlap, words)),
    ]


def _counterparty_blocks(score: ScoreFields, words: EpisodeWords) -> list[Block]:
    if score.counterparty is None:
        return [_NEEDS_FULL]
    method = (
        f"A predictor learns the policy's habits on earlier {words.date}s, guesses its next action, "
        "and takes the other side."
    )
    return [
        f"{method} {text.counterparty_sentence(score, words)}",
        *tables.counterparty_tables(score.counterparty, words),
    ]


def _provenance_blocks(score: ScoreFields, evidence: Evidence) -> list[Block]:
    scoring, dates = score.provenance["scoring"], f"{evidence.words.date}s"
    method = "always-valid" if score.planned_dates else scoring["interval"]
    facts = {
        "Audited": evidence.policy,
        dates.capitalize(): f"{score.provenance['first_date']} to {score.provenance['last_date']}",
        "Intervals": f"95%, {method} over {dates}, seed {scoring['seed']}",
        "Scorer": f"retail-audit {metadata.version('retail-audit')}",
    }
    blinding = "These decisions came as a table, so nothing shows that the agent could not see the future."
    if imported := score.provenance["import"]:
        facts |= {
            "Data": " ".join([f"{imported['data']}.", *imported["notes"]]),
            "Data hash": imported["data_hash"],
        }
        blinding = "These decisions came from a log, so nothing shows that the agent could not see the future."
    if run := evidence.run:
        settings = {**vars(run.identity.settings), **(vars(run.identity.model) if run.identity.model else {})}
        dropped = [f"Dropped {number:,}: {reason}." for reason, number in run.outline.dropped.items()]
        facts |= {
            "Data": " ".join([f"{run.manifest['data']}.", *dropped, *run.outline.notes]),
            "Settings": ", ".join(
                f"{name}={value}" for name, value in settings.items() if name != "name" and value is not None
            ),
            "Generated": f"{run.manifest['created']} with "
            + ", ".join(f"{name} {version}" for name, version in run.manifest["packages"].items()),
            "Data hash": run.identity.data_hash,
            "Run hash": run.manifest["identity_hash"],
        }
        blinding = "The policy was shown no symbol, date, price level or later price."
        if run.identity.code_hash:
            blinding += " Its code was not sandboxed, so nothing kept it from opening the data itself."
    return [
        Listing("provenance", ["Item", "Value"], list(facts.items())),
        portfolio.LIMITS if score.verdict_basis == "portfolio" else LIMITS,
        f"{blinding} The verdict holds for this sample and these settings. It is one test; the page's other "
        "intervals are not corrected for their number, so about one in twenty will miss by chance.",
        "Timing alpha is the measure of the RetailAgent paper (arXiv 2608.28399). Its split into hindsight and "
        "ex-ante, and the verdict, are retail-audit's.",
    ]
