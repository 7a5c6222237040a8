"""Well-known models in training, with random weights and data. It needs torchvision, timm and Transformers.

python benchmarks/jobs/models.py gpt2-bf16 --measure
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

Built = tuple[nn.Module, Callable[[nn.Module], torch.Tensor]]  # a model, and what gives its next loss


def images(library: str, name: str, side: int = 224) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        if library == "timm":
            from timm import create_model
        else:
            from torchvision.models import get_model as create_model
        x, y = torch.randn(batch, 3, side, side).cuda(), torch.randint(1000, (batch,)).cuda()
        return create_model(name), lambda model: F.cross_entropy(model(x), y)

    return build


def text(head: str, name: str, length: int, padded: bool = False, **settings) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        import transformers

        config = transformers.AutoConfig.for_model(name, **settings)
        config.use_cache = False
        tokens = torch.randint(5, 30000, (batch, length))
        given = {"input_ids": tokens, "labels": tokens[:, 0] % 2 if "Classification" in head else tokens}
        if padded:
            given["attention_mask"] = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
        given = {key: value.cuda() for key, value in given.items()}
        model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
        return model, lambda model: model(**given).loss

    return build


def segmentation(name: str) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        from torchvision.models import get_model

        x, y = torch.randn(batch, 3, 384, 384).cuda(), torch.randint(21, (batch, 384, 384)).cuda()
        return get_model(name, weights_backbone=None), lambda model: F.cross_entropy(model(x)["out"], y)

    return build


def video(name: str) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        from torchvision.models import get_model

        x, y = torch.randn(batch, 3, 16, 112, 112).cuda(), torch.randint(400, (batch,)).cuda()
        return get_model(name), lambda model: F.cross_entropy(model(x), y)

    return build


def recurrent(kind: type[nn.RNNBase], width: int, length: int, **settings) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        body = kind(width, width, batch_first=True, **settings)
        head = nn.Linear(width * (1 + body.bidirectional), 2000)
        tokens = torch.randint(2000, (batch, length)).cuda()

        def loss(model: nn.Module) -> torch.Tensor:
            return F.cross_entropy(head(body(model[0](tokens))[0]).flatten(0, 1), tokens.flatten())

        return nn.ModuleList([nn.Embedding(2000, width), body, head]), loss

    return build


def autoencoder(width: int, side: int) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        sizes, layers = [3, width, 2 * width, 4 * width, 8 * width], []
        for kind, order in ((nn.Conv2d, sizes), (nn.ConvTranspose2d, sizes[::-1])):
            for before, after in pairwise(order):
                layers += [kind(before, after, 4, 2, 1), nn.GroupNorm(1, after), nn.SiLU()]
        x = torch.randn(batch, 3, side, side).cuda()
        return nn.Sequential(*layers[:-2]), lambda model: F.mse_loss(model(x), x)

    return build


def speech(name: str) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        import transformers

        config = transformers.AutoConfig.for_model(name, use_cache=False)
        x, y = torch.randn(batch, 80, 3000).cuda(), torch.randint(50000, (batch, 128)).cuda()
        model = transformers.AutoModelForSpeechSeq2Seq.from_config(config)
        return model, lambda model: model(input_features=x, labels=y).loss

    return build


class Job(NamedTuple):
    build: Callable[[int], Built]
    batch: int
    options: str = ""  # the rest is in the name, which ends with the precision


SMALL = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12, "num_attention_heads": 16}
T5 = {"decoder_start_token_id": 0}
JOBS = {
    "resnet50-fp32": Job(images("torchvision", "resnet50"), 64, "sgd"),
    "resnet50-fp16": Job(images("torchvision", "resnet50"), 64, "sgd"),
    "resnet50-last-bf16": Job(images("torchvision", "resnet50"), 64, "sgd channels-last"),
    "vgg16-fp32": Job(images("torchvision", "vgg16"), 32, "sgd"),
    "mobilenet2-fp16": Job(images("torchvision", "mobilenet_v2"), 128, "sgd"),
    "convnext-bf16": Job(images("timm", "convnext_tiny"), 64),
    "vit-fp32": Job(images("timm", "vit_base_patch16_224"), 32),
    "vit-bf16": Job(images("timm", "vit_base_patch16_224"), 32),
    "deeplab-fp16": Job(segmentation("deeplabv3_resnet50"), 8, "sgd"),
    "r3d-fp16": Job(video("r3d_18"), 16, "sgd"),
    "autoencoder-fp32": Job(autoencoder(64, 256), 32),
    "lstm-fp32": Job(recurrent(nn.LSTM, 1024, 256, num_layers=2), 64),
    "lstm-fp16": Job(recurrent(nn.LSTM, 1024, 256, num_layers=2), 64),
    "gru-fp32": Job(recurrent(nn.GRU, 512, 256, num_layers=3, bidirectional=True), 64),
    "bert-fp32": Job(text("SequenceClassification", "bert", 256, padded=True), 16),
    "bert-fp16": Job(text("SequenceClassification", "bert", 256, padded=True), 16),
    "gpt2-fp32": Job(text("CausalLM", "gpt2", 512), 4),
    "gpt2-bf16": Job(text("CausalLM", "gpt2", 512), 4),
    "t5-bf16": Job(text("Seq2SeqLM", "t5", 256, padded=True, **T5), 16),
    "llama-bf16": Job(text("CausalLM", "llama", 1024, num_key_value_heads=4, **SMALL), 2, "fused"),
    "llama-checkpointed-bf16": Job(text("CausalLM", "llama", 2048, **SMALL), 4, "cast checkpointed"),
}
# For a last measurement: do not mend the forecasts on these.
HELD_OUT = {
    "densenet121-fp16": Job(images("torchvision", "densenet121"), 64, "sgd"),
    "efficientnet-last-bf16": Job(images("timm", "efficientnet_b0"), 128, "channels-last"),
    "regnet-fp32": Job(images("torchvision", "regnet_y_1_6gf"), 64, "sgd"),
    "resnext-fp16": Job(images("torchvision", "resnext50_32x4d"), 64, "sgd"),
    "swin-fp16": Job(images("timm", "swin_tiny_patch4_window7_224"), 64),
    "mixer-bf16": Job(images("timm", "mixer_b16_224"), 32, "fused"),
    "fcn-fp32": Job(segmentation("fcn_resnet50"), 8, "sgd"),
    "r2plus1d-bf16": Job(video("r2plus1d_18"), 8, "sgd"),
    "autoencoder-fp16": Job(autoencoder(96, 128), 128),
    "bilstm-fp16": Job(recurrent(nn.LSTM, 512, 400, num_layers=3, bidirectional=True, dropout=0.2), 48),
    "gru-fp16": Job(recurrent(nn.GRU, 1024, 128, num_layers=2), 128),
    "roberta-bf16": Job(text("MaskedLM", "roberta", 256, padded=True), 16),
    "distilbert-fp32": Job(text("SequenceClassification", "distilbert", 512, padded=True), 16),
    "bart-fp16": Job(text("Seq2SeqLM", "bart", 256, padded=True, encoder_layers=4, decoder_layers=4), 8),
    "opt-fp16": Job(text("CausalLM", "opt", 1024, padded=True), 4, "checkpointed"),
    "qwen2-bf16": Job(text("CausalLM", "qwen2", 1024, num_key_value_heads=2, **SMALL), 2, "cast"),
    "whisper-fp16": Job(speech("whisper"), 16),
}


def training_step(name: str) -> Callable[[], None]:
    job, precision = (JOBS | HELD_OUT)[name], name.rpartition("-")[2]
    options = job.options.split()
    torch.manual_seed(0)
    model, next_loss = job.build(job.batch)
    if "cast" in options:
        model.bfloat16()
    model.cuda().train()
    if "channels-last" in options:
        model.to(memory_format=torch.channels_last)
    if "checkpointed" in options:
        model.gradient_checkpointing_enable()
    if "sgd" in options:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True if "fused" in options else None)
    scaler = torch.amp.GradScaler(init_scale=128, enabled=precision == "fp16")
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype, enabled=precision != "fp32" and "cast" not in options):
            loss = next_loss(model)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def seconds_of(step: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / 3


def kernel_seconds_of(step: Callable[[], None]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def timings(step: Callable[[], None]) -> dict[str, float]:
    seconds = statistics.median(seconds_of(step) for _ in range(3))
    return {"seconds": seconds, "kernel_seconds": kernel_seconds_of(step)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS | HELD_OUT)
    parser.add_argument("--measure", action="store_true", help="print the step's time and peaks as JSON")
    args = parser.parse_args()
    step = training_step(args.job)
    for _ in range(4 if args.measure else 200):
        step()
    if args.measure:
        peaks = {"reserved": torch.cuda.max_memory_reserved(), "allocated": torch.cuda.max_memory_allocated()}
        print(json.dumps(timings(step) | peaks))


if __name__ == "__main__":
    main()
