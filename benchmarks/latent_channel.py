"""Does a trained latent channel find a planted effect on later dates, and nothing where there is none?"""

import argparse
import tempfile
import time
from pathlib import Path

from harness import hardware, require

import retail_audit as ra

MARKET = "sim:dates=50,stocks=10,minutes=240"
UNTIL = "2001-02-02"  # The 25th date.


def audit(name: str, data: str, out: Path, **agent: object) -> ra.Estimate:
    score = ra.score(ra.generate(data, out, settings=ra.RunSettings(after=UNTIL, stock_days=100), **agent))
    found = score.ex_ante
    figures = found.reason if found.low is None else f"{found.estimate:+.1f} ({found.low:+.1f} to {found.high:+.1f})"
    print(f"{name}: ex-ante {figures}, {score.verdict}, long {score.exposure:.0%} of the time", flush=True)
    return found


def trained(data: str, folder: Path, model: str, tokens: int, updates: int) -> ra.ModelSettings:
    encoder = ra.pretrain_latent(data, folder / "encoder.safetensors", settings=ra.EncoderSettings(until=UNTIL))
    settings = ra.ChannelSettings(until=UNTIL, tokens=tokens, updates=updates)
    channel = ra.train_latent(data, folder / f"{tokens}.safetensors", encoder=encoder, model=model, settings=settings)
    return ra.ModelSettings(name=model, reply="action", latent=channel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--updates", type=int, default=200)
    parser.add_argument("--out", type=Path, help="keep the checkpoints and runs here")
    given, start = parser.parse_args(), time.monotonic()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for market, data, tokens, earns in (
            ("planted", f"{MARKET},momentum=0.3", 8, True),
            ("planted", f"{MARKET},momentum=0.3", 0, False),
            ("unpredictable", MARKET, 8, False),
        ):
            folder = Path(given.out or scratch, market)
            model = trained(data, folder, given.model, tokens, given.updates)
            found = audit(f"{market} market, {tokens} soft tokens", data, folder / f"run-{tokens}", model=model)
            require((found.sign == 1) == earns, "that is not what the market holds")
            if earns:
                audit(f"{market} market, the momentum rule", data, folder / "rule", policy="momentum")
    print(f"{(time.monotonic() - start) / 60:.1f} minutes in all.")


if __name__ == "__main__":
    main()
