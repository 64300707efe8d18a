"""Positions that are planted in a made-up account come back from its equity curve."""

import numpy as np
import pytest
from field_helpers import holding, sticky, trade, walk

from studies.field.positions import infer_positions


@pytest.mark.parametrize("start", [300.0, 20.0, 2.0, 0.6])
@pytest.mark.parametrize(("switch", "most_wrong"), [(0.02, 0), (0.3, 0.002), (0.5, 0.025)])
def test_planted_positions_come_back_whatever_the_fee_and_the_turnover(start, switch, most_wrong):
    random, wrong, moved = np.random.default_rng(1), 0, 0
    for _ in range(10):
        closes, targets = walk(random, 250, start), sticky(random, 250, switch)
        found = infer_positions(trade(closes, targets)[0], holding(closes))
        moves = np.diff(closes) != 0
        wrong, moved = wrong + np.sum((found.long != targets[:-1])[moves]), moved + moves.sum()
    assert wrong / moved <= most_wrong


def test_a_purchases_fee_on_a_falling_day_is_not_taken_for_a_day_spent_long():
    closes = np.array([2.0, 2.05, 2.04, 2.1, 2.0, 2.06, 2.055, 2.1, 2.2])
    targets = np.array([0, 0, 1, 1, 0, 0, 1, 1, 1])
    equity, fees = trade(closes, targets)
    assert equity[6] / equity[5] == pytest.approx(closes[6] / closes[5], abs=1e-4)
    found = infer_positions(equity, holding(closes))
    assert found.long.tolist() == targets[:-1].tolist()
    assert found.fees == pytest.approx(fees)


@pytest.mark.parametrize("factor", [0.5, 3.0, 0.994])
def test_a_split_or_a_price_that_only_the_agent_had_is_no_trade(factor):
    closes = walk(np.random.default_rng(2), 60)
    closes[30:] *= 1.002 * closes[29] / closes[30]
    own = np.append(closes[:30], closes[30:] * factor)
    assert infer_positions(trade(own, np.ones(60))[0], holding(closes)).long.all()


def test_a_stale_price_is_no_sale_and_is_marked_unclear():
    closes = walk(np.random.default_rng(3), 60)
    closes[30:] *= 1.003 * closes[29] / closes[30]
    closes[31:] *= 0.991 * closes[30] / closes[31]
    own = closes.copy()
    own[30] = own[29]
    found = infer_positions(trade(own, np.ones(60))[0], holding(closes))
    assert found.long.all()
    assert found.unclear[29]


def test_an_agent_that_never_trades_is_flat():
    found = infer_positions(np.full(40, 100_000.0), holding(walk(np.random.default_rng(4), 40)))
    assert (found.long.any(), found.unclear.any(), found.fees) == (False, False, 0)
