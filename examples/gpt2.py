"""Runs the pretrained distilgpt2 with `fast_gelu_v2` in place of its GELU.

It reports what the swap does to the loss on a passage, then generates text on the CPU and on the
cann device, and checks that the tokens agree. The first run downloads 350 MB. Without an NPU:

    pip install '.[gpt2]'
    python -m jax_cann simulate -- python examples/gpt2.py
"""

import argparse
import functools
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jax_cann as jc

MODEL, LAYERS, HEADS, WIDTH = "distilbert/distilgpt2", 6, 12, 768
PASSAGE = (
    "The ferry left the harbour a little after six, while the town was still asleep. Most of the"
    " passengers stayed inside with their coffee, but an old man stood at the rail and watched the"
    " lights of the coast grow smaller. He had made the same crossing every spring for forty years,"
    " first with his father and later with his own children. This year he was travelling alone, and"
    " he had not told anyone why. When the island came into view, he took a letter out of his coat,"
    " read it one more time, and smiled."
)

Weights = dict[str, jax.Array]
Cache = list[jax.Array]  # For each layer, keys and values: (2, heads, positions, head width).
Activation = Callable[[jax.Array], jax.Array]


def empty_cache(positions: int) -> list[np.ndarray]:
    return [np.zeros((2, HEADS, positions, WIDTH // HEADS), np.float32)] * LAYERS


def forward(
    weights: Weights, tokens: jax.Array, start: jax.Array | int, cache: Cache, gelu: Activation
) -> tuple[jax.Array, Cache]:
    """The final hidden states of `tokens`, which follow `start` cached ones, and the new cache."""

    def norm(name: str, x: jax.Array) -> jax.Array:
        return jax.nn.standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    visible = jnp.arange(cache[0].shape[2]) <= positions[:, None]
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    new_cache = []
    for i, past in enumerate(cache):
        qkv = dense(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
        qkv = qkv.reshape(len(tokens), 3, HEADS, -1).transpose(1, 2, 0, 3)
        new_cache.append(jax.lax.dynamic_update_slice_in_dim(past, qkv[1:], start, axis=2))
        keys, values = new_cache[i]
        scores = qkv[0] @ keys.mT * keys.shape[-1] ** -0.5
        attended = jax.nn.softmax(jnp.where(visible, scores, -1e9)) @ values
        x += dense(f"h.{i}.attn.c_proj", attended.transpose(1, 0, 2).reshape(x.shape))
        x += dense(f"h.{i}.mlp.c_proj", gelu(dense(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))))
    return norm("ln_f", x), new_cache


@functools.partial(jax.jit, static_argnames="gelu")
def loss_of(weights: Weights, tokens: jax.Array, gelu: Activation) -> jax.Array:
    hidden, _ = forward(weights, tokens[:-1], 0, empty_cache(len(tokens)), gelu)
    log_p = jax.nn.log_softmax(hidden @ weights["wte.weight"].T)
    return -jnp.take_along_axis(log_p, tokens[1:, None], axis=1).mean()


@functools.partial(jax.jit, donate_argnames="cache")
def next_token(
    weights: Weights, tokens: jax.Array, start: int, cache: Cache
) -> tuple[jax.Array, Cache]:
    hidden, cache = forward(weights, tokens, start, cache, jc.fast_gelu_v2)
    return jnp.argmax(weights["wte.weight"] @ hidden[-1], keepdims=True), cache


def generate(weights: Weights, prompt: list[int], count: int, device: jax.Device) -> list[int]:
    """Greedy decoding. The weights, the cache and each new token stay on the device."""
    state = (weights, np.int32(prompt), empty_cache(len(prompt) + count))
    weights, tokens, cache = jax.device_put(state, device, may_alias=False)
    generated, start = [], 0
    for _ in range(count):
        following, cache = next_token(weights, tokens, start, cache)
        tokens, start = following, start + len(tokens)
        generated.append(tokens.item())
        print(f"\r{device}: token {len(generated)} of {count}", end="", file=sys.stderr)
    print(file=sys.stderr)
    return generated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", default="The old man walked down to the harbour and")
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args()
    cpu, npu = jax.devices("cpu")[0], jax.devices("cann")[0]

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in stored.items()}
    weights = jax.device_put(weights, cpu)

    passage = np.int32(tokenizer.encode(PASSAGE).ids)
    print(f"Loss on a passage of {len(passage)} tokens:")
    for name, gelu in (("GELU, as trained", jax.nn.gelu), ("fast_gelu_v2", jc.fast_gelu_v2)):
        loss = float(loss_of(weights, passage, gelu))
        print(f"  {name:18}{loss:.4f}  (perplexity {np.exp(loss):.2f})")

    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or len(prompt) + options.tokens > len(weights["wpe.weight"]):
        parser.error("the prompt must not be empty, and with --tokens must fit in 1024 positions")
    texts = []
    for device in (cpu, npu):
        texts.append(generate(weights, prompt, options.tokens, device))
        print(f"{device}: {tokenizer.decode(prompt + texts[-1])!r}")
    if texts[0] != texts[1]:
        sys.exit("The device and the CPU generated different tokens.")
    print("The device and the CPU generated the same tokens.")


if __name__ == "__main__":
    main()
