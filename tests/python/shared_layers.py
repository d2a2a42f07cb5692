"""Stacks of products that differ only in their sizes. They work on small whole numbers, which no precision rounds."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from support import make_model


def feeds_of(*shape):
    return {"x": np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)}


def shared_count(description):
    return sum(kernel.detail.endswith("shared") for kernel in description.kernels)


@dataclass(frozen=True)
class Layers:
    image: tuple = (23, 18)
    taps: int = 3  # 0 for a MatMul
    pad: int | None = None
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    channels: tuple = (24, 32, 40, 56, 64, 72, 96)
    has_residual: bool = False
    count: int = 14

    def product(self, source, weights):
        if self.taps == 0:
            return f"MatMul({source}, {weights})"
        axes = len(self.image)
        pad = self.taps // 2 * self.dilation if self.pad is None else self.pad
        return f"""Conv <pads = {[pad] * 2 * axes}, strides = {[self.stride] * axes}, group = {self.groups},
            dilations = {[self.dilation] * axes}> ({source}, {weights})"""

    def weights(self, random, depth, columns):
        """A few terms for each sum, so that the values neither die out nor all reach the limits."""
        shape = (columns, depth // self.groups, *[self.taps] * len(self.image)) if self.taps else (depth, columns)
        is_used = random.random(shape) < 6 * columns / np.prod(shape)
        return (random.choice([-1, 1], shape) * is_used).astype(np.float32)

    def stack(self, seed, batch=None):
        """The model and a shape for its input. A Slice between the layers keeps them out of chains."""
        random = np.random.default_rng(seed)
        widths = [int(width) for width in random.choice(self.channels, self.count + 1)]
        shape = (1 + seed % 2, widths[0], *self.image) if self.taps else (1 + seed % 2, *self.image, widths[0])
        axis = 1 if self.taps else -1
        constants = {"low": np.float32(-2), "high": np.float32(2), "axis": np.array([axis])}
        constants["repeats"] = np.array([1, 1, *[self.stride] * len(self.image)])
        body = "h0 = Neg(x)"
        for i, (depth, columns) in enumerate(pairwise(widths)):
            skipped = 8 * self.groups
            constants |= {f"start{i}": np.array([skipped]), f"end{i}": np.array([skipped + columns])}
            constants[f"w{i}"] = self.weights(random, depth, skipped + columns)
            body += f"\np{i} = {self.product(f'h{i}', f'w{i}')}"
            if self.has_residual:
                constants[f"u{i}"] = self.weights(random, widths[0], skipped + columns)
                body += f"\nr{i} = {self.product('h0', f'u{i}')}  q{i} = Clip(r{i}, low, high)  s{i} = Mul(p{i}, q{i})"
            body += f"\nc{i} = Clip({'s' if self.has_residual else 'p'}{i}, low, high)"
            body += f"\nt{i} = {f'Tile(c{i}, repeats)' if self.stride > 1 else f'Identity(c{i})'}"
            body += f"\nh{i + 1} = Slice(t{i}, start{i}, end{i}, axis)"
        dims = ", ".join(str(size) for size in (batch or shape[0], *shape[1:]))
        return make_model(f"(float[{dims}] x) => (float[] y) {{ {body}  y = Neg(h{self.count}) }}", constants), shape


LAYERS = {
    "pointwise": Layers(taps=1),
    "3x3": Layers(),
    "3x3 with a residual": Layers(has_residual=True, count=8),
    "pointwise with a residual": Layers(taps=1, has_residual=True, count=8),
    "shrinking": Layers(image=(37, 31), pad=0),
    "strided": Layers(image=(3, 5, 7), stride=2, pad=2, count=10, channels=(64, 96, 128)),
    "dilated": Layers(dilation=2),
    "grouped": Layers(groups=2, channels=(32, 64, 96, 128)),
    "odd channels": Layers(channels=(19, 27, 33, 45, 61)),
    "lines": Layers(image=(333,), taps=5),
    "volumes": Layers(image=(5, 7, 9)),
    "deep": Layers(image=(3, 5), channels=(192, 256, 320, 384)),
    "many rows": Layers(image=(151, 131), taps=1, channels=(40, 48, 56)),
    "matrices": Layers(image=(77,), taps=0, channels=(64, 104, 128, 200, 264)),
}
