"""Made-up records in the layouts that the field's agents published, and a server of their archives."""

import io
import json
import pickle
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd

from studies.field import sources
from studies.field.markets import RAW_FILES


def walk(random, days, start=50.0):
    """Closes in whole cents, so that a cheap stock often stands still."""
    return np.maximum(0.01, (start * np.cumprod(1 + random.normal(0, 0.02, days))).round(2))


def sticky(random, days, switch=0.3):
    return np.cumsum(random.random(days) < switch) % 2


def trade(closes, targets, share=1.0):
    """The equity at each close and the total fees, of an account that goes all in or all out at the closes."""
    cash, shares, fees, equity = 100_000.0, 0, 0.0, []
    for close, target in zip(closes, targets, strict=True):
        change = 0
        if target and not shares:
            change = int(share * cash / (close + min(0.0049, close / 100)) - 1)
        elif shares and not target:
            change = -shares
        fee = max(0.99, abs(change) * min(0.0049, close / 100)) if change else 0.0
        cash, shares, fees = cash - change * close - fee, shares + change, fees + fee
        equity.append(cash + shares * close)
    return np.array(equity), fees + (max(0.99, shares * min(0.0049, closes[-1] / 100)) if shares else 0)


def holding(closes):
    return trade(closes, np.ones(len(closes)), share=0.95)[0]


def old_pickle(results):
    """A pickle that names things as NumPy 1 and pandas 2 did."""
    data = pickle.dumps(results, protocol=3).replace(b"cnumpy._core", b"cnumpy.core")
    for name, home in {"DataFrame": "frame", "Index": "indexes.base", "RangeIndex": "indexes.range"}.items():
        data = data.replace(f"cpandas\n{name}\n".encode(), f"cpandas.core.{home}\n{name}\n".encode())
    return data.replace(b"cpandas.arrays\n", b"cpandas.core.arrays.datetimes\n")


def finsaber_files(policies, seed=0):
    """Each selector holds one stock for 2021. `policies` gives each agent's targets from (closes, random)."""
    random, days, files = np.random.default_rng(seed), pd.bdate_range("2021-01-04", "2021-12-31"), {}
    for number, selector in enumerate(sources.SELECTORS):
        closes = walk(random, len(days))
        curves = {agent: (days.date, *trade(closes, policy(closes, random))) for agent, policy in policies.items()}
        for strategy, (dates, equity, fees) in {**curves, sources.HOLDING: (days, holding(closes), None)}.items():
            frame = pd.DataFrame({"datetime": dates, "equity": equity})
            frame.columns = frame.columns.astype(object)
            result = {"equity_with_time": frame, "total_commission": fees}
            files[sources.finsaber_file(selector, strategy)] = old_pickle({"2021_2022": {f"ZZ{number}": result}})
    return files


def trading_agents_files():
    days = pd.bdate_range("2024-03-04", periods=12).strftime("%Y-%m-%d")
    states = {
        day: {
            "company_of_interest": "AAPL",
            "trade_date": day,
            "news_report": "As of June 3, 2025, all is well." if number == 2 else "Nothing new since March 1.",
            "final_trade_decision": f"Recommendation: {'Buy' if number % 3 else 'Sell'}",
        }
        for number, day in enumerate(days)
    }
    prices = pd.DataFrame({"Date": days, "Close": walk(np.random.default_rng(0), len(days))})
    files = {sources.TRADING_AGENTS_PRICES: prices.to_csv(index=False).encode()}
    for day in days:
        so_far = json.dumps({one: state for one, state in states.items() if one <= day})
        files[f"eval_results/AAPL/TradingAgentsStrategy_logs/full_states_log_{day}.json"] = so_far.encode()
    return files


def archive(files):
    """A gzipped tar with one folder at its top, as GitHub serves. A value that is text makes a link to it."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"top/{name}")
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@contextmanager
def archive_server(archives):
    """Serves each source's archive at its commit. Yields the address, and the list of paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            for name, content in archives.items():
                if self.path == f"/{sources.SOURCES[name].repository}/tar.gz/{sources.SOURCES[name].commit}":
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(content)
                    return
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def market_files():
    """The market paper's three raw files, with a session for each run and one that is a trial."""
    models = {1: "gpt-3.5", 4: "gemini-1.5-pro", 8: "gpt-4o", 14: "grok-2", 19: "claude-3.5-sonnet", 22: "mixed"}
    models |= {25: "grok-2", 32: "gpt-3.5", 34: "grok-2", 37: "gpt-3.5"}
    orders = ["session,participant,part_label,round_number,type,quantity,price,quantity_final,market_price,volume"]
    forecasts, metadata = ["sesion,round,price,part_label_ID,pl_f0,pl_f1,pl_f2,pl_f3,model"], []
    for run in range(1, 39):
        model, session = models[max(first for first in models if first <= run)], f"s{run}x"
        if run < 38:
            metadata.append(f"2025-01-01 00:00:00 | run-{run} | {model} | 2 subjects | a | note | {session}")
        for trader, side in (("a", "BUY"), ("b", "SELL")):
            for at in range(1, 34):
                side = {"BUY": "SELL", "SELL": "BUY"}[side]
                orders.append(f"{session},{trader},{trader},{at},{side},1,14.0,1,14.0,1")
            forecasts += [f"{session},{at},14.0,{trader},14,15,16,17,{model}" for at in range(1, 31)]
    return {
        name: "\n".join(lines).encode() for name, lines in zip(RAW_FILES, (orders, forecasts, metadata), strict=True)
    }
