"""Lists of execution providers, and what their options mean to Smelt."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _gpu
from ._errors import InvalidArgument, WrongValue

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
SMELT = "SmeltExecutionProvider"
_GPU_PROVIDERS = [TENSORRT, TENSORRT_RTX, CUDA]

ProviderList = Sequence[str | tuple[str, Mapping[str, Any]]]

# They steer how the real providers search, partition and hold memory. Leaving them out changes no result.
_WITHOUT_EFFECT = {
    "arena_extend_strategy", "cudnn_conv1d_pad_to_nc1d", "cudnn_conv_algo_search", "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream", "enable_cuda_graph", "enable_skip_layer_norm_strict_mode", "fuse_conv_bias",
    "gpu_mem_limit", "has_user_compute_stream", "prefer_nhwc", "sdpa_kernel", "trt_auxiliary_streams",
    "trt_build_heuristics_enable", "trt_builder_optimization_level", "trt_context_memory_sharing_enable",
    "trt_cuda_graph_enable", "trt_detailed_build_log", "trt_dla_core", "trt_dump_subgraphs", "trt_engine_cache_prefix",
    "trt_engine_hw_compatible", "trt_force_sequential_engine_build", "trt_force_timing_cache",
    "trt_int8_use_native_calibration_table", "trt_layer_norm_fp32_fallback", "trt_max_partition_iterations",
    "trt_max_workspace_size", "trt_min_subgraph_size", "trt_op_types_to_exclude", "trt_profile_max_shapes",
    "trt_profile_min_shapes", "trt_sparsity_enable", "trt_tactic_sources", "tunable_op_enable",
    "tunable_op_max_tuning_duration_ms", "tunable_op_tuning_enable", "use_arena", "use_ep_level_unified_stream",
}  # fmt: skip
_READ = {
    "cache", "cache_dir", "calibration_file", "device", "device_id", "precision", "shapes", "trt_bf16_enable",
    "trt_engine_cache_enable", "trt_engine_cache_path", "trt_extra_plugin_lib_paths", "trt_fp16_enable",
    "trt_int8_calibration_table_name", "trt_int8_enable", "trt_profile_opt_shapes", "trt_timing_cache_enable",
    "trt_timing_cache_path", "tune", "use_tf32", "user_compute_stream",
}  # fmt: skip
_ENVIRONMENT = {
    "ORT_TENSORRT_CACHE_PATH": "trt_engine_cache_path",
    "ORT_TENSORRT_ENGINE_CACHE_ENABLE": "trt_engine_cache_enable",
    "ORT_TENSORRT_FP16_ENABLE": "trt_fp16_enable",
    "ORT_TENSORRT_INT8_CALIBRATION_TABLE_NAME": "trt_int8_calibration_table_name",
    "ORT_TENSORRT_INT8_ENABLE": "trt_int8_enable",
}


def get_all_providers() -> list[str]:
    return [*_GPU_PROVIDERS, CPU]


def get_available_providers() -> list[str]:
    """The GPU's providers are listed only where there is one."""
    return [TENSORRT, CUDA, CPU] if _gpu.seems_present() else [CPU]


def get_device() -> str:
    return "GPU" if _gpu.seems_present() else "CPU"


