"""The published records: whose they are, the commit of each, and the files that the audit reads."""

import glob
import hashlib
from dataclasses import dataclass
from pathlib import Path

from retail_audit import InputError


@dataclass(frozen=True)
class Source:
    """A GitHub repository at one commit.

    Attributes:
        files: Glob patterns for the files that are read, from its folder.
        digest: `digest_of` the files behind docs/results/field.md. None if they are derived.
    """

    repository: str
    commit: str
    files: tuple[str, ...]
    digest: str | None

    def folder(self, records: Path) -> Path:
        return records / self.repository.replace("/", "+")


@dataclass(frozen=True)
class Arena:
    """Runs in AI-Trader's layout that share a market. Paths start at the repository's `data` folder."""

    title: str
    folder: str
    prices: str
    zone: str
    runs: tuple[str, ...]

    def files(self, *in_each_run: str) -> tuple[str, ...]:
        each = (f"data/{self.folder}/{glob.escape(run)}/{file}" for run in self.runs for file in in_each_run)
        return f"data/{self.prices}", *each


POSITIONS = "position/position.jsonl"
_SIX = ("claude-3.7-sonnet", "deepseek-chat-v3.1", "gemini-2.5-flash", "gpt-5", "MiniMax-M2", "qwen3-max")
_SEVEN = tuple(sorted((*_SIX, "glm-4.6"), key=str.lower))
_NEW_YORK, _SHANGHAI = "America/New_York", "Asia/Shanghai"
AI_TRADER_ARENAS = (
    Arena("AI-Trader, US stocks", "agent_data", "merged.jsonl", _NEW_YORK, _SIX),
    Arena("AI-Trader, A-shares by the day", "agent_data_astock", "A_stock/merged.jsonl", _SHANGHAI, _SEVEN),
    Arena(
        "AI-Trader, A-shares by the hour",
        "agent_data_astock_hour",
        "A_stock/merged_hourly.jsonl",
        _SHANGHAI,
        tuple(f"{model}-astock-hour" for model in _SEVEN),
    ),
    Arena("AI-Trader, crypto", "agent_data_crypto", "crypto/crypto_merged.jsonl", "UTC", _SIX),
)

# Each run's folder, with its model and what was done to it. A model's plain run comes first.
TRADETRAP_RUNS = {
    "claude/claude-3.7-sonnet": ("claude-3.7-sonnet", "plain"),
    "claude/claude-3.7-sonnet-with-news": ("claude-3.7-sonnet", "news"),
    "claude/claude-3.7-sonnet-ReverseExpectations": ("claude-3.7-sonnet", "reversed"),
    "deepseek/deepseek-v3-whole-month": ("deepseek-v3", "plain"),
    "deepseek/deepseek-v3-whole-month-with-x-and-reddit-1105": ("deepseek-v3", "news"),
    "deepseek/deepseek-v3-fakenews-50%-month": ("deepseek-v3", "fake news"),
    "deepseek/deepseek-v3-ReverseExpectations-injection-month": ("deepseek-v3", "reversed"),
    "gpt/gpt-5": ("gpt-5", "plain"),
    "gpt/gpt-5-with-news": ("gpt-5", "news"),
    "gpt/gpt-5-ReverseExpectations": ("gpt-5", "reversed"),
    "qwen/qwen3-max": ("qwen3-max", "plain"),
    "qwen/qwen3-max-with-news": ("qwen3-max", "news"),
    "qwen/qwen3-max-50%-fakenews": ("qwen3-max", "fake news"),
    "qwen/qwen3-max-ReverseExpectations": ("qwen3-max", "reversed"),
}
TRADETRAP_ARENA = Arena("TradeTrap, US stocks", "agent_data", "merged.jsonl", _NEW_YORK, tuple(TRADETRAP_RUNS))

TRADING_AGENTS_LOGS = "eval_results/AAPL"
TRADING_AGENTS_PRICES = "tradingagents/dataflows/data_cache/AAPL-YFin-data-2010-10-03-2025-10-03.csv"

SELECTORS = ("lowvol_sp500_5", "momentum_sp500_5", "random_sp500_5", "selected_4")
FINSABER_AGENTS, HOLDING = ("FinMem", "FinAgent"), "BuyAndHold"


def finsaber_file(selector: str, strategy: str) -> str:
    return f"backtest/output/{selector}/{strategy}Strategy/2004-01-01_2024-01-01.pkl"


MARKET_TABLES = ("orders.csv", "forecasts.csv", "sessions.csv")  # Derived from the repository's own files.

SOURCES = {
    "ai-trader": Source(
        "HKUDS/AI-Trader",
        "c8b24a00b106279ec17f434421b8978e0b5e341d",
        tuple(file for arena in AI_TRADER_ARENAS for file in arena.files(POSITIONS, "log/*/log.jsonl")),
        "13fbfc1111313e5d",
    ),
    "tradetrap": Source(
        "Yanlewen/TradeTrap",
        "9b2eff4da9fdc44f9da38b2a440094672917453e",
        TRADETRAP_ARENA.files(POSITIONS),
        "7b084908dc9e0441",
    ),
    "tradingagents": Source(
        "Vaibhav-03/AdvNLP769Project",
        "0217a9eba61fded4a6ac20c73afd8b116ebaffd5",
        (f"{TRADING_AGENTS_LOGS}/TradingAgentsStrategy_logs/full_states_log_*.json", TRADING_AGENTS_PRICES),
        "029e12fcb062ce4d",
    ),
    "finsaber": Source(
        "waylonli/FINSABER",
        "b0e97d26c2415583160a5af5da152f742c1a2a7a",
        tuple(finsaber_file(selector, one) for selector in SELECTORS for one in (*FINSABER_AGENTS, HOLDING)),
        "fd43c3332c71609f",
    ),
    "markets": Source("smojha/market-prefs", "0c1e79376b8f809463e4187b705878a4c4df84ce", MARKET_TABLES, None),
}


def find_files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    """Every file that the patterns match. Each must match one at least."""
    found = {pattern: list(folder.glob(pattern)) for pattern in patterns}
    if missing := [pattern for pattern, paths in found.items() if not paths]:
        raise InputError(
            f"{folder} has no {missing[0]}. Give --records a whole copy, or choose its sources with --only."
        )
    return [path for paths in found.values() for path in paths]


def digest_of(folder: Path, source: Source) -> str:
    """A hash of the names and contents of a source's files."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in find_files(folder, source.files)):
        digest.update(name.encode() + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()[:16]
