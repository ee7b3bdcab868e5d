"""The sizes of the stand-in models."""

from typing import NamedTuple


class Shape(NamedTuple):
    hidden: int
    feed_forward: int
    layers: int
    heads: int
    key_value_heads: int
    head: int = 128
    vocabulary: int = 151_936


QWEN3_8B = Shape(4096, 12_288, 36, 32, 8)
QWEN3_1_7B = Shape(2048, 6144, 28, 16, 8)
TINY = Shape(128, 256, 2, 4, 2, head=32, vocabulary=20_480)
