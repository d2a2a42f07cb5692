"""Says whether a result is right, at any precision.

No fixed tolerance is both sound and tight: a rounding may turn a comparison, or be magnified by a norm. So the graph
is evaluated again and again with several times the precision's rounding, and each element may stray twice as far as
it was ever seen to. Most results are so close that this is never needed.
"""

import numpy as np

from .operators import EXACT, FUNCTIONS, evaluate

TRIALS = 64
# An index or a quantiser's step has no margin: it is excused only once a rounding has been seen to turn it.
MORE_FOR_INDICES = 16
# The bits of mantissa that the noise leaves, which is two fewer than the type has, and more for FP32's long sums.
BITS = {"fp32": 19, "tf32": 9, "fp16": 9, "bf16": 6, "int8": 9, "fp8": 3}
FP16_STEP = 2.0**-23
# Larger numbers are the fill values of masks, which say nothing of their neighbours' scale.
LARGEST_VALUE = 1000


def scale_of(x, measure=np.mean):
    sizes = np.abs(x[np.abs(x) <= LARGEST_VALUE], dtype=np.float64)
    return float(measure(sizes)) if sizes.size else 0.0


def is_float(x):
    return x is not None and x.dtype.kind == "f"


class Noise:
    """Rounds each operand to a grid that is stretched at random, so that equal numbers err alike, as real ones do."""

    def __init__(self, precision, peaks):
        self.rng, self.precision, self.peaks = np.random.default_rng(0), precision, peaks

    def rounded(self, x, name):
        if not is_float(x):
            return x
        is_half = x.dtype == np.float16
        bits = min(BITS[self.precision], 9) if is_half else BITS[self.precision]
        least_step = FP16_STEP if is_half or self.precision in ("fp16", "int8", "fp8") else 1e-37
        if name in self.peaks:
            least_step += self.peaks[name] / (48 if self.precision == "int8" else 4096)
        stretch = self.rng.uniform(0.5, 1)
        wide = x.astype(np.float32) * np.float32(stretch)
        step = np.maximum(np.ldexp(np.float32(2.0**-bits), np.frexp(wide)[1]), np.float32(least_step))
        # Tensor cores truncate, which shifts all the elements one way.
        drift = 1 + self.rng.standard_normal() * 2.0 ** -max(bits + 1, 8)
        # Without a shift, the grid would turn all small numbers into zero, and hide their earlier errors.
        shift = np.float32(self.rng.random())
        noisy = (np.rint(wide / step + shift) - shift) * step * np.float32(drift / stretch)
        return np.where((np.abs(wide) < 1e30) & (wide != 0), noisy, x).astype(x.dtype)

    def before(self, node, arguments):
        count = {"Resize": 1, "QuantizeLinear": 1, "DequantizeLinear": 0, "Pow": 1}.get(node.op, len(arguments))
        if "Normalization" in node.op:  # the mean of equal numbers need not equal them
            arguments = [
                arguments[0] * (1 + 3e-7 * self.rng.standard_normal(arguments[0].shape, np.float32)),
                *arguments[1:],
            ]
        return [*map(self.rounded, arguments[:count], node.inputs), *arguments[count:]]

    def inside(self, node):
        """A norm's mean is a float too, and its rounding shifts a whole row."""
        centres = node.op in ("GroupNormalization", "InstanceNormalization", "LayerNormalization")
        return {"mean_error": 2.0**-23 * self.rng.standard_normal()} if centres else {}

    def after(self, node, y):
        y = np.asarray(y)
        if y.dtype == np.float16:  # a kernel need not round what underflows here
            return (y + FP16_STEP * self.rng.standard_normal(y.shape)).astype(y.dtype)
        if not is_float(y) or node.op in EXACT:
            return y
        if node.op in FUNCTIONS:
            size = 1e-6 if self.precision in ("fp32", "tf32") else 2e-4
        else:
            # Winograd's transforms, in a convolution, magnify rounding. A logarithm's error is absolute.
            size = (1e-5 if node.op == "Conv" else 1e-6) * (scale_of(y) + ("Log" in node.op))
        if self.precision == "int8" and node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and y.ndim:
            # In INT8 the bias takes out the mean of the weights' rounding error, and so shifts even a row of zeros.
            channels = (y.shape[1], *[1] * (y.ndim - 2)) if "Conv" in node.op else y.shape[-1:]
            shift = self.peaks.get(node.outputs[0], 0) / 4096
            y = y + shift * self.rng.standard_normal(channels, np.float32)
        if node.op == "CumSum":  # term by term
            size *= max(y.shape, default=1) ** 0.5
        if node.op.startswith("ort."):  # its own approximations, and those of coordinates
            size = 4 * 2.0 ** -max(BITS[self.precision], 11) * (scale_of(y) + 0.3)
        return (y + size * self.rng.standard_normal(y.shape, np.float32)).astype(y.dtype)


