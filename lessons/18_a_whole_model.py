# %% [markdown]
# # 18 · A whole model
#
# So far we have tested each kernel alone, on random numbers. A real model launches hundreds of kernels for each
# token, and each one reads the results of earlier ones. Do our kernels still give the right answer there? And
# which of them should we make faster first?
#
# In this lesson we run **SmolLM2-135M**, a language model with 135 million weights and the same structure as Llama.
# Five of our kernels continue any text that you give it, and we compare the result with Hugging Face's `transformers`
# library. Then we find where the time of one decoding step goes, and reduce it by fusion. You need lessons
# [11](11_softmax_and_norm.ipynb) to [13](13_attention.ipynb), RoPE from [lesson 15](15_gathers_and_rope.ipynb),
# and the KV cache from [lesson 16](16_decoding.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial
from types import SimpleNamespace

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## The model
#
# A **tokenizer** splits the text into tokens, and gives each token a number, its id. The id selects one row of
# the **embedding table**. That row of 576 numbers passes through 30 layers, which have the same structure and
# different weights. At the end, a matrix product gives one **logit**, a score, for each of the 49,152 tokens
# that could come next.

# %%
lab.draw("whole_model")

# %% [markdown]
# Each half of a layer adds its result to its input `x`. This is called a **residual connection**. The coloured
# boxes use only five different kernels. We leave the small remaining steps to torch: the look-up in the table, the
# additions, the copies into the cache, and the choice of the largest logit.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): the model's first step
#
# Write the look-up as a kernel. `table` has rows of `width` numbers. Load `row`, which is `table[ids[token]]`.


# %% tags=["exercise"]
@triton.jit
def embed_kernel(table_ptr, ids_ptr, out_ptr, tokens, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        # BEGIN SOLUTION
        row = tl.load(table_ptr + tl.load(ids_ptr + token) * width + col, mask=col < width)
        # END SOLUTION
        tl.store(out_ptr + token * width + col, row, mask=col < width)


def embed(table, ids):
    out = table.new_empty((len(ids), table.shape[1]))
    embed_kernel[(lab.vector_cores,)](table, ids, out, *out.shape, BLOCK=1024)
    return out


lab.exercise("18-embed", embed)

# %% [markdown] tags=["hint"]
# Use two loads. The first gives one number, the id. The second starts at that row of the table, and needs a mask.

# %% [markdown] tags=["solution"]
# Only the row's start depends on data, so the row is still one transfer.

# %% [markdown]
# The first run of the next cell downloads 271 MB from Hugging Face, and later runs use the saved files. To use
# a mirror, set `HF_ENDPOINT` to its address. The exercises do not need the download.

# %%
import json

from safetensors.torch import load_file
from tokenizers import Tokenizer

folder = lab.fetch_model("HuggingFaceTB/SmolLM2-135M")
config = SimpleNamespace(**json.loads((folder / "config.json").read_text()))
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
saved = load_file(folder / "model.safetensors")

first = "model.layers.0."
{name.removeprefix(first): tuple(saved[name].shape) for name in saved if name.startswith(first)}

# %% [markdown]
# These are the weights of the first layer. Each matrix has the shape (outputs, inputs), as in `torch.nn.Linear`.
# A head has 64 numbers, so `q_proj` makes 9 heads, and `k_proj` and `v_proj` make 3. Three query heads share
# each head of keys and values.
#
# We give the weights short names, and move them to the device as fp16. The model uses its embedding table for
# the last matrix product too.

# %%
LAYER_WEIGHTS = {
    "norm1": "input_layernorm",
    "q": "self_attn.q_proj",
    "k": "self_attn.k_proj",
    "v": "self_attn.v_proj",
    "o": "self_attn.o_proj",
    "norm2": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def on_device(name):
    return saved[f"model.{name}.weight"].to(lab.device, torch.float16)


def layer_weights(number):
    weights = {ours: on_device(f"layers.{number}.{name}") for ours, name in LAYER_WEIGHTS.items()}
    return SimpleNamespace(**weights)


model = SimpleNamespace(
    table=on_device("embed_tokens"),
    layers=[layer_weights(number) for number in range(config.num_hidden_layers)],
    norm=on_device("norm"),
)
HEAD_DIM = config.hidden_size // config.num_attention_heads

# %% [markdown]
# ## Five kernels
#
# You have seen all five, so we describe only what changes. Between the kernels, every tensor is an fp16 matrix
# with one row for each token. The heads of a token are next to each other in its row, so we never transpose.
#
# RMSNorm is the kernel of lesson 11, but with one row in a tile, because a decoding step has only one row. SwiGLU
# is the kernel of [lesson 01](01_elementwise.ipynb). The conversion to fp32 is necessary here. Some values in this
# model are above 10,000, and their squares do not fit in fp16.


# %% tags=["kernel"]
@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, rows, cols, eps, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    weight = tl.load(weight_ptr + col, mask=mask, other=0).to(tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x, axis=0) / cols + eps)
        tl.store(out_ptr + row * cols + col, x * scale * weight, mask=mask)


def rms_norm(x, weight):
    rows, cols = x.shape
    out = torch.empty_like(x)
    grid, block = (min(lab.vector_cores, rows),), triton.next_power_of_2(cols)
    rms_norm_kernel[grid](x, weight, out, rows, cols, config.rms_norm_eps, BLOCK=block)
    return out


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        gate = tl.load(gate_ptr + offsets, mask=mask).to(tl.float32)
        up = tl.load(up_ptr + offsets, mask=mask).to(tl.float32)
        tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=mask)


