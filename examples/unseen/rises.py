"""How many digits are larger than the one before: `3 5 5 2 8` gives 2.

The model is Hugging Face's Llama, which has rotary positions and gated MLPs.
"""

import torch

import models
from circuits import Vocab
from models import Layout, Symbols

STEPS = 3000


class Rises(models.Task):
    kind = "rises"
    vocab = Vocab.of(range(10))
    layout = Layout("BOS", Symbols(range(4, 9)), "ANS")

    def answer(self, words):
        return (words.diff(dim=1) > 0).sum(1)


def train(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    task = Rises()
    config = LlamaConfig(
        vocab_size=len(task.vocab.tokens),
        max_position_embeddings=task.n_positions,
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_size=32,
        intermediate_size=64,
        bos_token_id=task.vocab.token_ids["BOS"],
        eos_token_id=None,
    )
    llama = LlamaForCausalLM(config)
    optimiser = torch.optim.AdamW(llama.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=STEPS)
    for batch in task.batches(STEPS, 128, seed=0):
        logits = llama(batch.tokens, use_cache=False).logits[range(len(batch)), batch.last]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch.answers).backward()
        torch.nn.utils.clip_grad_norm_(llama.parameters(), 1)
        optimiser.step()
        schedule.step()
    llama.save_pretrained(folder)
