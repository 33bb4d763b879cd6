"""Small video models with random weights, saved as transformers saves any."""

import json
import string

import torch

SMALL = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
PICTURES = {"image_size": 32, "patch_size": 16, "num_frames": 4, "intermediate_size": 32}
FAMILIES = ["xclip", "vjepa2", "videomae", "timesformer"]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def build(family):
    """The three that classify are saved with their heads, as they are on the hub."""
    import transformers as tf

    torch.manual_seed(0)
    if family == "xclip":
        mit = {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
        text = SMALL | {"intermediate_size": 32, "vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
        config = tf.XCLIPConfig(text_config=text, vision_config=SMALL | PICTURES | mit, projection_dim=16)
        return tf.XCLIPModel(config)
    if family == "vjepa2":
        predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
        return tf.VJEPA2ForVideoClassification(tf.VJEPA2Config(crop_size=32, frames_per_clip=4, **SMALL, **predictor))
    if family == "videomae":
        return tf.VideoMAEForVideoClassification(tf.VideoMAEConfig(**SMALL, **PICTURES))
    return tf.TimesformerForVideoClassification(tf.TimesformerConfig(**SMALL, **PICTURES))


def save(family, folder):
    build(family).save_pretrained(folder)
    settings = {"image_mean": MEAN, "image_std": STD, "size": {"shortest_edge": 40}}
    settings["crop_size"] = {"height": 32, "width": 32}
    (folder / f"{'video_' * (family == 'vjepa2')}preprocessor_config.json").write_text(json.dumps(settings))
    if family == "xclip":
        tokens = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
        vocabulary = {token: index for index, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder
