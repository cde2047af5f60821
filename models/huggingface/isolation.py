"""Keep the caller's global settings from a load, and a load's from the caller."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from circuits.runtime.threads import ONE_AT_A_TIME


@contextmanager
def isolated() -> Iterator[None]:
    """Plain float32 on the CPU, with no progress bars or warnings: what matters is raised."""
    with ONE_AT_A_TIME, ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(max(logging.WARNING, logging.root.manager.disable))
        # TransformerLens calls `logging.info`, which configures a root logger without handlers.
        logging.root.addHandler(handler := logging.NullHandler())
        restore.callback(logging.root.removeHandler, handler)

        from transformers.utils.logging import set_tqdm_hook

        # Its `disable_progress_bar` would also switch the Hub's bars, which are set apart.
        restore.callback(set_tqdm_hook, set_tqdm_hook(_hidden_bar))

        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        restore.enter_context(torch.random.fork_rng(devices=[]))
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":
            restore.enter_context(torch.device("cpu"))
        yield


def _hidden_bar(make: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return make(*args, **options | {"disable": True})
