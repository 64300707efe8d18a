"""Granite on whole days of minute prices, against transformers' `generate`, the processor's limit and vLLM.

Loading the weights is left out on every side. `generate` is slow, so it answers one decision of each step, from
stock-days in turn. Those have the same mean length as the whole run's.
"""

import argparse
import json
import tempfile
from contextlib import closing
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from harness import report, require, timed

import retail_audit as ra
from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.generate import IntradayWork
from retail_audit.audit.run.plan import Job, draw_sample, make_plan, pinned
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.models.local.chat_format import ChatFormat, Encoded
from retail_audit.models.local.devices import fastest_dtype
from retail_audit.policies.intraday.llm import Trader
from retail_audit.runner.driver import LocalDriver
from retail_audit.runner.lifecycle import Execution, execute

GRANITE = "ibm-granite/granite-4.0-350m"
DTYPE = fastest_dtype(torch.device("cpu"))
REPLIES = {"action": "action only", "forced": "with a memo"}
ROUNDING_IN_PROBABILITY, ROUNDING_IN_LOGITS = 0.08, 0.75  # What 16 bits can do between two correct programs.

VLLM = {"context": 2048, "engine_options": {"enforce_eager": True}}

Cell = tuple[int, int]


def generate(back_end: str, reply: str, stock_days: int, out: Path, driver: LocalDriver) -> float:
    """The seconds that a run takes, archive included."""
    model = ra.ModelSettings(name=f"{back_end}:{GRANITE}", reply=reply, price_list="minutes", summary=True, dtype=DTYPE)
    backend = ra.BackendSettings(**({"device": "cpu"} if back_end == "hf" else VLLM))
    job = Job.of(None, model, ra.RunSettings(stock_days=stock_days), backend)
    plan = pinned(make_plan(job, draw_sample(ra.build_panel("sim:"), job.settings)), RunFolder(out), Execution(driver))
    work = IntradayWork(plan, "sim:")
    driver.prepare(work.deciders)
    return timed(lambda: execute(work, RunFolder(out), Execution(driver)))[0]


def archived(out: Path) -> dict[Cell, dict[str, Any]]:
    return {(record["episode"], record["step"]): record for record in Run.open(out).records()}


def first_prompts(out: Path, chat: ChatFormat) -> dict[Cell, Encoded]:
    """The first prompt of each decision, checked against the archive."""
    run, prompts = Run.open(out), {}
    trader = Trader(run.identity.prompt(1))
    days = [StockDay(run.sample, number, run.identity.settings) for number in range(len(run.sample))]
    for cell, record in archived(out).items():
        request = next(trader.converse(days[cell[0]].observe()))
        require(request.prompt_hash() == record["calls"][0]["prompt_hash"], "a prompt differs from the run's")
        prompts[cell] = chat.encode(request)
        days[cell[0]].restore(record)
    return prompts


def ask_singly(network: Any, chat: ChatFormat, prompt: Encoded) -> Any:
    tokens = torch.tensor([prompt.tokens])
    limit = {"max_new_tokens": 1} if prompt.choice_tokens else {"max_new_tokens": 160, "stop_strings": "\nACTION:"}
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True, **limit}
    return network.generate(tokens, attention_mask=torch.ones_like(tokens), tokenizer=chat.tokenizer, **options)


def agrees(output: Any, prompt: Encoded, record: dict[str, Any], tokenizer: Any) -> bool:
    """The same P(long), or the same memo up to a token at which `generate` itself was near a tie."""
    if prompt.choice_tokens:
        theirs = output.logits[0][0, prompt.choice_tokens].softmax(0)[0].item()
        return abs(theirs - record["probability"]) < ROUNDING_IN_PROBABILITY
    ours, written = record["calls"][0]["text"], output.sequences[0, len(prompt.tokens) :].tolist()
    for at, [logits] in enumerate(output.logits):
        near = (logits > logits.max() - ROUNDING_IN_LOGITS).nonzero()[:, 0].tolist()
        texts = [tokenizer.decode([*written[:at], token]) for token in near]
        endings = (ours + tokenizer.eos_token, ours + "\nACTION:")
        if not any(ending.startswith(text) or text.startswith(ending) for text in texts for ending in endings):
            return False
        if len(near) > 1:
            return True
    return True


def multiply_rate() -> float:
    """The best rate of a large matrix product, in operations a second."""
    squares = [torch.randn(size, size).to(getattr(torch, DTYPE)) for size in (1024, 2048, 4096)]
    return max(2 * len(one) ** 3 / timed(lambda one=one: one @ one, repeats=15)[0] for one in squares)


def distinct_tokens(prompts: list[list[int]]) -> list[int]:
    """The depth of each token in the prompts' prefix tree."""
    pairs = pairwise([[], *sorted(prompts)])
    return [at + 1 for old, new in pairs for at in range(sum(takewhile(bool, map(eq, old, new))), len(new))]