@dataclass
class Provider:
    name: str
    options: dict[str, str] = field(default_factory=dict)

    @property
    def device(self) -> str:
        if "device" in self.options:
            return self.options["device"]
        if self.name == CPU or (self.name == SMELT and "device_id" not in self.options):
            return "cpu" if self.name == CPU else "auto"
        return f"cuda:{self._number('device_id')}"

    @property
    def stream(self) -> int | None:
        return self._number("user_compute_stream") or None

    def build_options(self) -> dict[str, Any]:
        """The keywords of `smelt.build` that only concern this provider's device."""
        options: dict[str, Any] = {"precision": self._precision()}
        table = self.options.get("trt_int8_calibration_table_name")
        if "calibration_file" in self.options:
            options["calibration_file"] = self.options["calibration_file"]
        elif table and options["precision"] == "int8":
            options["calibration_file"] = os.path.join(self.options.get("trt_engine_cache_path", ""), table)
        if self._is_on("trt_timing_cache_enable") and (folder := self.options.get("trt_timing_cache_path")):
            options["timing_cache"] = os.path.join(folder, "smelt.timings")
        if "tune" in self.options:
            options["tune"] = self._number("tune")
        return options

    def cache(self) -> bool | str | None:
        """As `smelt.build` takes it, or None if this provider says nothing of it."""
        switch = next((key for key in ("cache", "trt_engine_cache_enable") if key in self.options), None)
        if switch is not None and not self._is_on(switch):
            return False
        return self.options.get("cache_dir") or self.options.get("trt_engine_cache_path") or (True if switch else None)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        text = self.options.get("shapes") or self.options.get("trt_profile_opt_shapes", "")
        shapes: dict[str, tuple[int, ...]] = {}
        for entry in filter(None, text.split(",")):
            name, _, sizes = entry.strip().rpartition(":")
            if not name or not all(size.isdecimal() for size in sizes.split("x")):
                raise InvalidArgument(f"{self.name}: write the shape '{entry}' as name:1x3x224x224")
            # A repeated name starts another profile. One engine takes every shape, and is tuned for the first.
            shapes.setdefault(name, tuple(map(int, sizes.split("x"))))
        return shapes

    def plugins(self) -> list[str]:
        return list(filter(None, self.options.get("trt_extra_plugin_lib_paths", "").split(";")))

    def _precision(self) -> str:
        chosen = [name for name in ("int8", "fp16", "bf16") if self._is_on(f"trt_{name}_enable")]
        fallback = "tf32" if self._is_on("use_tf32", default="1") else "fp32"
        return self.options.get("precision") or (chosen[0] if chosen else fallback)

    def _is_on(self, key: str, default: str = "0") -> bool:
        value = self.options.get(key, default)
        if value.lower() not in ("1", "0", "true", "false"):
            raise InvalidArgument(f"{self.name}: {key} takes True, False, 1 or 0, not '{value}'")
        return value.lower() in ("1", "true")

    def _number(self, key: str) -> int:
        value = self.options.get(key, "0")
        if not value.isdecimal():
            raise InvalidArgument(f"{self.name}: {key} takes a whole number, not '{value}'")
        return int(value)


def read_providers(providers: ProviderList, options: Sequence[Mapping[str, Any]] | None) -> list[Provider]:
    """Those that Smelt can stand in for, in order. The others get a warning."""
    found: dict[str, Provider] = {}
    for name, given in _pairs(providers, options):
        if name in found:
            _warn(f"Duplicate provider '{name}' encountered, ignoring.")
        elif name not in (*get_all_providers(), SMELT):
            _warn(f"Specified provider '{name}' is not in available provider names: {get_all_providers()}")
        else:
            own = {str(key): str(value) for key, value in given.items()}
            for key in sorted(own.keys() - _READ - _WITHOUT_EFFECT):
                if own[key].lower() not in ("", "0", "false"):
                    _warn(f"{name}: Smelt ignores the option '{key}'")
            inherited = {key: os.environ[variable] for variable, key in _ENVIRONMENT.items() if os.getenv(variable)}
            found[name] = Provider(name, inherited | own if name == TENSORRT else own)
    return list(found.values())


def _pairs(providers: Any, options: Any) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise WrongValue("'providers' should be a sequence.")
    if options is not None:
        if not isinstance(options, Sequence) or len(options) != len(providers):
            raise WrongValue("'providers' and 'provider_options' should be the same length if both are given.")
        if not all(isinstance(name, str) for name in providers):
            raise WrongValue("Only string values for 'providers' are supported if 'provider_options' is given.")
        providers = list(zip(providers, options, strict=True))
    pairs: list[Any] = [(item, {}) if isinstance(item, str) else item for item in providers]
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Mapping)):
            raise WrongValue(f"a provider must be a name or a (name, dict of options) tuple, not {pair!r}")
    return pairs


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=5)
