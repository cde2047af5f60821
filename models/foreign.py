"""Say what a folder that cannot be loaded seems to be, and what to do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from circuits.errors import CircuitsError

FAMILIES = tuple(
    """apertus bloom gemma gemma2 gemma3_text gpt2 gpt_neo gpt_neox gpt_oss gptj llama mistral
    mixtral olmo olmo2 olmo3 olmoe opt phi phi3 qwen2 qwen3""".split()  # noqa: SIM905
)
"""The values of `model_type` that TransformerLens has a converter for."""
_ENCODERS = ("bert", "electra", "mpnet", "esm")
_DIRECTLY = "Load it yourself, with TransformerLens, and use `circuits` on it directly."
_SAVE = "Build the model in Python, and save it with save_pretrained or models.save."
_BY_FILE = {
    "adapter_config.json": (
        "a LoRA or other adapter, without its base model",
        "Merge the two (merge_and_unload in peft), and save the result with save_pretrained.",
    ),
    "*.gguf": ("a GGUF file, for llama.cpp", "Give the model that it was converted from."),
    "*.onnx": ("an ONNX export", "Give the model that it was exported from."),
    "*.h5": ("TensorFlow weights", "Convert them to PyTorch, and save with save_pretrained."),
    "*.msgpack": ("Flax weights", "Convert them to PyTorch, and save with save_pretrained."),
}
_STATE_DICTS = ("*.safetensors", "*.pt", "*.pth", "*.bin", "*.ckpt")


def refuse_files(folder: Path, lacking: str) -> NoReturn:
    """For a folder that lacks its configuration or its weights."""
    start = f"{folder}: {lacking} is missing."
    for pattern, (what, remedy) in _BY_FILE.items():
        if any(folder.glob(pattern)):
            raise CircuitsError(f"{start} The folder seems to hold {what}. {remedy}")
    if inner := sorted(folder.glob("*/config.json")):
        raise CircuitsError(f"{start} It holds folders of models: give one, as {inner[0].parent}.")
    if found := [path.name for pattern in _STATE_DICTS for path in sorted(folder.glob(pattern))]:
        raise CircuitsError(f"{start} {found[0]} seems to be a bare state dict. {_SAVE}")
    raise CircuitsError(f"{start} Give a folder that holds a model's configuration and weights.")


def refuse_file(path: Path) -> NoReturn:
    """For a file that was given in place of a folder."""
    for pattern, (what, remedy) in _BY_FILE.items():
        if path.match(pattern):
            raise CircuitsError(f"{path} is a file, and seems to be {what}. {remedy}")
    if any(map(path.match, _STATE_DICTS)) and not path.with_name("config.json").exists():
        raise CircuitsError(f"{path} is a file, and seems to be a bare state dict. {_SAVE}")
    raise CircuitsError(f"{path} is a file. Give the model's folder, {path.parent}.")


def refuse_config(folder: Path, config: Mapping[str, Any]) -> NoReturn:
    """For a configuration in no known layout."""
    if {"d_model", "d_head", "n_ctx"} <= config.keys():
        raise CircuitsError(f"{folder} seems to hold TransformerLens's own settings. {_DIRECTLY}")
    keys = ", ".join(list(config)[:6]) or "nothing"
    raise CircuitsError(
        f"{folder / 'config.json'} is in no known layout: it has no format_version (a checkpoint), "
        f"model_type (Hugging Face) or model (a puzzle), but {keys}. {_SAVE}"
    )


def require_causal(folder: Path | str, config: Mapping[str, Any]) -> None:
    """Refuse a Hugging Face configuration that is not of a causal model that can be converted."""
    kind, classes = str(config["model_type"]), config.get("architectures")
    name = str(classes[0]) if isinstance(classes, list) and classes else kind
    remote = config.get("auto_map")
    only = f"Only causal language models load. {_DIRECTLY}"
    if remote and (kind not in FAMILIES or "AutoModelForCausalLM" in str(remote)):
        what, remedy = "a model that needs remote code, which is never run here", _DIRECTLY
    elif config.get("is_encoder_decoder") or name.endswith("ForConditionalGeneration"):
        what, remedy = "an encoder-decoder or multimodal model", only
    elif any(part in kind for part in _ENCODERS) or name.endswith("ForMaskedLM"):
        what, remedy = "an encoder, which reads in both directions", only
    elif "For" in name and not name.endswith("ForCausalLM"):
        what, remedy = "a model with a head that does not predict tokens", only
    elif kind not in FAMILIES:
        what = "a model of a family that TransformerLens has no converter for"
        remedy = f"These load: {', '.join(FAMILIES)}. `circuits` may work on a TransformerBridge."
    elif config.get("quantization_config"):
        what, remedy = "a quantised model", "Give the model that it was made from."
    else:
        return
    raise CircuitsError(f"{folder} seems to be {what} ({name}). {remedy}")
