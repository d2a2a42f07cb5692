"""Nothing in a node is ignored: the lowerings against the schemas of ONNX and of ONNX Runtime."""

import collections
import itertools
import pickle

import numpy as np
import onnx
import pytest
from node_cases import CASES, REFUSED, is_among
from node_support import Weight, node_model
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import assert_same, check_model, ints, make_model, normal

import smelt

SUPPORTED = set(smelt.supported_operators())
UNREAD = "does not read its"
Kind = onnx.AttributeProto
SOME_VALUE = {Kind.INT: 1, Kind.FLOAT: 1.0, Kind.STRING: "1", Kind.INTS: [1], Kind.FLOATS: [1.0], Kind.STRINGS: ["1"]}


def qualified(domain, name):
    return f"{domain}.{name}" if domain else name


def declared_attributes():
    """By operator and version: each attribute with its default, or else None, and its kind."""
    found = collections.defaultdict(dict)
    for schema in get_all_operator_schema():
        found[qualified(schema.domain, schema.name)][schema.since_version] = {
            name: (Kind.FromString(a._default_value), int(a.type)) for name, a in schema.attributes.items()
        }
    for schema in onnx.defs.get_all_schemas_with_history():
        found[qualified(schema.domain, schema.name)][schema.since_version] = {
            name: (a.default_value, int(a.type)) for name, a in schema.attributes.items()
        }
    return {op: versions for op, versions in found.items() if op in SUPPORTED}


ATTRIBUTES = declared_attributes()


def attributes_at(node, model):
    version = {opset.domain: opset.version for opset in model.opset_import}[node.domain]
    versions = ATTRIBUTES[qualified(node.domain, node.op_type)]
    return versions[max(since for since in versions if since <= version)]


def sole_nodes():
    """ONNX's tests of one node each, by operator."""
    found = collections.defaultdict(list)
    for name, case in CASES.items():
        if "_expanded" in name or is_among(name, REFUSED):
            continue
        model = pickle.loads(case)[0]
        if len(model.graph.node) == 1:
            found[qualified(model.graph.node[0].domain, model.graph.node[0].op_type)].append(model)
    return found


def ms(op, *inputs, **attributes):
    return node_model("com.microsoft." + op, inputs, **attributes)[0]


