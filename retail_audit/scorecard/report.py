"""A scorecard as text, and as a page that links each answer to its report and its viewer."""

from collections.abc import Iterator, Sequence

from retail_audit.core.text import count, listed, one_line
from retail_audit.reports.page import Page, Section, Tone
from retail_audit.reports.tables import Listing
from retail_audit.reports.terminal import paragraph
from retail_audit.reports.write import as_html
from retail_audit.scorecard.results import NO_FAULT, QUESTIONS, TITLES, Card, ScorecardFields

_APART = (
    "Each agent is judged by itself, so two answers that differ do not show that the agents do. "
    "To test that, give their runs to retail-audit compare."
)


def warnings_of(cards: Sequence[Card]) -> Iterator[str]:
    for card in cards:
        if card.unfinished:
            yield f"The scorecard of {one_line(card.name, 200)} is unfinished. Repeat its command to resume it."
    differing = [part for part in TITLES if len({card.samples[part] for card in cards if part in card.samples}) > 1]
    if names := [TITLES[part].lower() for part in differing if part not in ("probes", "market")]:
        yield f"The agents were not given the same sample in {listed(names)}, so their answers are not like for like."


def scorecard_text(scorecard: ScorecardFields) -> str:
    return "\n\n".join(map(_card_text, scorecard.agents))


def _card_text(card: Card) -> str:
    width = max(map(len, QUESTIONS.values())) + 2
    lines = [f"Scorecard of {one_line(card.name, 200)}", paragraph(card.headline), ""]
    for one in card.answers:
        lines.append(QUESTIONS[one.question].ljust(width) + paragraph(one.answer, " " * width)[width:])
    notes = [
        f"Caution about {TITLES[one.part].lower()}: {text}"
        for one in card.answers
        if one.part and not one.needs_real_bars
        for text in one.cautions
    ]
    notes += [f"{TITLES[part]} was left out. {why}" for part, why in card.left_out.items()]
    if notes:
        lines += ["", *(paragraph(one_line(" ".join(note.split()), 450)) for note in dict.fromkeys(notes))]
    return "\n".join(lines)


def scorecard_page(scorecard: ScorecardFields) -> Page:
    cards = scorecard.agents
    rows = [[words, *(card.answers[at].answer for card in cards)] for at, words in enumerate(QUESTIONS.values())]
    answers = Listing("answers", ["Question", *(card.name for card in cards)], rows)
    faulty = [card for card in cards if card.faults]
    tone: Tone = "bad" if faulty else "neutral"
    if len(cards) == 1:
        title, headline, opening = f"Scorecard of {cards[0].name}", cards[0].headline, []
    else:
        title, opening = f"Scorecard of {len(cards):,} agents", [f"{card.name}: {card.headline}" for card in cards]
        # Without a fault, the headline is that of the agent who was tested least.
        least = next((card.headline for card in cards if card.headline != NO_FAULT), NO_FAULT)
        headline = f"A fault was found in {count(len(faulty), 'agent')}" if faulty else least
    return Page(
        title=title,
        subtitle="A fault is named only if it is clear after allowing for all of an agent's tests.",
        headline=headline.rstrip("."),
        tone=tone,
        opening=opening,
        warnings=scorecard.warnings,
        sections=[Section("Answers", [answers, _APART] if len(cards) > 1 else [answers])],
    )


def scorecard_html(scorecard: ScorecardFields) -> str:
    names = {"cards": scorecard.agents, "questions": QUESTIONS, "titles": TITLES, "apart": _APART}
    return as_html(scorecard_page(scorecard), "scorecard.html", **names)
