import json

import pytest
import safetensors.torch
import torch

import models
from circuits import CircuitsError, Data, run
from circuits.model.adapter import Adapter

ZOO = "copy sort count most-frequent dyck-2 no-three-zeros ab-d-bc even-length copy-early addition"
NAMES = ["0", "1", "2", "3", "x", "[SEP]", "start", "<pad>"]
SIZES = {"vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 24, "bos_token_id": 6, "eos_token_id": 7, "pad_token_id": 7}
GROUPED = {"intermediate_size": 24, "num_key_value_heads": 2}
WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
TOKENS = torch.randint(8, (3, 24), generator=torch.Generator().manual_seed(1))


def build(kind="gpt2", **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(kind, **SIZES | settings)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in model.parameters():
            weight.add_(0.3 * torch.randn_like(weight))
    return model.eval()


def assert_same(folder, original):
    model, _ = models.load(folder)
    assert type(model).__name__ == "HookedTransformer"
    assert (model(TOKENS) - original(TOKENS).logits).abs().max() < 1e-3


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(tmp_path):
    build().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"activation_function": "relu", "layer_norm_epsilon": 0.1, "n_inner": 10}),
        ("gpt2", {"activation_function": "gelu", "tie_word_embeddings": False}),
        ("gpt2", {"activation_function": "swish", "scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {"activation_function": "gelu_pytorch_tanh", "scale_attn_weights": False}),
        ("gpt2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {"reorder_and_upcast_attn": True}),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 5}),
        ("gpt_neox", {"intermediate_size": 24, "rotary_pct": 0.5}),
        (
            "gpt_neox",
            {
                "use_parallel_residual": False,
                "intermediate_size": 24,
                "rotary_pct": 1.0,
                "rotary_emb_base": 50,
            },
        ),
        ("gptj", {"rotary_dim": 2, "layer_norm_epsilon": 0.1}),
        ("opt", {"ffn_dim": 24, "word_embed_proj_dim": 16}),
        ("bloom", {}),
        ("bloom", {"hidden_size": 12, "num_attention_heads": 3}),
        ("llama", GROUPED),
        ("llama", GROUPED | {"head_dim": 6}),
        ("mistral", GROUPED | {"sliding_window": 5}),
        ("mixtral", GROUPED | EXPERTS),
        ("qwen2", GROUPED | {"head_dim": 6}),
        ("qwen3", GROUPED | {"head_dim": 6}),
        ("phi", {"intermediate_size": 24}),
        ("phi3", GROUPED),
        ("gemma", GROUPED | {"head_dim": 6}),
        ("gemma", GROUPED | {"head_dim": 6, "num_key_value_heads": 4, "hidden_activation": None}),
        ("gemma2", GROUPED | WINDOWS | {"head_dim": 6}),
        ("gemma3_text", GROUPED | WINDOWS | {"head_dim": 6}),
        ("olmo", {"intermediate_size": 24}),
        ("olmo2", {"intermediate_size": 24}),
        ("olmo2", GROUPED),
        ("olmo3", GROUPED | WINDOWS),
        ("olmoe", GROUPED | {"num_experts": 3, "num_experts_per_tok": 2}),
        ("apertus", GROUPED),
        ("gpt_oss", GROUPED | WINDOWS | EXPERTS | {"head_dim": 6}),
    ],
)
def test_families_and_settings_give_hugging_faces_logits(tmp_path, kind, settings):
    original, folder = build(kind, **settings), tmp_path / "not-a-llama-or-gemma"
    original.save_pretrained(folder)
    assert_same(folder, original)


def test_scores_are_recomputed_with_blooms_slopes(tmp_path):
    original = build("bloom", hidden_size=12, num_attention_heads=3)
    original.save_pretrained(tmp_path)
    scorer = Adapter(models.load(tmp_path)[0]).scorer(0)
    assert scorer.slopes.tolist() == pytest.approx([2**-4, 2**-8, 2**-2])


@pytest.mark.parametrize("form", ["shards", "pickle", "no prefix", "float16", "bfloat16"])
def test_forms_of_the_weights(tmp_path, form):
    original = build()
    if "float" in form:
        original.to(getattr(torch, form))
    if form == "no prefix":
        original.transformer.save_pretrained(tmp_path)
    else:
        original.save_pretrained(tmp_path, max_shard_size="8KB" if form == "shards" else "1GB")
    if form == "pickle":
        (tmp_path / "model.safetensors").unlink()
        buffers = {"transformer.h.0.attn.masked_bias": torch.tensor(-1e4)}
        torch.save(original.state_dict() | buffers, tmp_path / "pytorch_model.bin")
    assert_same(tmp_path, original.float())


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("llama", GROUPED | {"mlp_bias": True}, r"in layer 0\. .* counterpart: mlp_bias=True\."),
        ("llama", GROUPED | {"is_causal": False}, r"mask\. .* counterpart: is_causal=False\."),
        (
            "opt",
            {"ffn_dim": 24, "do_layer_norm_before": False},
            r"are do_layer_norm_before=False\.",
        ),
        ("olmo", GROUPED, r"are num_key_value_heads=2\."),
        ("gpt_oss", GROUPED | EXPERTS | {"swiglu_limit": 90.0}, "swiglu_limit"),
    ],
)
def test_a_setting_that_is_not_reproduced_is_named(tmp_path, kind, settings, message):
    build(kind, **settings).save_pretrained(tmp_path)
    with pytest.raises(CircuitsError, match=message):
        models.load(tmp_path)