def other_nodes():
    """A model for each operator with attributes that ONNX's tests lack, and for some of the first versions."""
    x, image, kernel, row = normal(1, 3, 16), normal(1, 2, 2, 2), normal(2, 2, 1, 1), normal(16)
    matrix, ids, one, labels = normal(16, 16), np.zeros((1, 3), np.int32), np.float32(1), {"classlabels_ints": [0, 1]}
    zero, codes, pixels = np.uint8(0), np.zeros((16, 16), np.uint8), np.zeros((1, 2, 2, 2), np.uint8)
    scaled = [one, zero]

    def plain(op, *inputs, **attributes):
        return node_model(op, inputs, **attributes)[0]

    def ml(op, *inputs, **attributes):
        return plain("ai.onnx.ml." + op, *inputs, **attributes)

    heads, packing = {"num_heads": 1}, {"K": 16, "N": 16, "block_size": 16}
    gates, rates = np.zeros((1, 16, 4), np.uint8), [np.ones(1, "f"), np.zeros(1, np.uint8)]
    return [
        *(plain(op, x) for op in ("Affine", "ParametricSoftplus", "Scale", "ScaledTanh", "RandomNormalLike")),
        *(plain(op, image) for op in ("GlobalLpPool", "ImageScaler", "RandomUniformLike")),
        *(plain(op, shape=[1]) for op in ("RandomNormal", "RandomUniform")),
        *(plain(op, x, x, version=1) for op in ("Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater")),
        *(plain(op, x > 0, x > 0, version=1) for op in ("And", "Or", "Xor", "Equal")),
        *(
            plain(op, x, normal(1, n, 16), normal(1, n, 1), version=1)
            for op, n in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
        ),
        *(plain(op, x, version=1) for op in ("Clip", "Dropout", "Squeeze")),
        *(plain(op, x, version=11) for op in SUPPORTED if op.startswith("Reduce")),
        plain("BatchNormalization", image, *[normal(2)] * 4, version=1),
        plain("Crop", image, border=[0] * 4),
        plain("EfficientNMS_TRT", normal(1, 3, 4), x, max_output_boxes=2, score_threshold=0.0, iou_threshold=0.5),
        plain("Gemm", matrix, matrix, row, version=1),
        plain("MaxRoiPool", image, normal(1, 5), pooled_shape=[1, 1]),
        plain("MeanVarianceNormalization", image, version=7),
        plain("Multinomial", matrix),
        plain("Pad", row, paddings=[1, 1], version=1),
        plain("Pad", row, pads=[0, 0], version=2),
        plain("Reshape", x, shape=[-1], version=1),
        plain("SimplifiedLayerNormalization", x, row),
        plain("Slice", x, starts=[0], ends=[1], version=1),
        plain("Split", x, version=2),
        plain("TopK", x, k=1, version=1),
        plain("Unsqueeze", x, axes=[0], version=1),
        plain("Upsample", image, height_scale=2.0, width_scale=2.0, version=1),
        plain("Upsample", image, scales=[1.0, 1.0, 2.0, 2.0], version=7),
        make_model("(float[2] x) => (seq(float) y) { y = SequenceEmpty() }"),
        make_model("(float[2] x) => (optional(float) y) { y = Optional<type = float[2]>(x) }"),
        make_model("(seq(float[2]) x) => (float[] y) { y = ConcatFromSequence<axis = 0>(x) }"),
        ms("Attention", x, normal(16, 48), **heads),
        ms("BiasSoftmax", x, x),
        ms("DequantizeLinear", codes, *scaled),
        ms("DynamicQuantizeLSTM", x, gates, gates[:, :1], *[None] * 5, *rates, *rates),
        ms("EmbedLayerNormalization", ids, None, matrix, matrix, None, row, row),
        ms("FusedConv", image, kernel, activation="Relu"),
        ms("FusedGemm", matrix, matrix, activation="Relu"),
        *(ms(op, row, row) for op in ("FusedMatMul", "TransposeMatMul")),
        ms("GatherBlockQuantized", codes, ids, normal(16, 1)),
        ms("GridSample", image, image),
        ms("GroupNorm", image, normal(2), normal(2), groups=1),
        ms("GroupQueryAttention", x, x, x, None, None, ids[0, :1], np.int32(3), kv_num_heads=1, **heads),
        ms("MatMulBnb4", x, codes[:8], row, quant_type=0, **packing),
        ms("MatMulNBits", x, codes[:8], row, **packing),
        ms("MultiHeadAttention", x, x, x, **heads),
        ms("NhwcConv", image, image),
        ms("NhwcMaxPool", pixels, kernel_shape=[1, 1]),
        ms("QAttention", codes[None], np.zeros((16, 48), np.uint8), normal(48), one, one, **heads),
        ms("QEmbedLayerNormalization", ids, ids, *[codes] * 3, codes[0], codes[0], ids, *[one] * 5, *[zero] * 5),
        ms("QGemm", codes, *scaled, codes, *scaled),
        ms("QLinearAveragePool", pixels, *scaled, *scaled, kernel_shape=[1, 1]),
        ms("QLinearConcat", *scaled, codes, *scaled, axis=0),
        ms("QLinearConv", pixels, *scaled, pixels, *scaled, *scaled),
        *(ms(f"QLinear{op}", pixels, *scaled, *scaled) for op in ("GlobalAveragePool", "LeakyRelu", "ReduceMean")),
        ms("QLinearSoftmax", codes, *scaled, *scaled, opset=13),
        ms("QuantizeLinear", x, *scaled),
        *(ms(op, x) for op in ("QuickGelu", "Trilu")),
        ms("RotaryEmbedding", image, ints(0), normal(4, 1), normal(4, 1)),
        ms("SkipGroupNorm", image, normal(2), normal(2), image, groups=1),
        *(ms(op, x, x, row) for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")),
        ml("CategoryMapper", ints(1), cats_int64s=[1], cats_strings=["a"]),
        ml("FeatureVectorizer", matrix, inputdimensions=[16]),
        ml("Imputer", row, imputed_value_floats=[1.0]),
        ml("LabelEncoder", ints(1), classes_strings=["a"]),
        ml("LinearClassifier", row, coefficients=[1.0] * 32, **labels),
        ml("LinearRegressor", row, coefficients=[1.0] * 16),
        ml("OneHotEncoder", ints(1), cats_int64s=[1]),
        *(ml(op, row) for op in ("Normalizer", "Scaler")),
    ]


MODELS = sole_nodes()
for sample in other_nodes():
    MODELS[qualified(sample.graph.node[0].domain, sample.graph.node[0].op_type)].append(sample)


def with_attributes(model, attributes):
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    changed.graph.node[0].attribute.extend(attributes)
    return changed


def refusal_of(model):
    try:
        smelt.build(model, device="cpu", cache=False)
    except (smelt.ModelError, smelt.UnsupportedError) as error:
        return str(error)
    return ""


# A node has one attribute of each such group, and a second is rightly left unread.
RIVALS = {"Constant": "value", "ai.onnx.ml.Imputer": "imputed_value"}


@pytest.mark.parametrize("op", [op for op in sorted(ATTRIBUTES) if any(ATTRIBUTES[op].values())])
def test_every_attribute_of_the_schemas_is_read(op):
    names = {name for version in ATTRIBUTES[op].values() for name in version}
    untried = {name for name in names - {"consumed_inputs"} if RIVALS.get(op, "?") not in name}
    for model in MODELS[op]:
        node = model.graph.node[0]
        given = {attribute.name for attribute in node.attribute}
        declared = attributes_at(node, model)
        absent = {name: entry for name, entry in declared.items() if name not in given}
        # ONNX Runtime's optimiser writes all the defaults out.
        defaults = [default for default, _ in absent.values() if default.type]
        assert refusal_of(with_attributes(model, defaults)) == ""
        untried -= given | {default.name for default in defaults}
        for name in untried & absent.keys():
            value = SOME_VALUE.get(absent[name][1], onnx.numpy_helper.from_array(ints(1)))
            assert UNREAD not in refusal_of(with_attributes(model, [helper.make_attribute(name, value)]))
            untried.remove(name)
    assert not untried, "add a model of a version that has them"


@pytest.mark.parametrize("op", sorted(MODELS))
def test_shortcuts_for_empty_and_single_elements_read_all(op):
    for model, size in itertools.product(MODELS[op], (0, 1)):
        changed = with_attributes(model, [])
        for port in changed.graph.input:
            for dimension in port.type.tensor_type.shape.dim:
                dimension.dim_value = size
        assert UNREAD not in refusal_of(changed)


@pytest.mark.parametrize("op", sorted(MODELS))
def test_an_unknown_attribute_is_named(op):
    model = with_attributes(MODELS[op][0], [helper.make_attribute("novelty", 1)])
    model.graph.node[0].name = "mine"
    assert "'mine': Smelt does not read its attribute 'novelty'" in refusal_of(model)


@pytest.mark.parametrize("op", sorted(MODELS))
def test_an_unknown_string_is_refused(op):
    free_text = {"delimiter", "pattern", "equation", "locale", "default_string", "plugin_version"}
    for model in MODELS[op][:1]:
        for name, (_, kind) in attributes_at(model.graph.node[0], model).items():
            if kind == Kind.STRING and name not in free_text:
                others = [attribute for attribute in model.graph.node[0].attribute if attribute.name != name]
                changed = with_attributes(model, [])
                del changed.graph.node[0].attribute[:]
                assert refusal_of(with_attributes(changed, [*others, helper.make_attribute(name, "odd")])), name


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Neg(x, x)", "takes 1 inputs"),
        ("y = Relu(x, x)", "does not read its input 1, 'x'"),
        ("y = Softmax<axis = 0, axis = 1>(x)", "'axis' is given twice"),
        ("y = Transpose<perm = [0.0, 1.0]>(x)", "'perm' must hold integers"),
        ("y, z = Split<num_outputs = 3>(x)", "num_outputs is 3"),
        (
            "y = If(c) <then_branch = a () => (float[] r) { r = Relu<leak = 1>(x) },"
            "else_branch = b () => (float[] x) {}>",
            "'leak'",
        ),
    ],
)
def test_what_would_be_ignored_is_refused(node, message):
    assert message in refusal_of(make_model(f"(float[2,2] x, bool c) => (float[] y) {{ {node} }}"))


