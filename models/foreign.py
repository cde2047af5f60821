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
_ADOPT = "For a model of your own, build its module in Python, and use models.adopt."
_MERGE = "Merge it into its base model (merge_and_unload in peft), and save the result."
_BY_FILE = {
    "adapter_*": ("a LoRA or other adapter", _MERGE),
    "*.gguf": ("a GGUF file, for llama.cpp", "Give the model that it was converted from."),
    "*.onnx": ("an ONNX export", "Give the model that it was exported from."),
    "*.h5": ("TensorFlow weights", "Convert them to PyTorch, and save with save_pretrained."),
    "*.msgpack": ("Flax weights", "Convert them to PyTorch, and save with save_pretrained."),
}
_WEIGHTS = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pt.tar", ".pth.tar")
TRAINING_STATE = ("optimizer", "scheduler", "scaler", "rng_state", "training_args", "resume")
"""What a trainer stores beside the weights."""
CONFIG, ADAPTER = "config.json", "adapter_config.json"


def is_weight_file(path: Path) -> bool:
    # Hidden ones are the leftovers of archivers and editors, such as ._model.pt.
    return path.name.lower().endswith(_WEIGHTS) and path.name[0] != "." and path.is_file()


def weight_files(folder: Path) -> list[Path]:
    return sorted(filter(is_weight_file, folder.iterdir()))


def refuse_adapter(folder: Path) -> None:
    """Refuse weights that lie beside an adapter: alone, they are not the folder's model."""
    if adapter := [*folder.glob(ADAPTER), *folder.glob("adapter_model.*")]:
        raise CircuitsError(
            f"{folder} holds a LoRA or other adapter ({adapter[0].name}) beside its base model. "
            f"{_MERGE} For the base model alone, copy it to a folder without the adapter's files."
        )


def refuse_files(folder: Path, lacking: str) -> NoReturn:
    """For a folder that lacks its configuration or its weights."""
    start = f"{folder}: {lacking} is missing."
    for pattern, (what, remedy) in _BY_FILE.items():
        if any(folder.glob(pattern)):
            raise CircuitsError(f"{start} The folder seems to hold {what}. {remedy}")
    if inner := [config.parent for config in folder.glob("*/config.json")]:
        latest = max(inner, key=lambda path: (len(path.name), path.name))  # of numbered ones
        raise CircuitsError(f"{start} It holds folders of models: give one, as {latest}.")
    if stored := weight_files(folder):
        raise CircuitsError(
            f"{start} It holds {stored[0].name}, which seems to be a bare state dict. If that is "
            f"of a Hugging Face model, save the model with save_pretrained. {_ADOPT}"
        )
    raise CircuitsError(f"{start} Give a folder that holds a model's configuration and weights.")


def refuse_file(path: Path) -> NoReturn:
    """For a file that was given in place of a folder."""
    for pattern, (what, remedy) in _BY_FILE.items():
        if path.match(pattern):
            raise CircuitsError(f"{path} is a file, and seems to be {what}. {remedy}")
    raise CircuitsError(f"{path} is a file. Give the model's folder, {path.parent}.")


def refuse_config(folder: Path, config: Mapping[str, Any]) -> NoReturn:
    """For a configuration in no known layout."""
    keys = ", ".join(list(config)[:6]) or "nothing"
    raise CircuitsError(
        f"{folder / 'config.json'} is in no known layout: it has no format_version (a checkpoint), "
        "model_type (Hugging Face), model (a puzzle) or d_model, n_layers, … (a state dict, with "
        f"the arguments of HookedTransformerConfig), but {keys}. {_ADOPT}"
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