def test_rounding_that_the_model_magnifies_is_no_difference(tmp_path, monkeypatch):
    sizes = {"hidden_size": 256, "num_attention_heads": 2, "num_hidden_layers": 4}
    original = build("llama", **GROUPED | sizes | {"max_position_embeddings": 128})
    original.save_pretrained(tmp_path)
    # So that only the allowance for rounding can let it pass, on any CPU.
    monkeypatch.setattr("models.huggingface.agreement._TOLERANCE", 0)
    ours, theirs = models.load(tmp_path)[0](TOKENS), original(TOKENS).logits
    assert (ours - theirs).abs().max() < 1e-2 * theirs.abs().max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert", "architectures": ["BertModel"]}, "an encoder, "),
        ({"model_type": "t5", "is_encoder_decoder": True}, "encoder-decoder"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "remote code"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "does not predict tokens"),
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "no converter"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"n_embd": 8192, "n_layer": 4}, "the limit is 1,000,000,000"),
        ({"n_head": 5}, "config.json is not valid"),
        ({"n_layer": 3}, r"h\.2\..* is missing"),
        ({"n_layer": 1}, "not part of this architecture"),
        ({"vocab_size": 9}, "wte.weight has another shape"),
    ],
)
def test_a_refusal_says_what_the_configuration_is(folder, changes, message):
    change_config(folder, **changes)
    with pytest.raises(CircuitsError, match=message):
        models.load(folder)


