"""Video backbones as torch modules."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from einops import rearrange, reduce
from torch import Tensor, nn

from actrec.errors import ActrecError, BadFile
from actrec.features.backbones import import_timm
from actrec.features.backbones.video import VideoBackbone

_CLASSES = {"xclip": "XCLIP", "vjepa2": "VJEPA2", "videomae": "VideoMAE", "timesformer": "Timesformer"}
_STEM = re.compile(r"(^|\.)(embeddings|pre_layernorm)\.")
_BLOCK = re.compile(r"model\.(?:vision_model\.)?encoder\.layers?\.(\d+)\.")


class VideoEncoder(nn.Module):
    """(N, frames, size, size, 3) pixels to (N, steps, 1, D) maps over time, and their mean: the (N, D) summaries."""

    def __init__(self, model: Any, preprocessing: dict[str, Any], width: int) -> None:
        super().__init__()
        self.model, self.width = model, width
        self.mean: Tensor = nn.Buffer(255 * torch.tensor(preprocessing["mean"]))
        self.std: Tensor = nn.Buffer(255 * torch.tensor(preprocessing["std"]))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        steps = self.steps(rearrange((images - self.mean) / self.std, "n t h w c -> n t c h w")).float()
        return steps[:, :, None], steps.mean(1)

    def steps(self, video: Tensor) -> Tensor:
        """(N, frames, 3, size, size) to (N, steps, D)."""
        raise NotImplementedError

    def depths(self) -> dict[str, int]:
        """Each parameter's block, counted from 1. The stem is 0, and what follows the last block belongs to it."""
        names = [name for name, _ in self.named_parameters()]
        blocks = {name: int(found[1]) + 1 for name in names if (found := _BLOCK.match(name))}
        return {name: blocks.get(name, 0 if _STEM.search(name) else max(blocks.values())) for name in names}


class XCLIPEncoder(VideoEncoder):
    """Its summary is the video vector, which lies in one space with the text vectors."""

    def steps(self, video: Tensor) -> Tensor:
        tokens = self.model.vision_model(pixel_values=video.flatten(0, 1)).pooler_output
        return self.model.mit(self.model.visual_projection(tokens).unflatten(0, video.shape[:2])).last_hidden_state


class TubeletEncoder(VideoEncoder):
    """V-JEPA 2 and VideoMAE: the mean of each time's tokens."""

    def steps(self, video: Tensor) -> Tensor:
        config = self.model.config
        tokens = (self.model.encoder if config.model_type == "vjepa2" else self.model)(video).last_hidden_state
        steps = reduce(tokens, "n (t s) d -> n t d", "mean", t=max(video.shape[1] // config.tubelet_size, 1))
        return nn.functional.layer_norm(steps.float(), steps.shape[-1:])


class TimesformerEncoder(VideoEncoder):
    """The class token, plus how each frame's tokens differ from all frames'."""

    def steps(self, video: Tensor) -> Tensor:
        tokens = self.model(video).last_hidden_state
        frames = reduce(tokens[:, 1:], "n (s t) d -> n t d", "mean", t=video.shape[1])
        return tokens[:, :1] + frames - frames.mean(1, keepdim=True)


class FrameEncoder(VideoEncoder):
    """An image network on each frame."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.pretrained_cfg, getattr(model, "head_hidden_size", model.num_features))

    def steps(self, video: Tensor) -> Tensor:
        return self.model(video.flatten(0, 1)).unflatten(0, video.shape[:2])

    def depths(self) -> dict[str, int]:
        if not hasattr(self.model, "group_matcher"):
            raise ActrecError(f"{type(self.model).__name__} does not name its blocks. Fine-tune another backbone.")
        blocks = import_timm().models.group_parameters(self.model, self.model.group_matcher(), reverse=True)
        return {f"model.{name}": block for name, block in blocks.items()}


def video_encoder(backbone: VideoBackbone) -> VideoEncoder:
    """Without the parts that read text or predict tokens."""
    model, preprocessing = _model(backbone), backbone.settings()[1]
    if (family := model.config.model_type) == "xclip":
        towers = nn.ModuleDict({name: getattr(model, name) for name in ("vision_model", "visual_projection", "mit")})
        return XCLIPEncoder(towers, preprocessing, model.config.projection_dim)
    if family == "vjepa2":
        del model.predictor
    kind = TimesformerEncoder if family == "timesformer" else TubeletEncoder
    return kind(model, preprocessing, model.config.hidden_size)


def reads_text(backbone: VideoBackbone) -> bool:
    return backbone.pretrained and not backbone.is_timm and backbone.settings()[0]["model_type"] == "xclip"


@torch.no_grad()
def encode_text(backbone: VideoBackbone, texts: Sequence[str]) -> Tensor:
    """(texts, D), times the factor that makes their products with a unit video vector logits."""
    from transformers import CLIPTokenizer

    model, tokenizer = _model(backbone), CLIPTokenizer.from_pretrained(backbone.folder, local_files_only=True)
    longest = model.config.text_config.max_position_embeddings
    tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=longest, return_tensors="pt")
    vectors = model.text_projection(model.text_model(tokens.input_ids, tokens.attention_mask).pooler_output)
    return nn.functional.normalize(vectors) * model.logit_scale.exp()


def _model(backbone: VideoBackbone) -> Any:
    """The class is named here, and so is the attention: a config could name a kernel on the hub."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = backbone.settings()[0]
    family = settings["model_type"]
    kind = getattr(transformers, f"{_CLASSES[family]}Model")
    settings = settings | ({"crop_size": backbone.size} if family == "vjepa2" else {})
    options = {"attn_implementation": "eager" if family == "timesformer" else "sdpa", "dtype": torch.float32}
    config = kind.config_class.from_dict(_without_code(settings))
    if not backbone.pretrained:
        return kind._from_config(config, **options).eval()
    file, remedy = backbone.weights(), "Save the whole model again, or delete the file if it was downloaded"
    try:
        model, loading = kind.from_pretrained(
            file.parent, config=config, local_files_only=True, use_kernels=False, output_loading_info=True, **options
        )
    except Exception as error:  # each format of weights fails in its own way
        raise BadFile(file.resolve(), f"it cannot be loaded ({type(error).__name__})", remedy) from error
    if missing := [name for name in loading["missing_keys"] if name.endswith("weight")]:
        raise BadFile(file.resolve(), f"it lacks {len(missing)} weights, such as {min(missing)}", remedy)
    return model.eval()


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that would make transformers fetch or import a kernel, a quantiser or other weights."""
    kept = {k: v for k, v in settings.items() if not re.search("implementation|quantization|transformers_weights", k)}
    return {key: _without_code(value) if isinstance(value, dict) else value for key, value in kept.items()}