def swiglu(gate, up):
    gate, up = gate.contiguous(), up.contiguous()
    out = torch.empty_like(gate)
    n = gate.numel()
    swiglu_kernel[(min(lab.vector_cores, triton.cdiv(n, 2048)),)](gate, up, out, n, BLOCK=2048)
    return out


# %% [markdown]
# `linear` computes `x @ weight.T`, with the loop of lesson 12. A decoding step has one token, so its tiles have
# only 16 rows, which is the size of the cube unit's blocks. A long prompt gets tiles with more rows, so that it
# loads the weights fewer times. Two helpers load and store a tile of any matrix.


# %% tags=["setup"]
@triton.jit
def load_tile(ptr, rows, cols, row, col, ROWS: tl.constexpr, COLS: tl.constexpr):
    tile = tl.make_block_ptr(ptr, (rows, cols), (cols, 1), (row, col), (ROWS, COLS), (1, 0))
    return tl.load(tile, boundary_check=(0, 1), padding_option="zero")


@triton.jit
def store_tile(ptr, rows, cols, row, col, values):
    tile = tl.make_block_ptr(ptr, (rows, cols), (cols, 1), (row, col), values.shape, (1, 0))
    tl.store(tile, values.to(ptr.dtype.element_ty), boundary_check=(0, 1))


# %% tags=["kernel"]
@triton.jit
def linear_kernel(
    x_ptr, weight_ptr, out_ptr, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr
):
    tiles_across = tl.cdiv(N, TILE_N)
    for tile in range(tl.program_id(0), tl.cdiv(M, TILE_M) * tiles_across, tl.num_programs(0)):
        row, col = tile // tiles_across * TILE_M, tile % tiles_across * TILE_N
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        for k in range(0, K, TILE_K):
            x = load_tile(x_ptr, M, K, row, k, TILE_M, TILE_K)
            weight = load_tile(weight_ptr, N, K, col, k, TILE_N, TILE_K)
            total = tl.dot(x, tl.trans(weight), total)
        store_tile(out_ptr, M, N, row, col, total)


def linear(x, weight):
    (M, K), N = x.shape, len(weight)
    tile = (16, 128, 256) if M <= 16 else (64, 128, 128)
    out = x.new_empty((M, N))
    grid = (min(lab.cube_cores, triton.cdiv(M, tile[0]) * triton.cdiv(N, tile[1])),)
    linear_kernel[grid](x, weight, out, M, N, K, *tile)
    return out


# %% [markdown]
# RoPE rotates pairs of numbers in each head, by angles that depend on the token's position. In this model, `a` is the
# first half of a head, and `b` is the second half. Each pair has its own angle $\theta$:
#
# $$
# a' = a \cdot \cos\theta - b \cdot \sin\theta \qquad b' = b \cdot \cos\theta + a \cdot \sin\theta
# $$
#
# `cos` and `sin` have one row for each token of `x`. The helper `rotate` handles all the heads of one token.


# %% tags=["kernel"]
@triton.jit
def rotate(from_ptr, to_ptr, cos, sin, HEADS: tl.constexpr, TILE: tl.constexpr):
    HALF: tl.constexpr = cos.shape[0]
    head = tl.arange(0, TILE)[:, None]
    offsets, mask = head * 2 * HALF + tl.arange(0, HALF)[None, :], head < HEADS
    a = tl.load(from_ptr + offsets, mask=mask).to(tl.float32)
    b = tl.load(from_ptr + offsets + HALF, mask=mask).to(tl.float32)
    tl.store(to_ptr + offsets, a * cos[None, :] - b * sin[None, :], mask=mask)
    tl.store(to_ptr + offsets + HALF, b * cos[None, :] + a * sin[None, :], mask=mask)