@pytest.mark.parametrize(
    ("name", "message"),
    [("adapter_config.json", "LoRA"), ("m.gguf", "GGUF")],
)
def test_a_refusal_says_what_the_files_are(tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(CircuitsError, match=message):
            models.load(source)


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_an_adapter_beside_the_weights_is_not_ignored(folder, name):
    (folder / name).write_text("{}")
    with pytest.raises(CircuitsError, match=rf"adapter \({name}\) beside its base model"):
        models.load(folder)


def test_shards_that_are_not_the_whole_model(tmp_path):
    build().save_pretrained(tmp_path, max_shard_size="8KB")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(CircuitsError, match="two sets of weights"):
        models.load(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    (shard := max(tmp_path.glob("*.safetensors"))).unlink()
    with pytest.raises(CircuitsError, match=f"{shard.name} is missing, a shard"):
        models.load(tmp_path)
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(CircuitsError, match=r"not their index, model\.safetensors\.index\.json"):
        models.load(tmp_path)


def test_weights_that_are_not_read_are_named(folder, capsys):
    (folder / "optimizer.pt").touch()
    models.load(folder)
    assert "not from" not in capsys.readouterr().err
    (folder / "tuned.pt").touch()
    models.load(folder)
    assert "from model.safetensors, and not from tuned.pt" in capsys.readouterr().err


def test_damaged_weights(folder):
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    tensors["transformer.ln_f.bias"] = torch.full((16,), torch.nan)
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(CircuitsError, match=r"ln_f\.bias holds NaN"):
        models.load(folder)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(CircuitsError, match="truncated"):
        models.load(folder)


def test_no_code_in_the_folder_runs(folder, capsys):
    class Touch:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    (folder / "mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    remote = {"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["mine.Mine", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(remote))
    assert models.load(folder)[0].tokenizer is None
    assert "text cannot be read" in capsys.readouterr().err
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Touch()}, folder / "pytorch_model.bin")
    with pytest.raises(CircuitsError, match="plain tensors"):
        models.load(folder)
    assert not (folder / "ran").exists()


def test_names_come_from_vocab_txt_or_are_ids(folder):
    assert models.load(folder)[1].vocab.symbols == tuple("012345")
    (folder / "vocab.txt").write_text("\ufeff" + "\r\n".join(NAMES) + "\r\n", encoding="utf-8")
    vocab = models.load(folder)[1].vocab
    assert vocab.tokens == tuple(NAMES) and vocab.symbols == tuple("0123x")
    assert vocab.values == (0, 1, 2, 3, None, None, None, None)
    (folder / "vocab.txt").write_text("a\nb\na\n")
    with pytest.raises(CircuitsError, match="line 3: 'a' is named twice"):
        models.load(folder)


def test_special_ids_that_the_family_wrote_unasked_are_symbols(tmp_path):
    build("llama", **GROUPED, bos_token_id=1, eos_token_id=2).save_pretrained(tmp_path)
    assert models.load(tmp_path)[1].vocab.symbols == tuple("0123456")


def test_text_is_read_by_the_tokenizer(folder, cli, tmp_path):
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel
    from transformers import PreTrainedTokenizerFast

    words = ["the", "cat", "sat", "on", "mat", "<unk>", "<s>", "</s>"]
    inner = Tokenizer(WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(folder)
    said = words[int(build()(torch.tensor([[6, 0, 1]])).logits[0, -1].argmax())]
    assert cli("predict", folder, "the cat", "--json").json["predictions"][0]["prediction"] == said

    path = tmp_path / "rows.csv"
    path.write_text("text,answer\nthe cat, sat on\non the, mat\n")
    model, task = models.load(folder, data=path)
    assert Data.from_text(model, "the cat").tokens.tolist() == [[6, 0, 1]]
    assert task.rows.tokens[0].tolist() == [6, 0, 1, 2]
    assert [task.decode(each) for each in task.rows.truth] == [["sat", "on"], ["mat"]]
    path.write_text("text\nthe cat\n")
    assert task.decode(models.load(folder, data=path)[1].rows.truth[0]) == said
    path.write_text("text\nthe cat\nthe dog\n")
    with pytest.raises(CircuitsError, match="line 3: The tokenizer does not know"):
        models.load(folder, data=path)


def test_without_a_task_commands_ask_for_a_file(folder, cli):
    for command in (["explain"], ["verify"], ["repair", "--out", "new"]):
        done = cli(*command, folder)
        assert done.code == 2 and "--data" in done.err
    with pytest.raises(CircuitsError, match="Keep the model in the layout"):
        models.save(*models.load(folder), "copy")


def test_a_sharded_model_in_the_hubs_cache_serves_offline(tmp_path, monkeypatch):
    from huggingface_hub import constants

    from tests.models.test_hub_cache import unreachable

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", unreachable)
    cache, original = tmp_path / "models--owner--tiny", build()
    original.save_pretrained(snapshot := cache / "snapshots" / ("a" * 40), max_shard_size="8KB")
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text(snapshot.name)
    assert_same("owner/tiny", original)
    min(snapshot.glob("*.safetensors")).unlink()
    with pytest.raises(CircuitsError, match="no cached copy"):
        models.load("owner/tiny")


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO.split())
def test_the_zoo_has_hugging_faces_logits_and_accuracy(external, name):
    from transformers import GPT2LMHeadModel

    folder = external / "zoo" / name
    model, task = models.load(folder, data=folder / "long.jsonl")
    original, ids = GPT2LMHeadModel.from_pretrained(folder), task.vocab.tokens.index
    for row, line in enumerate((folder / "long.jsonl").read_text().splitlines()[:5]):
        fields, out = json.loads(line), run(model, task.take([row]))
        logits = original(torch.tensor([[*map(ids, fields["tokens"])]])).logits[0]
        assert (
            out.logits[0] - (logits if out.data.per_position else logits[-1])
        ).abs().max() < 1e-3
        right = [
            ids(answer) == each.argmax()
            if isinstance(answer, str)
            else sorted(map(ids, answer)) == (each > 0).nonzero()[:, 0].tolist()
            for answer, each in zip(fields["answers"], logits, strict=True)
            if answer is not None
        ]
        assert out.correct.tolist() == right
