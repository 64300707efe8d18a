"""Local models on simulated days, against transformers' `generate`, the processor's limit and vLLM.

Loading the weights is left out on every side. `generate` is slow, so it answers the decisions at a few evenly spaced
steps, whose prompts have the same mean length as the whole run's.
"""

import argparse
import json
import math
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from harness import Profile, report, require, timed

import retail_audit as ra
from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.generate import IntradayWork
from retail_audit.audit.run.plan import Job, draw_sample, make_plan, pinned
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.model import Request
from retail_audit.models.hf.load import load_format, load_network
from retail_audit.models.hf.packed_linear import Product
from retail_audit.models.local.chat_format import ChatFormat, open_images
from retail_audit.models.local.devices import fastest_dtype
from retail_audit.policies.intraday.llm import Trader
from retail_audit.runner.driver import LocalDriver
from retail_audit.runner.lifecycle import Execution, execute

GRANITE, SMOLVLM = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolVLM-256M-Instruct"
RANDOM_QWEN = "random-qwen"
QWEN_SHAPE = {"hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 24, "tie_word_embeddings": True}
QWEN_SHAPE |= {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}
CPU = torch.device("cpu")
DTYPE = fastest_dtype(CPU)
# What rounding can do between two correct programs, to a probability and to a logit.
ROUNDING = {"float32": (1e-4, 0.01), "bfloat16": (0.08, 0.75)}
VLLM = {"context": 2048, "engine_options": {"enforce_eager": True}}
PARTS = {
    "products with weights": "packed_linear:Product.__call__",
    "attention": "attention:Pass.attend",
    "recurrent layers": "recurrence:Recurring.run",
    "the rest of the language model": "kv_cache:SlotEngine._forward",
    "the rest of the image encoder": "images:Eyes.look",
    "resizing images": "model:HuggingFaceModel._process_images",
}

Cell = tuple[int, int]


@dataclass(frozen=True)
class Case:
    """Some work, and how many times as fast as `generate` it should go. `sampled` decisions are timed for that."""

    title: str
    source: str
    aim: int
    stock_days: int
    sampled: int
    reply: str = "action"
    input: str = "text"
    horizon: int = 10

    def settings(self, back_end: str = "hf") -> ra.ModelSettings:
        chosen = {"reply": self.reply, "input": self.input, "summary": True, "dtype": DTYPE}
        if self.input == "text":
            chosen["price_list"] = "minutes"
        return ra.ModelSettings(name=f"{back_end}:{self.source}", **chosen)


# A chart comes first in its prompt, so one step reuses nothing of another. Fewer steps then give the same ratio.
CASES = {
    "granite": Case("Granite, action only", GRANITE, 10, 8, 4),
    "qwen": Case("Qwen3.5-0.8B's shape with random weights, action only", RANDOM_QWEN, 8, 2, 3),
    "smolvlm": Case("SmolVLM, joint input, action only", SMOLVLM, 2, 2, 5, input="joint", horizon=65),
    "granite-memo": Case("Granite, with a memo", GRANITE, 4, 4, 3, "forced", horizon=30),
    "smolvlm-memo": Case("SmolVLM, joint input, with a memo", SMOLVLM, 2, 6, 6, "forced", "joint", 130),
}


def save_random_qwen(folder: Path) -> str:
    """Qwen3.5-0.8B's language model, with SmolLM2's tokenizer, which also spells numbers digit by digit."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("qwen3_5_text", **QWEN_SHAPE)
    transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder)
    return str(folder)


def generate(case: Case, back_end: str, out: Path, profile: Profile) -> float:
    """The seconds that a run takes, archive included."""
    backend = ra.BackendSettings(**({"device": "cpu"} if back_end == "hf" else VLLM))
    settings = ra.RunSettings(stock_days=case.stock_days, horizon=case.horizon)
    job = Job.of(None, case.settings(back_end), settings, backend)
    with closing(LocalDriver()) as driver, profile:  # A fresh driver, so that no run finds another's cache.
        plan = pinned(make_plan(job, draw_sample(ra.build_panel("sim:"), settings)), RunFolder(out), driver)
        work = IntradayWork(plan, "sim:")
        driver.prepare(work.deciders)
        profile.seconds.clear()
        return timed(lambda: execute(work, RunFolder(out), Execution(driver)))[0]


def archived(out: Path) -> dict[Cell, dict[str, Any]]:
    return {(record["episode"], record["step"]): record for record in Run.open(out).records()}


def first_requests(out: Path) -> dict[Cell, Request]:
    """The first request of each decision, checked against the archive."""
    run, requests = Run.open(out), {}
    trader = Trader(run.identity.prompt(1))
    days = [StockDay(run.sample, number, run.identity.settings) for number in range(len(run.sample))]
    for cell, record in archived(out).items():
        requests[cell] = next(trader.converse(days[cell[0]].observe()))
        require(requests[cell].prompt_hash() == record["calls"][0]["prompt_hash"], "a prompt differs from the run's")
        days[cell[0]].restore(record)
    return requests


def ask_singly(network: Any, chat: ChatFormat, request: Request) -> Any:
    prompt = chat.encode(request)
    if request.images:
        images = [open_images(request)]
        inputs = chat.processor(text=[prompt.text], images=images, return_tensors="pt", add_special_tokens=False)
    else:
        inputs = chat.tokenizer([prompt.text], return_tensors="pt", add_special_tokens=False)
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    options |= {} if request.choices else {"stop_strings": list(request.stop), "tokenizer": chat.tokenizer}
    return network.generate(**inputs, max_new_tokens=request.max_tokens, **options)


def agrees(output: Any, request: Request, record: dict[str, Any], chat: ChatFormat) -> bool:
    """The same P(long), or the same memo up to a token at which `generate` itself was near a tie."""
    in_probability, in_logits = ROUNDING[DTYPE]
    if request.choices:
        theirs = output.logits[0][0, chat.encode(request).choice_tokens].softmax(0)[0].item()
        return abs(theirs - record["probability"]) < in_probability
    ours, written = record["calls"][0]["text"], output.sequences[0, -len(output.logits) :].tolist()
    for at, [logits] in enumerate(output.logits):
        near = (logits > logits.max() - in_logits).nonzero()[:, 0].tolist()
        texts = [chat.tokenizer.decode([*written[:at], token], skip_special_tokens=True) for token in near]
        ending = ours + "\nACTION:"
        if not any(ending.startswith(text) or text.startswith(ending) for text in texts):
            return False
        if len(near) > 1:
            return True
    return True


@torch.inference_mode()
def multiply_rate() -> float:
    """The best rate of a large matrix product, in operations a second, by torch's usual route or by oneDNN."""
    rates = []
    for size in (1024, 2048):
        square, layer = torch.randn(size, size).to(getattr(torch, DTYPE)), torch.nn.Linear(size, size, bias=False)
        for product in (square.matmul, Product(layer.to(square.dtype), math.inf)):
            with suppress(AttributeError, RuntimeError):  # Not every build has oneDNN.
                rates.append(2 * size**3 / timed(lambda product=product, square=square: product(square), repeats=10)[0])
    return max(rates)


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
    report("The same, against matrix products", figures, f"{needed / limit:.0%}", "75%", needed >= 0.75 * limit)


def against_generate(case: Case, out: Path, seconds: float) -> None:
    chat = load_format(case.source, case.settings())
    network = load_network(case.source, case.settings(), chat.processor is not None, CPU)
    records, requests = archived(out), first_requests(out)
    steps = max(records)[1]
    cells = [(at % case.stock_days, int((at + 0.5) * steps / case.sampled) + 1) for at in range(case.sampled)]
    network.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=1)  # The first call reads the weights from disk.
    slow = 0.0
    for cell in cells:
        taken, output = timed(lambda cell=cell: ask_singly(network, chat, requests[cell]))
        require(agrees(output, requests[cell], records[cell], chat), f"the answers differ at {cell}")
        slow += taken
    ours, theirs = len(records) / seconds, len(cells) / slow
    figures = f"{ours:.3g} decisions/s in {DTYPE}; one generate call a decision: {theirs:.3g}"
    report(case.title, figures, f"{ours / theirs:.1f}x", f"{case.aim}x", ours >= case.aim * theirs)
    if (case.source, case.reply) == (GRANITE, "action"):
        against_products(network, [chat.encode(request).tokens for request in requests.values()], seconds)


