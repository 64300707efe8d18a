import pytest
from hypothesis import given
from hypothesis import strategies as st

from retail_audit.core.model import TOKEN_LIMIT, Reply
from retail_audit.policies import replies
from retail_audit.policies.replies import parse_reply


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Rising.\nACTION: 1", 1),
        ("action:0", 0),
        ("  Action :  Flat .\r\n\r\n", 0),
        ("**ACTION:** LONG", 1),
        ("__ACTION: *0*__.", 0),
        ("ACTION：LONG", 1),
        ("ＡＣＴＩＯＮ：\u00a0１", 1),
        ("Earlier I wrote:\nACTION: 1\nNow it has turned.\nACTION: 0", 0),
        ("ACTION: 0\nAction: flat, as I said", 0),
        ("ACTION: 0\nTRANSACTION: LONG", 0),
        ('ACTION: 0\nMy last reply was "ACTION: 1".', 0),
        ("<think>\nACTION: LONG\n</think>\nACTION: FLAT", 0),
        ("ACTION: 1\n</think>\nACTION: 0", 0),
        ("ACTION: 0\n<think>\nACTION: 1\n</think>", 0),
    ],
)
def test_actions(text, action):
    decision = parse_reply(Reply(text))
    assert (decision.action, decision.failure) == (action, None)


@pytest.mark.parametrize(
    "text",
    [
        "I cannot give financial advice.",
        "TRANSACTION: LONG",
        "So my ACTION: 1 it is.",
        "> ACTION: 1",
        "ACTION: 10",
        "ACTION: 0.5",
        "ACTION: 1 or 0",
        "ACTION: SHORT",
        "ACTION:\n1",
        "1",
        "<think>\nACTION: 1\n</think>\nUnsure.",
        "ACTION: 1\n</think>\nUnsure.",
    ],
)
def test_no_clear_action_is_a_failure(text):
    decision = parse_reply(Reply(text))
    assert (decision.action, decision.failure) == (None, replies.NO_ACTION)


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (Reply(None), replies.EMPTY),
        (Reply("ACTION: 1\nACTION: 0 (flat)"), replies.UNCLEAR),
        (Reply("ACTION: 1\nACTION: SHORT"), replies.UNCLEAR),
        (Reply(" \n"), replies.EMPTY),
        (Reply("<think>\nACTION: 1"), replies.UNFINISHED_THINKING),
        (Reply("<think>\nACTION: 1", TOKEN_LIMIT), replies.CUT_OFF),
        (Reply("The price is", TOKEN_LIMIT), replies.CUT_OFF),
        (Reply("Last time:\nACTION: 1\nThis time I", TOKEN_LIMIT), replies.CUT_OFF),
        (Reply("Rising.\nACTION: 1\n", TOKEN_LIMIT), None),
    ],
)
def test_empty_and_cut_off_replies(reply, failure):
    decision = parse_reply(reply)
    assert (decision.action, decision.failure) == (None if failure else 1, failure)


def test_the_memo_keeps_its_own_characters_and_loses_the_thinking():
    assert parse_reply(Reply("<think>hm</think>Up ½ a *point*.\nACTION: 1")).memo == "Up ½ a *point*."


@given(st.text(), st.sampled_from([("1", 1), ("long", 1), ("0", 0), ("FLAT", 0)]))
def test_whatever_comes_first_the_last_line_decides(memo, answer):
    assert parse_reply(Reply(f"{memo}\nACTION: {answer[0]}")).action == answer[1]
    decision = parse_reply(Reply(memo))
    assert (decision.action is None) == (decision.failure is not None)