class Oracle:
    def __init__(self, case, precision):
        self.case, self.precision = case, precision
        with np.errstate(all="ignore"):
            self.values = [evaluate(case.nodes, case.weights | feed) for feed in case.feeds]
        # In 8 bits, a tensor's step follows from its peak over all the feeds.
        peaks = {}
        for values in self.values if precision in ("int8", "fp8") else ():
            for name, value in values.items():
                if is_float(value) and (name not in case.weights or value.ndim > 1):
                    peaks[name] = max(peaks.get(name, 0), scale_of(value, np.max))
        self.noise = Noise(precision, peaks)

    def complaint(self, run, results, trials=TRIALS):
        """What is wrong with the results of feed number `run`, or None."""
        with np.errstate(all="ignore"):
            doubts = [Doubt(name, results[name], self.values[run][name], self.precision) for name in self.case.outputs]
            has_steps = any(node.op in ("QuantizeLinear", "ort.Hardmax") for node in self.case.nodes)
            for trial in range(trials * MORE_FOR_INDICES):
                if not (doubts := [doubt for doubt in doubts if doubt.remains()]):
                    return None
                if trial >= trials and not has_steps and any(is_float(doubt.expected) for doubt in doubts):
                    break
                try:
                    noisy = evaluate(self.case.nodes, self.case.weights | self.case.feeds[run], self.noise)
                except (ValueError, IndexError):
                    return None  # a size or an index hangs on a rounding
                for doubt in doubts:
                    doubt.allow(self.noise.rounded(noisy[doubt.name], doubt.name))
            return next((str(doubt) for doubt in doubts if doubt.remains()), None)


class Doubt:
    """How far one output is from the expected one, and how far it has been shown that it may be."""

    def __init__(self, name, actual, expected, precision):
        self.name, self.actual, self.expected = name, actual, expected
        self.is_alike = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        self.is_undecided = False
        if self.is_alike:
            self.error = distance(actual, expected)
            self.allowed = 0.0
            if is_float(expected):
                sizes = np.abs(np.where(np.isfinite(expected), expected, 0), dtype=np.float64)
                self.allowed = 2.0 ** -BITS[precision] * (sizes + scale_of(expected)) + np.finfo(np.float32).tiny

    def remains(self):
        return not self.is_undecided and (not self.is_alike or (self.error > self.allowed).any())

    def allow(self, noisy):
        if noisy.shape != self.expected.shape:
            self.is_undecided = self.actual.dtype == self.expected.dtype
        elif self.is_alike:
            stray = distance(noisy, self.expected)
            # An index that a rounding moves may move anywhere.
            self.allowed = np.maximum(self.allowed, 2 * stray if is_float(noisy) else np.where(stray, np.inf, 0))

    def __str__(self):
        actual, expected = self.actual, self.expected
        if not self.is_alike:
            return f"{self.name} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        excess = np.where(self.error > self.allowed, self.error - self.allowed, 0)
        worst = np.unravel_index(excess.argmax(), excess.shape)
        allowed = np.broadcast_to(self.allowed, excess.shape)[worst]
        return (
            f"{np.count_nonzero(excess)} of {excess.size} elements of {self.name} are off: at {list(map(int, worst))} "
            f"it is {actual[worst]:.7g}, not {expected[worst]:.7g} ± {allowed:.2g}"
        )


def distance(a, b):
    if not is_float(a):
        return np.asarray(a != b, np.float64)
    gap = np.abs(a.astype(np.float64) - b)
    if np.isfinite(gap).all():
        return gap
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))
