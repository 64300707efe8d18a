"""The price encoder, its pretraining, and stored checkpoints. None of it needs a language model."""

import numpy as np
import pytest
import torch
from helpers import FIXTURES, by_cell

import retail_audit as ra
from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.latent.channel_loss import _batch
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.policies.intraday.latent import LatentChannel
from retail_audit.signals.features import minute_features
from retail_audit.signals.latent_networks import PriceEncoder, vicreg_loss


def encoder_in(path):
    encoder = PriceEncoder()
    encoder.load_state_dict({name: torch.tensor(one) for name, one in Checkpoint.read(path).under("encoder.").items()})
    return encoder.eval().requires_grad_(False)


def test_the_defaults_are_the_papers():
    settings, encoder = ra.EncoderSettings(), PriceEncoder()
    assert (settings.epochs, settings.batch_size, settings.stocks, settings.seed) == (8, 512, 60, 0)
    gru = encoder.gru
    assert (gru.input_size, gru.num_layers, gru.hidden_size, gru.dropout, encoder.out.out_features) == (
        7,
        2,
        256,
        0.1,
        256,
    )


@pytest.mark.parametrize("minutes", [1, 10, 119, 120, 200])
def test_a_path_is_read_for_its_last_120_minutes_whatever_shares_its_batch(minutes):
    days, encoder = ra.build_panel("sim:dates=1,stocks=2").prices, PriceEncoder().eval().requires_grad_(False)
    encoder.fit_scale(days)
    window = torch.from_numpy(minute_features(days[:1])[:, max(minutes - 120, 0) : minutes]) / encoder.scale
    expected = encoder.out(encoder.gru(window.clamp(-5, 5))[1][-1, 0])
    torch.testing.assert_close(encoder([days[0, :minutes], days[1]])[0], expected)


def test_the_loss_is_vicregs():
    first, second = np.random.default_rng(0).normal(0, 0.7, (2, 30, 5))
    expected = 25 * np.mean((first - second) ** 2)
    for view in (first, second):
        expected += 25 / 2 * np.maximum(0, 1 - np.sqrt(view.var(axis=0, ddof=1) + 1e-4)).mean()
        expected += sum(np.cov(view[:, i], view[:, j])[0, 1] ** 2 for i in range(5) for j in range(5) if i != j) / 5
    assert vicreg_loss(torch.tensor(first), torch.tensor(second)).item() == pytest.approx(expected)


def test_pretraining_lowers_the_loss_and_the_embeddings_do_not_collapse(tmp_path):
    settings = ra.EncoderSettings(epochs=4, batch_size=64)
    path = ra.pretrain_latent("sim:dates=10,stocks=8,minutes=40", tmp_path / "encoder", settings=settings)
    losses = Checkpoint.read(path).header["losses"]
    assert np.mean(losses[-5:]) < 0.95 * losses[0]
    fresh = ra.build_panel("sim:dates=30,stocks=20,minutes=40,seed=1").prices
    embeddings = encoder_in(path)(list(fresh)).numpy().astype(float)
    centred = embeddings - embeddings.mean(axis=0)
    variances = np.linalg.eigvalsh(np.cov(centred.T))[::-1]
    assert centred.std(axis=0).min() > 0.003
    assert variances[0] < 0.8 * variances.sum() and variances[9] > 1e-3 * variances[0]
    for back in (1, 10, 39):  # Each of these returns can be read from embeddings of days that the probe never saw.
        returns = fresh[:, -1] / fresh[:, -1 - back] - 1
        weights = np.linalg.lstsq(centred[:400], returns[:400], rcond=0.01)[0]
        assert np.corrcoef(centred[400:] @ weights, returns[400:])[0, 1] > 0.8


def test_prices_that_never_move_are_said_to_collapse(tmp_path, caplog):
    data = "sim:dates=2,stocks=2,minutes=3,volatility_bps=0"
    ra.pretrain_latent(data, tmp_path / "encoder", settings=ra.EncoderSettings(epochs=1))
    assert "collapsed" in caplog.text


def test_only_the_chosen_stocks_and_dates_are_learnt_from(tmp_path):
    settings, digests = ra.EncoderSettings(until="2001-01-03", stocks=2, epochs=1), set()
    for dates in (3, 9):
        path = ra.pretrain_latent(f"sim:dates={dates},stocks=5,minutes=30", tmp_path / f"{dates}", settings=settings)
        header = Checkpoint.read(path).header
        assert (header["last_date"], header["stock_days"]) == ("2001-01-03", 6)
        digests.add(Checkpoint.read(path).digest)
    assert len(digests) == 1


def test_training_meets_every_decision_about_equally_often():
    met = np.zeros((12, 5), dtype=int)
    for update in range(60):
        np.add.at(met, _batch(update, met.shape, ra.ChannelSettings(batch_size=4)), 1)
    assert met.min() >= 3 and met.max() <= 5


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["latent", "pretrain", "--until", "1/2/2001"], "Give a date, as 2024-03-01"),
        (["latent", "pretrain", "--until", "2000-01-01"], "the data starts on 2001-01-01"),
        (["latent", "train", "--encoder", "e", "--model", "hf:x", "--tokens", 3], "Choose from: 0, 2, 8, 16"),
        (["latent", "train", "--encoder", "e", "--model", "hf:x"], "Cannot read e"),
        (["generate", "--policy", "trend", "--latent", "c"], "--latent applies only to a --model"),
        (["generate", "--policy", "trend", "--after", "2001-01-02"], "the data ends on 2001-01-02"),
    ],
)
def test_bad_input_is_explained(cli, arguments, complaint):
    assert complaint in cli(*arguments, "--data", "sim:dates=2", "--out", "out", status=2).stderr


def test_version_1_checkpoints_open_and_give_the_archived_codes(tmp_path):
    run = Run.open(FIXTURES / "latent-v1" / "run")
    channel = LatentChannel.restored(run.channel.arrays, ra.ChannelSettings(**run.channel.header["settings"]))
    torch.testing.assert_close(
        encoder_in(FIXTURES / "latent-v1" / "encoder.safetensors").state_dict(), channel.encoder.state_dict()
    )
    day = StockDay(run.sample, 0, run.identity.settings)
    for record in by_cell(run.folder.path)[: run.steps]:
        assert channel.speak([day.observe()])[0][0] == pytest.approx(record["latent"], abs=0.0011)
        day.restore(record)
    assert day.done
    ra.score(run.folder.path, report=tmp_path / "report.html")
    assert "What the soft tokens said" in (tmp_path / "report.html").read_text()
