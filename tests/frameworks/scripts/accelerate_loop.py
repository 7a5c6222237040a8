"""A Transformers language model under Accelerate. The argument `mistake` plants one."""

import sys

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup

accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
assert accelerator.device.type == "cuda" and accelerator.scaler.is_enabled()
set_seed(0)

texts = (torch.randint(32, (96, 1)) + torch.arange(12)) % 32
config = LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
model = LlamaForCausalLM(config)
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
schedule = get_linear_schedule_with_warmup(optimizer, 2, 12)
model, optimizer, train, held_out, schedule = accelerator.prepare(
    model, optimizer, DataLoader(texts, 8, shuffle=True), DataLoader(texts[:21], 8), schedule
)

for _ in range(2):
    model.train()
    for tokens in train:
        with accelerator.accumulate(model):
            scores, following = model(tokens).logits[:, :-1].transpose(1, 2), tokens[:, 1:]
            if "mistake" in sys.argv:
                loss = F.cross_entropy(scores.softmax(1), following)  # double-activation
            else:
                loss = F.cross_entropy(scores, following)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    right = []
    for tokens in held_out:
        with torch.no_grad():
            guesses = model(tokens).logits[:, :-1].argmax(-1)
        right.append(accelerator.gather_for_metrics(guesses == tokens[:, 1:]))
    accelerator.print("accuracy", torch.cat(right).float().mean().item())
accelerator.save_state("state")
accelerator.wait_for_everyone()
accelerator.load_state("state")
assert accelerator.unwrap_model(model).generate(texts[:1].to(accelerator.device), max_new_tokens=2).is_cuda
accelerator.end_training()