def test_annotations_change_nothing():
    text = '(float[2] x) => (float[] y) { y = Relu<consumed_inputs = [0], __origin = "layer 1">(x) }'
    assert_same(smelt.build(make_model(text, opset=1)).run({"x": np.float32([-1, 2])})["y"], np.float32([0, 2]))


@pytest.mark.parametrize("attributes", ["<normalize_variance = 0>", "<across_channels = 1>", ""])
def test_the_first_mean_variance_normalization(device, attributes):
    text = f"(float[2,3,4,4] x) => (float[] y) {{ y = MeanVarianceNormalization{attributes}(x) }}"
    check_model(make_model(text, opset=7), {"x": 3 * normal(2, 3, 4, 4)}, device=device)


@pytest.mark.parametrize(
    ("op", "others", "attributes", "expected"),
    [
        ("Pow", [np.float32([1, 2])], {"broadcast": 1, "axis": 0}, [[1, 2], [9, 16]]),
        ("Pad", [], {"paddings": [0, 1, 0, 0]}, [[0, 1, 2], [0, 3, 4]]),
        ("Tile", [Weight(np.float32(2)), Weight(np.float32(1))], {}, [[1, 2, 1, 2], [3, 4, 3, 4]]),
        ("Upsample", [], {"height_scale": 1.0, "width_scale": 2.0}, [[[[1, 1, 2, 2], [3, 3, 4, 4]]]]),
    ],
)
def test_forms_of_the_first_opset(device, op, others, attributes, expected):
    x = np.float32([[1, 2], [3, 4]])
    model, feed = node_model(op, [x[None, None] if op == "Upsample" else x, *others], version=1, **attributes)
    assert_same(smelt.build(model, device=device, precision="fp32").run(feed)["out0"], np.float32(expected))