@triton.jit
def rope_kernel(
    x_ptr, cos_ptr, sin_ptr, out_ptr, tokens, HEADS: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr
):
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = token * (DIM // 2) + tl.arange(0, DIM // 2)
        cos, sin = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
        rotate(x_ptr + token * HEADS * DIM, out_ptr + token * HEADS * DIM, cos, sin, HEADS, TILE)


def rope(x, cos, sin):
    tokens, heads = len(x), x.shape[1] // HEAD_DIM
    out = torch.empty_like(x)
    grid = (min(lab.vector_cores, tokens),)
    rope_kernel[grid](x, cos, sin, out, tokens, heads, HEAD_DIM, triton.next_power_of_2(heads))
    return out


# %% [markdown]
# Attention is the flash attention of lesson 13, with two changes. Query head `head` reads key head
# `head // group`, where `group` is 3 in this model. And there can be more keys than queries: `k` and `v` hold
# the whole text so far (`seen` rows), and `q` holds only its newest tokens (`tokens` rows). So one kernel handles
# both the prompt and each later token.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): which keys may a query see?
#
# `scores` has a row for each of the newest `tokens` tokens, and a column for each of the `seen` tokens of the whole
# text. A query sees its own token and all earlier ones. Compute `visible` from `query` and `key`, which are the row
# and the column.


# %% tags=["exercise"]
@triton.jit
def hide_kernel(scores_ptr, out_ptr, tokens, seen, ROWS: tl.constexpr, COLS: tl.constexpr):
    query = tl.arange(0, ROWS).to(tl.float32)[:, None]
    key = tl.arange(0, COLS).to(tl.float32)[None, :]
    # BEGIN SOLUTION
    visible = key <= seen - tokens + query
    # END SOLUTION
    scores = load_tile(scores_ptr, tokens, seen, 0, 0, ROWS, COLS)
    store_tile(out_ptr, tokens, seen, 0, 0, tl.where(visible, scores, float("-inf")))


def hide_later(scores):
    out = torch.empty_like(scores)
    hide_kernel[(1,)](scores, out, *scores.shape, ROWS=16, COLS=64)
    return out


lab.exercise("18-visible", hide_later)

# %% [markdown] tags=["hint"]
# The last query is the last token of the text, so it sees every key. At which position is the first query?

# %% [markdown] tags=["solution"]
# The first query has the position `seen - tokens`. Without that shift, a decoding step would see only the first key.


# %% tags=["kernel"]
@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, tokens, seen, heads, group, scale,
    DIM: tl.constexpr, TILE_Q: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    for task in range(tl.program_id(0), heads * tl.cdiv(tokens, TILE_Q), tl.num_programs(0)):
        head, first = task % heads, task // heads * TILE_Q
        q = load_tile(q_ptr, tokens, heads * DIM, first, head * DIM, TILE_Q, DIM)
        queries = (seen - tokens + first + tl.arange(0, TILE_Q)).to(tl.float32)

        peak = tl.full((TILE_Q,), float("-inf"), tl.float32)
        total = tl.zeros((TILE_Q,), tl.float32)
        mix = tl.zeros((TILE_Q, DIM), tl.float32)
        for start in range(0, seen, TILE_K):
            k = load_tile(k_ptr, seen, heads // group * DIM, start, head // group * DIM, TILE_K, DIM)
            v = load_tile(v_ptr, seen, heads // group * DIM, start, head // group * DIM, TILE_K, DIM)
            scores = tl.dot(q, tl.trans(k)) * scale
            keys = (start + tl.arange(0, TILE_K)).to(tl.float32)
            scores = tl.where(keys[None, :] <= queries[:, None], scores, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(scores, axis=1))
            shrink, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
            total = total * shrink + tl.sum(weights, axis=1)
            mix = tl.dot(weights.to(v.dtype), v, mix * shrink[:, None])
            peak = new_peak

        store_tile(out_ptr, tokens, heads * DIM, first, head * DIM, mix / total[:, None])


def attention(q, k, v, tile=(32, 64)):  # with 16 queries, the compiler makes a scalar loop
    tokens, heads, group = len(q), q.shape[1] // HEAD_DIM, q.shape[1] // k.shape[1]
    out = torch.empty_like(q)
    grid = (min(lab.cube_cores, heads * triton.cdiv(tokens, tile[0])),)
    attention_kernel[grid](q, k, v, out, tokens, len(k), heads, group, HEAD_DIM**-0.5, HEAD_DIM, *tile)
    return out


# %% [markdown]
# A check is much slower than a launch. So we check each kernel once, with the model's own sizes, and later
# generate without checks. Here are the references, and the tables of RoPE for the longest text that the model allows.

# %%
MAX_TOKENS = config.max_position_embeddings
frequencies = config.rope_theta ** (-torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
angles = torch.arange(MAX_TOKENS)[:, None] * frequencies
COS, SIN = angles.cos().to(lab.device), angles.sin().to(lab.device)


def torch_rms_norm(x, weight):
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), config.rms_norm_eps).half()


def torch_rope(x, cos, sin):
    a, b = x.float().view(len(x), -1, HEAD_DIM).chunk(2, dim=2)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=2).view(x.shape).half()


def torch_attention(q, k, v):
    ahead = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).triu(len(k) - len(q) + 1)
    q, k, v = (each.float().view(len(each), -1, HEAD_DIM).transpose(0, 1) for each in (q, k, v))
    k, v = (each.repeat_interleave(len(q) // len(each), dim=0) for each in (k, v))
    scores = (q @ k.transpose(1, 2) * HEAD_DIM**-0.5).masked_fill(ahead, float("-inf"))
    return (torch.softmax(scores, dim=2) @ v).transpose(0, 1).flatten(1).half()


def random_rows(rows, cols):
    return torch.randn(rows, cols).to(lab.device, torch.float16)


# %%
w, x = model.layers[0], random_rows(5, 576)
lab.check(rms_norm, torch_rms_norm, x, w.norm1)
lab.check(swiglu, lambda gate, up: torch.nn.functional.silu(gate) * up, x, random_rows(5, 576))
lab.check(linear, lambda x, weight: (x.float() @ weight.float().T).half(), x, w.k)
lab.check(rope, torch_rope, x, COS[:5], SIN[:5])
lab.check(attention, torch_attention, x, random_rows(70, 192), random_rows(70, 192), atol=2e-3)

# %% [markdown]
# ## From kernels to text
#
# A layer is now the diagram, written as code. `keys` and `values` are this layer's KV cache, cut to the length of
# the text so far. The new tokens belong in its last rows.


# %%
def layer(x, w, keys, values, cos, sin):
    h = rms_norm(x, w.norm1)
    q = rope(linear(h, w.q), cos, sin)
    keys[-len(x) :] = rope(linear(h, w.k), cos, sin)
    values[-len(x) :] = linear(h, w.v)
    x = x + linear(attention(q, keys, values), w.o)

    h = rms_norm(x, w.norm2)
    return x + linear(swiglu(linear(h, w.gate), linear(h, w.up)), w.down)


def new_cache(tokens):
    shape = (config.num_hidden_layers, 2, tokens, config.num_key_value_heads * HEAD_DIM)
    return torch.zeros(shape, dtype=torch.float16, device=lab.device)


def step(model, cache, ids, start, layer=layer):
    """The logits of the next token. The cache holds `start` tokens, and `ids` are the tokens after them."""
    end = start + len(ids)
    x = model.table[ids]
    for w, (keys, values) in zip(model.layers, cache, strict=True):
        x = layer(x, w, keys[:end], values[:end], COS[start:end], SIN[start:end])
    return linear(rms_norm(x[-1:], model.norm), model.table)[0]


# %% [markdown]
# The first step takes the whole prompt, and is called the **prefill**. Each later step takes only the newest token,
# and is a **decoding step**. We always choose the token with the largest logit, which is **greedy decoding**.
#
# `generate` adds `count` tokens to a text, and prints each one as it comes. A Chinese character can need several
# tokens, so an incomplete character waits for the next token.


# %%
def new_text(prompt):
    ids = tokenizer.encode(prompt).ids or [config.bos_token_id]  # an empty prompt starts a new document
    return SimpleNamespace(ids=ids, logits=[], cache=new_cache(1), cached=0)


def readable(text):
    return tokenizer.decode(text.ids, skip_special_tokens=False).rstrip("\N{REPLACEMENT CHARACTER}")


def generate(model, text, count, layer=layer):
    if len(text.ids) + count > MAX_TOKENS:
        raise ValueError(f"The model takes {MAX_TOKENS} tokens, and you ask for {len(text.ids) + count}.")
    room = len(text.ids) - text.cached + max(count, 0)
    text.cache = torch.cat([text.cache[:, :, : text.cached], new_cache(room)], dim=2)
    print(shown := readable(text), end="", flush=True)
    for _ in range(count):
        newest = torch.tensor(text.ids[text.cached :], device=lab.device)
        logits = step(model, text.cache, newest, text.cached, layer).float().cpu()
        text.cached = len(text.ids)
        text.ids.append(logits.argmax().item())
        text.logits.append(logits)
        print(readable(text).removeprefix(shown), end="", flush=True)
        shown = readable(text)
    print()


# %% [markdown]
# **Predict:** how will the model continue this text? Then try your own prompt, in any language, and another
# `count`. The whole text may have up to `MAX_TOKENS` tokens. On `cpu` each token takes a few seconds, because that
# back end checks the address of every weight that a kernel loads. A long prompt takes longer before its first
# token. The model learned mostly from English.

# %%
text = new_text("Water is made of hydrogen")
generate(model, text, count=2)

# %% [markdown]
# ## Is it right?
#
# A model with a small mistake can also write sensible text. So we give our text to `transformers`, with the same
# weights in fp32 on the host, and compare the logits of each step. They cannot be equal, because we round to fp16
# after every kernel. How far apart may they be? That depends on the text, so no fixed tolerance suits every prompt.
#
# So we measure what rounding does to this text. The model is published in bfloat16, so we run `transformers` in that
# dtype too, and take its largest error in each step as our bound. fp16 has three more bits, so our errors should be
# about eight times smaller. The cell raises an error if a step exceeds its bound.

# %%
import warnings

warnings.filterwarnings("ignore", "IProgress not found")  # we do not need its progress bars
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
exact = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
rounded = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


@torch.no_grad()
def compare(text):
    steps = len(text.logits)
    if not steps:
        return "There is no new token to compare."
    ids = torch.tensor([text.ids[:-1]])
    right, close = (each(ids, logits_to_keep=steps).logits[0].float() for each in (exact, rounded))
    errors, bounds = ((each - right).abs().amax(dim=1) for each in (torch.stack(text.logits), close))
    assert (errors <= bounds).all(), f"The steps have the errors {errors}, and the bounds are {bounds}."
    return "Every logit is within the bound."


compare(text)

# %% [markdown]
# We do not require the same tokens. Where the two largest logits are almost equal, rounding decides between them.
# After that, two texts would differ, and neither would be wrong. That is why the reference reads our text, and does not
# generate its own.
#
# ## Right kernels, wrong model
#
# When the comparison fails, compare intermediate results, and find the first one that is wrong. The KV cache is a
# good place to start, because both versions keep it for every layer. `wrong_keys` below computes the first layer's
# keys for five tokens, which it splits into pieces of the given lengths.
#
# It has a common mistake. It always takes the first rows of `COS` and `SIN`, where `step` takes rows `start:end`.
#
# **Predict:** we give it the five tokens at once, and then as four tokens followed by one. Which check fails, and
# in which rows?


# %%
def wrong_keys(x, norm, weight, lengths):
    keys = linear(rms_norm(x, norm), weight)
    return torch.cat([rope(piece, COS[: len(piece)], SIN[: len(piece)]) for piece in keys.split(lengths)])


five = torch.tensor(tokenizer.encode("Water is made of hydrogen").ids)
right_keys = exact(five[None]).past_key_values.layers[0].keys[0].detach()  # (heads, tokens, 64)


def reference_keys(x, norm, weight):
    return right_keys.transpose(0, 1).flatten(1).to(lab.device, torch.float16)


inputs = model.table[five.to(lab.device)], w.norm1, w.k
lab.check(partial(wrong_keys, lengths=[5]), reference_keys, *inputs, atol=0.02)
lab.check(partial(wrong_keys, lengths=[4, 1]), reference_keys, *inputs, atol=0.02, expect="mismatch")

# %% [markdown]
# The prefill starts at position 0, so the mistake has no effect there. In the second check only the last row is
# wrong: that token is at position 4, but RoPE rotates it for position 0. Every kernel computes what we asked, and
# no address is out of bounds. A model with this mistake even generates the right first token. So always test a
# decoding step as well as the prefill.
#
# ## Where does a step spend its time?
#
# **Predict:** a decoding step reads each weight once, which is 269 MB. Will its time be close to the time of that
# read? `lab.simulate` accepts any function, so we give it a whole step, for the seventh token of a text.

# %%
one_step = new_cache(7), five[:1].to(lab.device), 6
plain = lab.simulate(step, model, *one_step)
plain

# %% tags=["figures"]
by_kernel = plain.table.groupby("name")["duration_us"]
quoted("269 MB", sum(each.numel() for each in saved.values()) * 2 / 1e6)
quoted("One token needs 513 launches", len(plain.table), within=0)
quoted("the 211 launches of", by_kernel.count()["linear_kernel"], within=0)
quoted("have the largest share of the time", by_kernel.sum().idxmax() == "linear_kernel")
quoted("many times its roofline bound", plain.duration_us > 4 * plain.roofline_us)

# %% [markdown]
# The top panel adds up the simulated time of each kernel. One token needs 513 launches, and the 211 launches of
# `linear_kernel` have the largest share of the time. The panels below it show single launches. The last product, which
# makes the logits, is large enough to use every cube core.
#
# Compare the two times in the title: the step takes many times its roofline bound. Most launches are too small. For
# example, the product for `k` has 192 outputs, which is two tiles, so only two cube cores work. And every launch
# has a fixed cost to start, however little it does. The advice on 15 idle cores belongs to the products with 576
# outputs, and not to the launch in the picture.
#
# A real step would take longer than this. The timing model assumes that each small launch finds its weights in the
# L2 cache, but all the weights together are larger than that cache. The bound makes the same assumption. It also
# leaves out the time that Python needs to make each launch.

# %% [markdown]
# ## Fusing launches
#
# The products for `q`, `k` and `v` all read the same input. If we stack their three matrices into one, a single
# launch computes all three results, side by side in each row. This is called **horizontal fusion**. It moves
# the same weights, but it uses more cores at once and has the fixed cost of only one launch. We stack `gate`
# and `up` too. The stacking happens once, when we load the model, and it needs no new kernel.


# %%
def stack(w):
    qkv, gate_up = torch.cat([w.q, w.k, w.v]), torch.cat([w.gate, w.up])
    return SimpleNamespace(norm1=w.norm1, qkv=qkv, o=w.o, norm2=w.norm2, gate_up=gate_up, down=w.down)


stacked = SimpleNamespace(table=model.table, layers=[stack(w) for w in model.layers], norm=model.norm)

# %% [markdown]
# Four short launches follow the product for `q`, `k` and `v`: RoPE for the queries, RoPE for the keys, and two
# copies into the cache. One kernel can do all of this. It reads a row of the stacked result, and stores each
# part where attention needs it.


# %% tags=["kernel"]
@triton.jit
def rope_and_cache_kernel(
    qkv_ptr, cos_ptr, sin_ptr, q_ptr, keys_ptr, values_ptr, tokens, start,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    col = tl.arange(0, TILE * DIM)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = token * (DIM // 2) + tl.arange(0, DIM // 2)
        cos, sin = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
        row_ptr = qkv_ptr + token * (HEADS + 2 * KV_HEADS) * DIM
        slot = (start + token) * KV_HEADS * DIM  # where this token's row of the cache starts
        rotate(row_ptr, q_ptr + token * HEADS * DIM, cos, sin, HEADS, TILE)
        rotate(row_ptr + HEADS * DIM, keys_ptr + slot, cos, sin, KV_HEADS, TILE)
        v = tl.load(row_ptr + (HEADS + KV_HEADS) * DIM + col, mask=col < KV_HEADS * DIM)
        tl.store(values_ptr + slot + col, v, mask=col < KV_HEADS * DIM)


def rope_and_cache(qkv, keys, values, cos, sin):
    """Returns the rotated queries, and writes the last rows of `keys` and `values`."""
    tokens, heads, kv_heads = len(qkv), config.num_attention_heads, config.num_key_value_heads
    q = qkv.new_empty((tokens, heads * HEAD_DIM))
    sizes = heads, kv_heads, HEAD_DIM, triton.next_power_of_2(heads)
    grid = (min(lab.vector_cores, tokens),)
    rope_and_cache_kernel[grid](qkv, cos, sin, q, keys, values, tokens, len(keys) - tokens, *sizes)
    return q


# %% [markdown]
# Our reference for the new kernel is the code that it replaces, although the check still calls it "torch". Both
# versions return the cache too, so that the check compares it.


# %%
def separate_qkv(h, w, stacked_w, keys, values, cos, sin):
    q = rope(linear(h, w.q), cos, sin)
    keys[-len(h) :] = rope(linear(h, w.k), cos, sin)
    values[-len(h) :] = linear(h, w.v)
    return q, keys, values


def fused_qkv(h, w, stacked_w, keys, values, cos, sin):
    return rope_and_cache(linear(h, stacked_w.qkv), keys, values, cos, sin), keys, values


first_layers, past = (model.layers[0], stacked.layers[0]), (random_rows(7, 192), random_rows(7, 192))
lab.check(fused_qkv, separate_qkv, x, *first_layers, *past, COS[2:7], SIN[2:7])
lab.profile(
    {"7 launches": separate_qkv, "2 launches": fused_qkv}, x[:1], *first_layers, *past, COS[6:7], SIN[6:7]
)

# %% tags=["figures"]
before, after = _.simulated["duration_us"]
quoted("falls to less than half", after < before / 2)

# %% [markdown]
# The simulated time of this part falls to less than half. The bytes are almost the same, so the gain comes from
# fewer launches and more cores at work. Here is the layer with the stacked weights and the new kernel. It continues
# your text from the same cache.


# %%
def fused_layer(x, w, keys, values, cos, sin):
    q = rope_and_cache(linear(rms_norm(x, w.norm1), w.qkv), keys, values, cos, sin)
    x = x + linear(attention(q, keys, values), w.o)

    gate, up = linear(rms_norm(x, w.norm2), w.gate_up).chunk(2, dim=1)
    return x + linear(swiglu(gate, up), w.down)


generate(stacked, text, count=1, layer=fused_layer)
compare(text)

# %% [markdown]
# **Predict:** each of the 30 layers now has six launches fewer. Does the whole step also become twice as fast?

# %%
fused = lab.simulate(partial(step, layer=fused_layer), stacked, *one_step)
lab.draw("step_by_kernel", {"before": plain, "fused": fused})

# %% tags=["figures"]
before, after = (each.table.groupby("name")["duration_us"].sum()["linear_kernel"] for each in (plain, fused))
quoted("most of the saved time comes from", before - after > (plain.duration_us - fused.duration_us) / 2)
quoted("333 launches in place of 513", len(fused.table), len(plain.table), within=0)
quoted("falls by less than a third", 2 / 3 < fused.duration_us / plain.duration_us < 1)
quoted(
    "are still the largest part", fused.table.groupby("name")["duration_us"].sum().idxmax() == "linear_kernel"
)

# %% [markdown]
# The step now needs 333 launches in place of 513, and most of the saved time comes from `linear_kernel`. We changed
# only a part of the layer, so the whole step gains much less than that part did. Its simulated time falls by less
# than a third. A difference of that size is within the timing model's error, so measure it if you have a device. The
# number of launches is exact, and each launch that we remove also saves time in Python.
#
# The products are still the largest part. The next things to try are narrower tiles, so that `o` and `down` use
# more cores, and the fused addition and norm from lesson 11's exercises. A server also decodes many texts in
# one batch. Our tiles have 16 rows and a decoding step uses one, so the products for 16 texts would load no
# more weights than those for one text.
#
# ## Exercises
#
# These need no model weights. Run the cells down to the first imports, and the cell that defines `load_tile` and
# `store_tile`. All tensors are contiguous and fp16, unless the task says otherwise.

# %% [markdown] tags=["task"]
# ### Exercise 3 (easy): SwiGLU on a stacked result
#
# With more than one token, the two halves from `chunk` are not contiguous, so `swiglu` first copies both of them.
# Remove those two copies. `gate_up` has the shape (tokens, 2 × width). In each row, the first `width` numbers are
# `gate`, and the others are `up`. Return `silu(gate) * up`, computed in fp32, with the shape (tokens, width).
# `width` is at most 2,048.


# %% tags=["exercise"]
@triton.jit
def stacked_swiglu_kernel(gate_up_ptr, out_ptr, tokens, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < width
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        # BEGIN SOLUTION
        row_ptr = gate_up_ptr + token * 2 * width
        gate = tl.load(row_ptr + col, mask=mask).to(tl.float32)
        up = tl.load(row_ptr + width + col, mask=mask).to(tl.float32)
        tl.store(out_ptr + token * width + col, gate * tl.sigmoid(gate) * up, mask=mask)
        # END SOLUTION


def stacked_swiglu(gate_up):
    tokens, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty((tokens, width))
    stacked_swiglu_kernel[(min(lab.vector_cores, tokens),)](gate_up, out, tokens, width, BLOCK=2048)
    return out


lab.exercise("18-stacked-swiglu", stacked_swiglu)

# %% [markdown] tags=["hint"]
# A row of the input is twice as long as a row of the output. Where does row `token` start in each?

# %% [markdown] tags=["hint"]
# Use two loads with the same mask. The second starts `width` elements after the first.

# %% [markdown] tags=["solution"]
# Each half of a row is one continuous range, so each load is one transfer. A kernel that knows the layout of its
# input needs no copy. With one token, the stride between rows has no effect, so a test of decoding alone would not
# find a wrong stride.

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): choose the next token
#
# `logits` has one row for each text in a batch, and one column for each token of the vocabulary. Return the column
# of the largest logit in each row, as int32. If several are equal, return the first, as `torch.argmax` does. All
# logits are finite, and they may all be negative. A row may have 150,000 columns, which is more than the UB holds.
# Read each logit only once.
#
# `tl.max(x, axis=0, return_indices=True)` returns the largest value of a tile and the first lane that holds it.


# %% tags=["exercise"]
@triton.jit
def greedy_kernel(logits_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        # BEGIN SOLUTION
        best, best_col = float("-inf"), 0
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(logits_ptr + row * cols + col, mask=col < cols, other=float("-inf"))
            peak, lane = tl.max(x.to(tl.float32), axis=0, return_indices=True)
            best_col = tl.where(peak > best, start + lane, best_col)
            best = tl.maximum(best, peak)
        tl.store(out_ptr + row, best_col)
        # END SOLUTION


def greedy(logits):
    rows, cols = logits.shape
    out = torch.empty(rows, dtype=torch.int32, device=logits.device)
    greedy_kernel[(min(lab.vector_cores, rows),)](logits, out, rows, cols, BLOCK=4096)
    return out


lab.exercise("18-greedy", greedy)

# %% [markdown] tags=["hint"]
# Loop over the row in blocks, and keep two numbers: the largest logit so far, and its column. A lane is counted
# from the start of its block.

# %% [markdown] tags=["hint"]
# Which padding can never be the largest? And if a later block has an equal logit, should it replace the earlier one?

# %% [markdown] tags=["solution"]
# The strict comparison `peak > best` keeps the first of equal logits. Equal logits really occur: between 16 and
# 32, neighbouring fp16 values are 1/64 apart. With another rule for them, the same logits could give another
# text.

# %% [markdown] tags=["task"]
# ### Exercise 5 (hard): fuse the norm into the product
#
# In our model, a product follows every RMSNorm. Compute both in one launch: `linear(rms_norm(x, norm), weight)`.
# `x` is (M, K), `norm` is (K,), and `weight` is (N, K). Values of `x` may be as large as 20,000, and `norm` lies
# between −2 and 2.
#
# K may be too large for one tile. For each tile of the result, read `x` only once: so you cannot compute the norm's
# scale in a loop of its own, before the product.


# %% tags=["exercise"]
@triton.jit
def norm_linear_kernel(
    x_ptr, norm_ptr, weight_ptr, out_ptr, M, N, K, eps,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    tiles_across = tl.cdiv(N, TILE_N)
    for tile in range(tl.program_id(0), tl.cdiv(M, TILE_M) * tiles_across, tl.num_programs(0)):
        row, col = tile // tiles_across * TILE_M, tile % tiles_across * TILE_N
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        # BEGIN SOLUTION
        squares = tl.zeros((TILE_M,), tl.float32)
        for k in range(0, K, TILE_K):
            x = load_tile(x_ptr, M, K, row, k, TILE_M, TILE_K).to(tl.float32)
            inner = k + tl.arange(0, TILE_K)
            norm = tl.load(norm_ptr + inner, mask=inner < K, other=0).to(tl.float32)
            weight = load_tile(weight_ptr, N, K, col, k, TILE_N, TILE_K)
            squares += tl.sum(x * x, axis=1)
            total = tl.dot((x * norm[None, :]).to(tl.float16), tl.trans(weight), total)
        total *= tl.rsqrt(squares / K + eps)[:, None]
        # END SOLUTION
        store_tile(out_ptr, M, N, row, col, total)


def norm_linear(x, norm, weight, eps):
    (M, K), N = x.shape, len(weight)
    out = x.new_empty((M, N))
    grid = (min(lab.cube_cores, triton.cdiv(M, 16) * triton.cdiv(N, 128)),)
    norm_linear_kernel[grid](x, norm, weight, out, M, N, K, eps, 16, 128, 256)
    return out


lab.exercise("18-norm-linear", norm_linear)

# %% [markdown] tags=["hint"]
# The scale is one number for each row of `x`. Does it matter whether you multiply by it before or after the product?

# %% [markdown] tags=["hint"]
# Start from the loop of `linear_kernel`, and add a second accumulator for each row's sum of squares, in fp32.

# %% [markdown] tags=["hint"]
# `norm` differs for each column of `x`, so you must apply it before `tl.dot`. Both operands of `tl.dot` must be fp16.

# %% [markdown] tags=["solution"]
# A factor that is the same for a whole row can be applied after the product, so the scale becomes an epilogue.
#
# The padding of `x` is zero, so it adds nothing to the squares, and we divide by `K`.
#
# This saves a launch, but do not assume that it saves time. On Ascend each tile of `x` now goes from the vector cores
# to the cube core through the workspace, and every program repeats the same sum of squares. Compare it with the two
# separate kernels in `lab.simulate`: at our model's sizes, it is no faster.

# %% [markdown]
# ## Recap
#
# Five kernels are enough to run a language model. Check each kernel alone, and then compare the model's logits
# with a reference, for the prefill and for decoding. If they differ, find the first wrong layer.
# Profile a whole step before you tune anything. In a small model, most launches are too short to use the chip
# well, so fewer and larger launches save time. At best, a decoding step takes as long as reading the weights
# once.
#
# **Next:** [21 · Gradients](21_gradients.ipynb). The
# [model's page](https://huggingface.co/HuggingFaceTB/SmolLM2-135M) describes SmolLM2.