def against_vllm(case: Case, out: Path, seconds: float, measured: Path) -> None:
    slow = json.loads(measured.with_suffix(".json").read_text())
    ours, theirs = archived(out), archived(measured)
    require(ours.keys() == theirs.keys(), "vLLM was measured on other stock-days")
    alike = [cell for cell in ours if ours[cell].get("memo") == theirs[cell].get("memo")]
    gaps = [abs(ours[cell]["probability"] - theirs[cell]["probability"]) for cell in alike]
    require(len(alike) > len(ours) / 3 and np.mean(gaps) < ROUNDING["bfloat16"][0] / 2, "vLLM's answers differ")
    written = [sum(one["calls"][0]["output_tokens"] for one in run.values()) for run in (ours, theirs)]
    figures = (
        f"{len(ours) / seconds:.2f} decisions/s; vLLM: {len(theirs) / slow:.2f}. Tokens written: "
        f"{written[0]:,} and {written[1]:,}. {len(alike) / len(ours):.0%} have the same memo or none, "
        f"and there P(long) differs by {np.mean(gaps):.3f} on average"
    )
    report(f"{case.title}, against vLLM", figures, f"{slow / seconds:.2f}x", "over 1x", slow > seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--stock-days", type=int, help="in place of each case's own number")
    parser.add_argument("--vllm", type=Path, metavar="DIR", help="compare with what --as-vllm left there")
    parser.add_argument("--as-vllm", type=Path, metavar="DIR", help="only measure vLLM, in its own environment")
    given = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for name in given.cases:
        with tempfile.TemporaryDirectory() as folder:
            case, out = replace(CASES[name], stock_days=given.stock_days or CASES[name].stock_days), Path(folder, name)
            if case.source == RANDOM_QWEN:
                case = replace(case, source=save_random_qwen(Path(folder, RANDOM_QWEN)))
            if given.as_vllm:
                seconds = generate(case, "vllm", given.as_vllm / name, Profile({}))
                (given.as_vllm / f"{name}.json").write_text(json.dumps(seconds))
                continue
            profile = Profile({part: f"retail_audit.models.hf.{place}" for part, place in PARTS.items()})
            seconds = generate(case, "hf", out, profile)
            against_generate(case, out, seconds)
            print(f"  Of our {seconds:.0f} s: {profile.shares(seconds)}", flush=True)
            if given.vllm:
                against_vllm(case, out, seconds, given.vllm / name)


if __name__ == "__main__":
    main()
