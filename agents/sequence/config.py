"""The settings of the sequence policy. The defaults are RT-1's."""

import dataclasses
from typing import ClassVar

from agents.settings import Config, InputError, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceConfig(Config):
    topic: ClassVar[str] = "The network"

    window: int = setting(6, "Frames that an action depends on.", at_least=1, at_most=256)
    action_chunk: int = setting(
        1, "Actions that are predicted at once, from this step on.", at_least=1, at_most=256
    )
    bins: int = setting(
        256,
        "Bins into which each dimension of an action is discretised.",
        at_least=2,
        at_most=65_536,
    )
    rounding: str = setting(
        "centre",
        "centre decodes a token to the middle of its bin. original is RT-1's rounding, which is "
        "half a bin too low.",
        choices=("centre", "original"),
    )
    shift_rows: int = setting(
        20,
        "Augmentation: shift each window's images up or down at random, by up to this many pixels.",
        at_least=0,
        at_most=1000,
    )
    shift_columns: int = setting(50, "The same, to the left or right.", at_least=0, at_most=1000)

    encoder: str = setting(
        "b3",
        "EfficientNet-B3, a small EfficientNet, ResNet-18, or three plain layers over patches.",
        choices=("b3", "small", "resnet18", "patches"),
    )
    image_size: int = setting(
        300, "Images are resized to this square; 0 never.", at_least=0, at_most=2048
    )
    normalization: str = setting(
        "batch",
        "The encoder's normalisation. frozen keeps its initial batch statistics; frame normalises "
        "each frame's feature map alone.",
        choices=("batch", "frozen", "frame"),
    )
    map_positions: bool = setting(False, "Tell TokenLearner where each feature is in the image.")
    frame_tokens: int = setting(
        8, "Tokens to which TokenLearner reduces each image.", at_least=1, at_most=256
    )
    width: int = setting(512, "The size of a token.", at_least=1, at_most=16_384)
    layers: int = setting(8, "Layers of the transformer.", at_least=1, at_most=128)
    heads: int = setting(8, "Attention heads.", at_least=1, at_most=128)
    head_size: int = setting(128, "The size of a head.", at_least=1, at_most=4096)
    feed_forward: str = setting(
        "linear",
        "linear is RT-1's; swiglu is that of its Flax port.",
        choices=("linear", "swiglu"),
    )
    dropout: float = setting(
        0.1,
        "The transformer's dropout rate. EfficientNet's last block is dropped at twice this rate.",
        at_least=0,
        below=0.5,
    )

    def check(self) -> None:
        if self.encoder == "patches" and self.normalization != "frame":
            raise InputError("`encoder=patches` needs `normalization=frame`.")


SMALL = SequenceConfig(
    window=3,
    shift_rows=0,
    shift_columns=0,
    encoder="small",
    image_size=64,
    normalization="frame",
    map_positions=True,
    frame_tokens=4,
    width=96,
    layers=2,
    heads=4,
    head_size=24,
    feed_forward="swiglu",
    dropout=0,
)
