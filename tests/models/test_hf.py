"""The `hf:` back end, against plain forward passes and transformers' own `generate`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from helpers import SMALL, journal
from tiny_models import FAMILIES, MAMBA, SMOL, tiny, tiny_tokenizer
from torch.nn.functional import scaled_dot_product_attention

import retail_audit as ra
from retail_audit.core.model import TOKEN_LIMIT, Message, Request
from retail_audit.models.hf.attention import KeyValues, Pass, PromptPiece
from retail_audit.models.hf.engines import Footprint, PlainEngine, choose_engine
from retail_audit.models.hf.kv_cache import Layout, SlotEngine
from retail_audit.models.hf.model import HuggingFaceModel
from retail_audit.models.hf.packed_linear import pack_weights
from retail_audit.models.local.chat_format import ChatFormat, choice_reply
from retail_audit.models.local.devices import free_bytes

GRANITE = "ibm-granite/granite-4.0-350m"


@torch.inference_mode()
def plain_logits(network, tokens):
    return network(torch.tensor([tokens]), use_cache=False, logits_to_keep=1).logits[0, -1]


@pytest.mark.parametrize(
    ("kind", "options", "engine_type"),
    [
        ("llama", {"num_key_value_heads": 2}, SlotEngine),
        ("qwen3", {"num_key_value_heads": 2, "head_dim": 8}, SlotEngine),
        ("gpt2", {}, SlotEngine),
        ("mistral", {"num_key_value_heads": 2, "sliding_window": 8}, SlotEngine),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}, SlotEngine),
        ("falcon_h1", {"num_key_value_heads": 2, "mamba_d_ssm": 64, **MAMBA}, SlotEngine),
        *[(family, {}, SlotEngine) for family in FAMILIES],
        ("bloom", {}, PlainEngine),
    ],
)
def test_any_order_of_growing_shrinking_and_shared_prompts_gives_plain_logits(kind, options, engine_type):
    network, fast = tiny(kind, **options), tiny(kind, **options)
    pack_weights(fast)
    engine, random = choose_engine(fast), np.random.default_rng(0)
    assert type(engine) is engine_type
    as_on_a_gpu = [SlotEngine(network, padded=True, recurrent=engine.recurrent)] if engine_type is SlotEngine else []
    known = [random.integers(1, 64, 30).tolist()]
    for _ in range(16):
        batch = []
        for _ in range(random.integers(1, 7)):
            stem = known[-random.integers(1, min(len(known), 8) + 1)]
            stem = stem[: random.integers(1, len(stem) + 1)] if random.random() < 0.3 else stem
            batch.append(stem + random.integers(1, 64, random.choice([0, 1, 1, 9, 190 * (len(stem) < 99)])).tolist())
        expected = torch.stack([plain_logits(network, tokens) for tokens in batch])
        hints = [Layout(random.choice([None, len(one) // 2, len(one) - 1]), random.integers(60)) for one in batch]
        for one in (engine, *as_on_a_gpu):
            torch.testing.assert_close(one.logits(batch, layouts=hints), expected, atol=1e-4, rtol=0)
        known += batch


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mamba", {"state_size": 4}),  # A scan that we do not know.
        ("gemma2", {"num_key_value_heads": 2, "head_dim": 8}),  # Scores that are capped.
        ("diffllama", {"num_key_value_heads": 2}),  # The same keys twice, with other values.
        ("llama4_text", {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size_mlp": 48, "moe_layers": []}),
    ],
)
def test_a_layer_that_the_slots_would_get_wrong_is_noticed_even_if_a_short_trial_agrees(kind, options, monkeypatch):
    monkeypatch.setattr("retail_audit.models.hf.engines.agree", lambda *_: True)
    assert type(choose_engine(tiny(kind, **options))) is PlainEngine


def test_a_reply_may_cross_the_length_at_which_phi_3_encodes_positions_anew():
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    lengths = {"max_position_embeddings": 64, "original_max_position_embeddings": 16}
    network = tiny("phi3", pad_token_id=0, eos_token_id=1, rope_parameters=rope, **lengths)
    engine = choose_engine(network)
    for tokens in (list(range(length)) for length in range(15, 20)):
        torch.testing.assert_close(engine.logits([tokens])[0], plain_logits(network, tokens), atol=1e-4, rtol=0)


def test_on_the_slow_path_equal_prompts_are_read_once_and_not_again_for_each_token():
    network, read = tiny("bloom"), []
    network.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].numel()))
    engine = PlainEngine(network)
    found = [engine.logits([list(range(length))] * 2) for length in (14, 15, 16)]
    assert read == [14, 1, 1]
    torch.testing.assert_close(found[-1], plain_logits(network, list(range(16))).expand(2, -1), atol=1e-4, rtol=0)


def test_without_a_hint_a_recurrent_model_learns_where_its_prompts_part():
    engine = choose_engine(tiny("qwen3_5_text"))
    days = [list(range(1, 41)) + [50 + day] * 120 for day in range(3)]
    for length in range(60, 161, 20):
        before = engine.tokens_computed
        engine.logits([day[:length] + [41] * 10 for day in days])
    assert engine.tokens_computed - before == 3 * (2 * 20 + 10)


@pytest.mark.parametrize("shift", [-400.0, 400.0])
def test_attention_scores_too_large_for_a_bare_exponential_give_plain_logits(shift):
    network = tiny("gpt2")
    network.transformer.h[0].attn.c_attn.bias.data[:64] = torch.tensor([shift / 16] * 32 + [8.0] * 32)
    tokens = list(range(1, 60))
    torch.testing.assert_close(
        SlotEngine(network).logits([tokens])[0], plain_logits(network, tokens), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("top", [3, 15, 30, 60])
def test_bfloat16_attention_stays_near_exact_as_scores_grow(top):
    torch.manual_seed(0)
    queries, keys, values = (torch.randn(1, 2, 64, 64).bfloat16() for _ in range(3))
    scale = top / (queries @ keys.mT).max().item()
    cache = KeyValues()
    cache.reserve(1, 64)
    found = Pass([PromptPiece(0, 0, 64)], cache, keys.device, padded=False).attend(queries, keys, values, scale)
    exact = scaled_dot_product_attention(queries.double(), keys.double(), values.double(), is_causal=True, scale=scale)
    assert (found.transpose(1, 2) - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize(("capability", "free"), [("AVX512", 0), ("AVX2", 0), ("AVX2", 10**9)])
@pytest.mark.parametrize("kind", ["llama", "mamba"])  # Mamba reads its layers' weights for itself.
def test_packed_weights_give_the_same_logits_for_few_rows_and_many(monkeypatch, kind, capability, free):
    network, prompts = tiny(kind), [[3, 4, 5], list(range(60))]
    expected = [plain_logits(network, tokens) for tokens in prompts]
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr("retail_audit.models.hf.packed_linear.free_bytes", lambda device: free)
    monkeypatch.setattr("retail_audit.models.hf.packed_linear._WORTH_A_COPY", 0)
    pack_weights(network)
    torch.testing.assert_close([plain_logits(network, tokens) for tokens in prompts], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_16_bits_each_family_keeps_the_fast_path_and_is_as_exact_as_a_plain_pass(family):
    network, tokens = tiny(family, initializer_range=0.1).bfloat16(), list(range(1, 60))
    engine = choose_engine(network)
    engine.logits([tokens[:30]])
    found, plain = engine.logits([tokens])[0], plain_logits(network, tokens)
    exact = plain_logits(network.float(), tokens)
    assert type(engine) is SlotEngine
    assert (found - exact).norm() < 3 * (plain - exact).norm()


@pytest.mark.parametrize(
    ("room", "writes", "expected"), [(100, False, 16), (100, True, 32), (7, True, 4), (0, True, 1)]
)
def test_the_batch_is_cut_to_what_half_the_free_memory_can_cache(monkeypatch, room, writes, expected):
    network = tiny("llama", num_key_value_heads=2)
    cache = network(torch.arange(50)[None], use_cache=True).cache
    one_day = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    monkeypatch.setattr("retail_audit.models.hf.model.free_bytes", lambda device: 2 * room * one_day)
    tokenizer = SimpleNamespace(eos_token_id=0, chat_template=None)
    assert HuggingFaceModel(network, ChatFormat(tokenizer)).batch_size(50, writes) == expected


@pytest.mark.parametrize(
    ("kind", "per_token", "per_state"),
    [
        ("gemma4_text", 2 * 2 * (8 + 16), 0),  # Two sizes of head, and two more layers that borrow their keys.
        ("qwen3_5_text", 2 * 2 * 16, 4 * 8 * 8 + 4 * (16 + 16 + 32)),
    ],
)
def test_the_cache_is_sized_layer_by_layer(monkeypatch, kind, per_token, per_state):
    model, one_day = HuggingFaceModel(tiny(kind), ChatFormat(tiny_tokenizer())), 4 * (50 * per_token + 5 * per_state)
    for free, expected in ((2 * 8 * one_day, 8), (2 * 8 * one_day - 1, 4)):
        monkeypatch.setattr("retail_audit.models.hf.model.free_bytes", lambda device, free=free: free)
        assert model.batch_size(50, False) == expected


def cached_bytes(model):
    return sum(buffer.nbytes for pair in model._engine.cache._layers for buffer in pair)


LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}


@pytest.mark.parametrize(("kind", "options"), [("llama", {}), ("minicpm3", {"num_key_value_heads": 4, **LATENT})])
def test_the_cache_keeps_to_half_the_memory_whatever_ran_before(monkeypatch, kind, options):
    model, memory = HuggingFaceModel(tiny(kind, **options), ChatFormat(tiny_tokenizer())), 2**22
    monkeypatch.setattr("retail_audit.models.hf.model.free_bytes", lambda device: memory - cached_bytes(model))
    sizes = []
    for tokens in (256, 1024, 256):
        sizes.append(model.batch_size(tokens, False))
        model._engine.logits([[5] * (tokens - 1) + [day] for day in range(sizes[-1])])
        assert memory / 4 < cached_bytes(model) <= memory / 2
    assert sizes[0] == sizes[2] > sizes[1]


@pytest.mark.parametrize("family", ["granitemoehybrid", "qwen3_5_text"])
def test_a_recurrent_state_takes_no_more_memory_than_was_counted(family):
    network = tiny(family)
    engine = choose_engine(network)
    engine.logits([list(range(60)) * 2])
    assert (
        0 < sum(one.untyped_storage().nbytes() for one in engine.latest_state(0)) <= Footprint.of(network).state_bytes
    )


V1 = {"memory.limit_in_bytes": 1000, "memory.usage_in_bytes": 700, "memory.stat": "cache 300\ntotal_inactive_file 100"}
V2 = {"memory.max": 1000, "memory.current": 700, "memory.stat": "file 300\ninactive_file 100"}


@pytest.mark.parametrize(
    ("groups", "folders", "expected"),
    [
        ("0::/", {"": V2}, 400),
        ("0::/", {"": V2 | {"memory.max": "max"}}, 5000),
        ("0::/job/step", {"job": V2, "job/step": V2 | {"memory.max": 9000}}, 400),
        ("0::/", {"": V2 | {"memory.current": 1200}}, 0),
        ("5:cpu:/\n4:hugetlb,memory:/docker/abc\n0::/", {"memory": V1}, 400),
        ("4:memory:/", {"memory": V1 | {"memory.limit_in_bytes": 2**63 - 4096}}, 5000),
        (None, {}, 5000),
    ],
)
def test_free_memory_is_the_least_of_the_machines_and_each_containers(tmp_path, monkeypatch, groups, folders, expected):
    files = {f"sys/fs/cgroup/{folder}/{name}": text for folder, held in folders.items() for name, text in held.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    assert free_bytes(torch.device("cpu"), tmp_path) == expected


def test_a_choice_that_was_weighed_before_is_only_drawn_again():
    network, chat = tiny("llama", vocab_size=256), ChatFormat(tiny_tokenizer())
    requests = [ask("Long?", choices=("1", "0"), temperature=5.0, seed=seed) for seed in range(20)]
    model = HuggingFaceModel(network, chat)
    model.complete(requests[:1])
    computed, replies = model._engine.tokens_computed, model.complete(requests)
    assert model._engine.tokens_computed == computed
    assert [one.text for one in replies] == [one.text for one in HuggingFaceModel(network, chat).complete(requests)]
    assert {reply.text for reply in replies} == {"1", "0"}


def test_each_token_is_computed_once():
    engine = SlotEngine(tiny("llama"))
    days = [list(range(1, 41)) + [50 + day] * 12 for day in range(4)]
    for length in (43, 46, 49, 52):
        engine.logits([day[:length] for day in days])
        days.reverse()
    assert engine.tokens_computed == 40 + 4 * 12


@pytest.fixture(scope="module")
def smol():
    network = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return network, transformers.AutoTokenizer.from_pretrained(SMOL)


def chat(tokenizer, request):
    messages = [{"role": message.role, "content": message.text} for message in request.messages]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return tokenizer(text + request.prefill, add_special_tokens=False).input_ids


def ask(text, **options):
    return Request((Message("user", text),), **options)


@pytest.mark.model
def test_granites_archived_probabilities_equal_plain_forward_passes(tmp_path, monkeypatch):
    requests, complete = {}, HuggingFaceModel.complete

    def spy(self, batch):
        requests.update({request.prompt_hash(): request for request in batch})
        return complete(self, batch)

    monkeypatch.setattr(HuggingFaceModel, "complete", spy)
    model = ra.ModelSettings(name=f"hf:{GRANITE}", reply="action", summary=True, dtype="float32")
    records = journal(
        ra.generate("sim:dates=2,stocks=2,minutes=50", tmp_path, model=model, backend=ra.BackendSettings(batch_size=3))
    )

    network = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    for record in records[::2]:  # Every step and stock-day is among them.
        logits = plain_logits(network, chat(tokenizer, requests[record["calls"][0]["prompt_hash"]]))
        expected = logits[tokenizer.convert_tokens_to_ids(["1", "0"])].softmax(0)[0].item()
        assert record["probability"] == pytest.approx(expected, abs=1e-4)
        assert record["action"] == (expected > 0.5)
    assert len(records) == 16
    assert ra.score(tmp_path).switches > 0


@pytest.mark.model
def test_in_16_bits_the_two_answers_do_not_tie(smol):
    network = tiny("llama", vocab_size=len(smol[1])).to(torch.bfloat16)
    long, flat = smol[1].convert_tokens_to_ids(["1", "0"])
    weight = network.lm_head.weight.data
    weight[flat] = weight[long]
    weight[flat, 0] *= 1.01
    requests = [ask(f"Day {day}.", prefill="ACTION: ", choices=("1", "0")) for day in range(12)]
    assert any(plain_logits(network, chat(smol[1], one))[[long, flat]].diff() == 0 for one in requests)
    replies = HuggingFaceModel(network, ChatFormat(smol[1])).complete(requests)
    assert all(reply.probabilities["1"] != 0.5 for reply in replies)


def test_an_exact_tie_favours_neither_answer():
    replies = [choice_reply(ask("", choices=("1", "0"), seed=seed), np.zeros(2), 1) for seed in range(400)]
    assert 170 < sum(reply.text == "1" for reply in replies) < 230


@pytest.mark.model
def test_batched_writing_equals_generate(smol):
    network, tokenizer = smol
    requests = [
        ask("Reply with the word yes.", max_tokens=20),
        ask("Describe a stock market at length.", max_tokens=12),
        ask("What is the capital of France?", max_tokens=20),
        ask("Count upwards.", prefill="1, 2,", max_tokens=4),
    ]
    replies = HuggingFaceModel(network, ChatFormat(tokenizer)).complete(requests)
    for request, reply in zip(requests, replies, strict=True):
        prompt = chat(tokenizer, request)
        tokens = network.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=request.max_tokens)[0]
        assert reply.text == tokenizer.decode(tokens[len(prompt) :], skip_special_tokens=True)
        assert (reply.stop_reason == TOKEN_LIMIT) == (tokens[-1] != tokenizer.eos_token_id)
        assert (reply.input_tokens, reply.output_tokens) == (len(prompt), len(tokens) - len(prompt))
    assert len({reply.stop_reason for reply in replies}) == 2


@pytest.mark.model
@pytest.mark.parametrize("temperature", [0, 0.3])
def test_drafts_save_passes_and_change_no_reply(smol, monkeypatch, temperature):
    network = tiny("llama", vocab_size=len(smol[1]), initializer_range=1.0)
    requests = [ask(f"Day {day % 3}.", max_tokens=14 + day, temperature=temperature, seed=day % 4) for day in range(7)]
    passes = []
    network.register_forward_hook(lambda *_: passes.append(1))

    def in_turn():
        model = HuggingFaceModel(network, ChatFormat(smol[1]))
        passes.clear()
        return [model.complete(requests[at : at + 3]) for at in range(5)], len(passes)

    replies, with_drafts = in_turn()
    monkeypatch.setattr("retail_audit.models.hf.model._DRAFT_TOKENS", 0)
    expected, without = in_turn()
    assert replies == expected
    assert with_drafts < without


@pytest.mark.model
def test_sampling_follows_the_seed_not_the_batch_and_stop_text_is_left_out(smol):
    model = HuggingFaceModel(smol[0], ChatFormat(smol[1]))
    first, second = (ask("Tell a story.", max_tokens=8, temperature=1.0, seed=seed) for seed in (1, 2))
    together = model.complete([first, second, ask("Count.", prefill="1, 2, 3,", stop=("5",), max_tokens=12)])
    assert model.complete([second]) == [together[1]] != [together[0]]
    assert together[2].text == " 4, "


@pytest.mark.model
@pytest.mark.parametrize("reply", ["free", "forced"])
def test_a_real_model_writes_memos(tmp_path, reply):
    model = ra.ModelSettings(name=f"hf:{SMOL}", reply=reply, max_tokens=8, temperature=1.5)
    for record in journal(ra.generate("sim:dates=2,stocks=1,minutes=30", tmp_path, model=model)):
        assert record["calls"][0]["text"]
        if reply == "forced":
            assert record.get("memo", "") in record["calls"][0]["text"]
            assert 0 < record["probability"] < 1
        else:
            assert (record["action"] is None) == ("failure" in record)
    assert reply == "free" or any("memo" in record for record in journal(tmp_path))
    assert "Prices so far" in ra.show(tmp_path)


@pytest.mark.model
def test_a_local_folder_is_identified_by_its_weights_and_a_long_prompt_is_never_cut(tmp_path, smol):
    network = tiny("llama", vocab_size=len(smol[1]), max_position_embeddings=300)
    network.save_pretrained(tmp_path / "model")
    smol[1].save_pretrained(tmp_path / "model")
    name = f"hf:{tmp_path / 'model'}"
    ra.generate(SMALL, tmp_path / "run", model=ra.ModelSettings(name=name, reply="action"))
    ra.generate(SMALL, tmp_path / "long", model=ra.ModelSettings(name=name, reply="action", price_list="minutes"))
    failed = {record["step"]: record.get("failure") for record in journal(tmp_path / "long")}
    assert (failed[1], failed[5]) == (None, "prompt too long")
    network.lm_head.weight.data += 1
    network.save_pretrained(tmp_path / "model")
    with pytest.raises(ra.InputError, match="--revision was sha256"):
        ra.generate(SMALL, tmp_path / "run", model=ra.ModelSettings(name=name, reply="action"))
