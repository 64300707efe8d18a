"""No response can outlast the time-out, fill the memory or the stack, or show a password."""

import gzip
import json
import logging
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest
from helpers import SMALL, by_cell, journal
from mock_service import DROP, Response, Stream, error

import retail_audit as ra

both = pytest.mark.parametrize("back_end", ["openai", "anthropic"])
ONE_DAY = {"stock_days": 1}
OK = b"HTTP/1.1 200 OK\r\n"
TOO_LARGE, TOO_DEEP = "reply over the limit of 4 MiB", "reply nested over 100 levels deep"


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("back_end", "start"),
    [
        ("openai", OK + b"x-slow: "),
        ("openai", OK + b"content-length: 1000000\r\n\r\n"),
        ("anthropic", OK + b"\r\n"),
        ("anthropic", b"HTTP/1.1 503 Busy\r\n\r\n"),
    ],
    ids=["headers", "body", "body of no stated length", "error"],
)
def test_a_call_that_trickles_for_ever_times_out_and_the_run_resumes(hosted, service, back_end, start):
    service.behave = lambda call: Stream(start, b" ", 0.02) if call.number == 3 else None
    with pytest.raises(ra.RunStopped, match=r"timed out after 1 s\. If it is only slow, raise --timeout"):
        hosted(back_end, settings=ONE_DAY, backend={"timeout": 1, "retries": 0})
    assert by_cell(hosted(back_end, settings=ONE_DAY)) == by_cell(hosted(back_end, "whole", settings=ONE_DAY))


@both
@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (lambda call: Stream(OK + b"\r\n", b" " * 65536, 0), TOO_LARGE),
        (lambda call: Response(200, gzip.compress(b" " * (9 << 20), 1), {"content-encoding": "gzip"}), TOO_LARGE),
        (lambda call: Response(200, nested(200_000).encode()), TOO_DEEP),
        (lambda call: call.says(nested(200_000)), TOO_DEEP),
        (lambda call: call.says(f'{{"memo": {nested(150)}, "action": 1}}'), TOO_DEEP),
    ],
    ids=["endless", "compressed", "deep response", "deep text", "text past the limit"],
)
def test_a_reply_past_a_limit_is_a_counted_failure(hosted, service, back_end, response, failure):
    service.behave = lambda call: response(call) if call.number == 2 else call.says('{"memo": "", "action": 1}')
    records = journal(hosted(back_end, model={"reply": "json"}, settings=ONE_DAY))
    assert [record.get("failure") for record in records] == [None, failure, None, None, None]


def test_a_redirect_is_followed_without_reading_its_endless_body(hosted, service):
    moved = Stream(b"HTTP/1.1 307 Moved\r\nlocation: /new\r\n\r\n", b" ", 0.01)
    service.behave = lambda call: None if call.path == "/new" else moved
    assert len(journal(hosted("openai", settings=ONE_DAY, backend={"timeout": 20, "retries": 0}))) == 5


def test_a_compressed_reply_is_read(hosted, service):
    service.behave = lambda call: Response(
        200, gzip.compress(json.dumps(call.says("ACTION: 1").body).encode()), {"content-encoding": "gzip"}
    )
    assert [record["action"] for record in journal(hosted("openai", settings=ONE_DAY))] == [1] * 5


@pytest.mark.parametrize("depth", [900, 200_000])
def test_deep_text_from_any_model_is_a_counted_failure_in_any_study(tmp_path, depth):
    def model(prompt):
        return f'{{"memo": "", "action": 1, "orders": [{nested(depth)}], "plans": {nested(depth)}}}'

    (tmp_path / "m.py").write_text(f"def model(prompt):\n    return {model('')!r}\n")
    name = f"py:{tmp_path / 'm.py'}:model"
    asked = ra.ModelSettings(name=name, reply="json")
    days = ra.generate("sim:dates=1,stocks=1,minutes=30", tmp_path / "a", model=asked)
    market = ra.run_market({name: 2}, tmp_path / "b", settings=ra.MarketSettings(rounds=1, practice_rounds=0))
    assert {record["failure"] for record in journal(days)} == {"not in the schema"}
    assert {record["failure"] for record in journal(market) if "trader" in record} == {"malformed JSON"}


def test_an_error_past_a_limit_is_only_an_error(hosted, service):
    service.behave = lambda call: Response(500, nested(3 << 20).encode())
    with pytest.raises(ra.RunStopped, match="answered 500") as stopped:
        hosted("openai", backend={"retries": 0})
    assert len(str(stopped.value)) < 500


@both
@pytest.mark.parametrize("password", ['pä/ss "wörd"+1@x', "s3cr"])
def test_a_password_is_struck_out_in_every_encoding(cli, service, caplog, back_end, password):
    caplog.set_level(logging.INFO)
    token = b64encode(f"alice:{password}".encode()).decode()
    forms = [token, f"alice:{password}"]
    if len(password) > 8:
        forms += [password, quote(password, safe=""), json.dumps(password)[1:-1]]
    echo = " | ".join(forms)
    service.behave = lambda call: call.says(f"{echo}\nACTION: 1") if call.number < 3 else error(401, message=echo)
    url = service.url.replace("//", f"//alice:{quote(password, safe='')}@")
    flags = ["--data", SMALL, "--model", f"{back_end}:mock", "--batch-size", 1, "--out", "run"]
    shown = cli("generate", *flags, "--base-url", url, status=2).output + caplog.text
    stored = "".join(record["calls"][0]["text"] for record in journal("run")) + Path("run/manifest.json").read_text()
    assert service.calls[0].headers["authorization"] == f"Basic {token}"
    assert "[key]" in shown and "[key]" in stored
    assert [form for form in forms if form in shown + stored] == []


@pytest.mark.parametrize(
    ("response", "is_rate_limit"),
    [
        (error(429), True),
        (error(413, message="Too many tokens per minute."), True),
        (error(500), False),
        (error(529, "overloaded_error"), False),
        (DROP, False),
        (Response(200, b"<html>"), False),
    ],
)
def test_only_a_rate_limit_gets_advice_about_rate_limits(hosted, service, response, is_rate_limit):
    service.behave = lambda call: response
    with pytest.raises(ra.RunStopped) as stopped:
        hosted("openai", backend={"retries": 0})
    assert ("rate limit" in str(stopped.value)) == ("--batch-size" in str(stopped.value)) == is_rate_limit
