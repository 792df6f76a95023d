"""The tiny Llama of `language_models` as GGUF files. It imports neither torch nor transformers."""

import gguf

from support.language_models import CONFIG, byte_tokens, tiny_weights

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
}


def tiny_gguf(file, kind="f32", *, seed=0, tokens=None, edit=None, tensors_a_file=0, **settings):
    """`tiny_llama` of the same seed and settings, with its matrices in f32, f16, q8_0, q4_0...

    `edit` is given the writer before anything is saved. `tensors_a_file` splits the model, and the
    first part is returned.
    """
    config, stored = CONFIG | settings, gguf.GGMLQuantizationType[kind.upper()]
    file.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(file, "llama", split_max_tensors=tensors_a_file)
    _add_settings(writer, config)
    writer.add_file_type(
        gguf.LlamaFileType["ALL_F32" if kind == "f32" else f"MOSTLY_{stored.name}"]
    )
    _add_tokens(writer, config, tokens or byte_tokens())
    for name, array in _tensors(config, tiny_weights(seed, **settings)):
        if array.ndim == 1:
            writer.add_tensor(name, array)
        else:
            writer.add_tensor(name, gguf.quantize(array, stored), raw_dtype=stored)
    if edit:
        edit(writer)
    first = writer.format_shard_names(file)[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first


def _add_settings(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokens(writer, config, tokens):
    """Padded to the model's vocabulary, as llama.cpp's converter pads them."""
    padding = [f"[PAD{number}]" for number in range(len(tokens), config["vocab_size"])]
    kinds = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.UNUSED] * len(padding)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, *padding])
    writer.add_token_types(kinds)
    # llama.cpp needs one merge. No text has this pair.
    writer.add_token_merges([f"{tokens[0]} {tokens[0]}"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(config, weights):
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for name, array in weights.items():
        part, layer = name.removesuffix(".weight"), ""
        if part.startswith("model.layers."):
            number, part = part.removeprefix("model.layers.").split(".", 1)
            layer = f"blk.{number}."
        if count := heads.get(_NAMES[part]):
            # transformers rotates the two halves of a head together, and llama.cpp neighbours.
            halves = array.reshape(count, 2, -1, array.shape[1])
            yield f"{layer}{_NAMES[part]}.weight", halves.swapaxes(1, 2).reshape(array.shape)
        else:
            yield f"{layer}{_NAMES[part]}.weight", array