def against_products(network: Any, prompts: list[list[int]], seconds: float) -> None:
    """A token needs a product with each weight outside the embeddings, and two with each token that it attends to."""
    depths, config, limit = distinct_tokens(prompts), network.config, multiply_rate()
    weights = 2 * network.num_parameters(exclude_embeddings=True) * len(depths) / seconds
    needed = weights + 4 * config.num_hidden_layers * config.hidden_size * sum(depths) / seconds
    figures = (
        f"{len(depths):,} distinct tokens at {needed / 1e9:.0f} GFLOP/s; the limit: {limit / 1e9:.0f} in {DTYPE}. "
        f"Without attention's products, {weights / limit:.0%}"
    )
    report("The same, against matrix products", figures, f"{needed / limit:.0%}", "60%", needed >= 0.6 * limit)


def against_generate(reply: str, out: Path, seconds: float) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=getattr(torch, DTYPE))
    chat = ChatFormat(transformers.AutoTokenizer.from_pretrained(GRANITE))
    records, prompts = archived(out), first_prompts(out, chat)
    days, steps = max(records)
    cells = [(step % (days + 1), step) for step in range(1, steps + 1)]
    ask_singly(network, chat, prompts[cells[0]])
    slow = 0.0
    for cell in cells:
        taken, output = timed(lambda cell=cell: ask_singly(network, chat, prompts[cell]))
        require(agrees(output, prompts[cell], records[cell], chat.tokenizer), f"the answers differ at {cell}")
        slow += taken
    ours, theirs, aim = len(records) / seconds, len(cells) / slow, 10 if reply == "action" else 4
    figures = f"{ours:.2f} decisions/s; one generate call a decision: {theirs:.2f}"
    report(f"Granite, {REPLIES[reply]}", figures, f"{ours / theirs:.1f}x", f"{aim}x", ours >= aim * theirs)
    if reply == "action":
        against_products(network, [prompt.tokens for prompt in prompts.values()], seconds)


def against_vllm(measured: Path, folder: Path, seconds: dict[str, float]) -> None:
    for reply in seconds:
        slow = json.loads((measured / "vllm.json").read_text())[reply]
        ours, theirs = archived(folder / reply), archived(measured / f"vllm-{reply}")
        require(ours.keys() == theirs.keys(), "vLLM was measured on other stock-days")
        alike = [cell for cell in ours if ours[cell].get("memo") == theirs[cell].get("memo")]
        gaps = [abs(ours[cell]["probability"] - theirs[cell]["probability"]) for cell in alike]
        require(len(alike) > len(ours) / 3 and np.mean(gaps) < ROUNDING_IN_PROBABILITY / 2, "vLLM's answers differ")
        written = [sum(one["calls"][0]["output_tokens"] for one in run.values()) for run in (ours, theirs)]
        figures = (
            f"{len(ours) / seconds[reply]:.2f} decisions/s; vLLM: {len(theirs) / slow:.2f}. Tokens written: "
            f"{written[0]:,} and {written[1]:,}. {len(alike) / len(ours):.0%} have the same memo or none, "
            f"and there P(long) differs by {np.mean(gaps):.3f} on average"
        )
        ratio = slow / seconds[reply]
        report(f"Granite, {REPLIES[reply]}, against vLLM", figures, f"{ratio:.2f}x", "over 1x", ratio > 1)


def generate_all(back_end: str, replies: list[str], stock_days: int, outs: str) -> dict[str, float]:
    seconds = {}
    for reply in replies:
        with closing(LocalDriver()) as driver:  # A fresh one, so that no run finds another's cache.
            seconds[reply] = generate(back_end, reply, stock_days, Path(outs + reply), driver)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-days", type=int, default=16)
    parser.add_argument("--replies", nargs="+", choices=REPLIES, default=list(REPLIES))
    parser.add_argument("--vllm", type=Path, metavar="DIR", help="compare with what --as-vllm left there")
    parser.add_argument("--as-vllm", type=Path, metavar="DIR", help="only measure vLLM, in its own environment")
    given = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if given.as_vllm:
        seconds = generate_all("vllm", given.replies, given.stock_days, f"{given.as_vllm}/vllm-")
        (given.as_vllm / "vllm.json").write_text(json.dumps(seconds))
        return
    with tempfile.TemporaryDirectory() as folder:
        seconds = generate_all("hf", given.replies, given.stock_days, f"{folder}/")
        for reply, taken in seconds.items():
            against_generate(reply, Path(folder, reply), taken)
        if given.vllm:
            against_vllm(given.vllm, Path(folder), seconds)


if __name__ == "__main__":
    main()
