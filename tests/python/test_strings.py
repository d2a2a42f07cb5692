"""Strings and text, which run on the host inside the same engine."""

import numpy as np
import pytest
from node_support import node_model
from support import assert_same, check_model, ints, make_model

import smelt


def words(*values):
    return np.array(values, object)


def test_text_feeds_arithmetic_in_one_engine(device):
    model = make_model(
        """(string[N] x) => (float[N] y, string[N] spelt) <string[1] tail = {"e1"}> {
            scaled = StringConcat(x, tail)  numbers = Cast<to = 1>(scaled)  y = Abs(numbers)
            spelt = Cast<to = 8>(y) }""",
        opset=20,
    )
    engine = check_model(model, {"x": words("1.5", "-0.03", "+7")}, {"x": words()}, device=device)
    kernels = {kernel.nodes[-1]: kernel for kernel in engine.inspect().kernels}
    assert kernels["Abs 'y'"].place == device
    assert (kernels["Cast 'spelt'"].place, kernels["Cast 'spelt'"].detail) == ("host", "strings live on the host")
    with pytest.raises(smelt.InputError, match="Cast 'numbers': the string 'twoe1' is not a number"):
        engine.run({"x": words("two")})


def test_casts_keep_large_integers_and_special_floats():
    model = make_model(
        """(string[?] a, string[?] b, string[?] c) => (int64[?] i, uint64[?] u, double[?] d, string[?] s, string[?] t) {
            i = Cast<to = 7>(a)  u = Cast<to = 13>(b)  d = Cast<to = 11>(c)
            s = CastLike(i, a)  t = Cast<to = 8>(d) }"""
    )
    feeds = {"a": words("9007199254740993", "-4"), "b": words("18446744073709551615")}
    check_model(model, {**feeds, "c": words("NaN", "+INF", "-inf", "1e-5", "123456789.5")})


def test_strings_move_and_compare(device):
    model = make_model(
        """(string[N,2] x, int64[K] i) => (string[?,?] y, bool[?] found, string[?] chosen, string[?,?] tiled)
           <string wanted = {"c"}, int64[1] flat = {-1}, int64[2] twice = {2, 1}> {
            rows = Gather(x, i)  both = Concat<axis = 0>(rows, x)  y = Transpose(both)  line = Reshape(y, flat)
            found = Equal(line, wanted)  other = Not(found)  chosen = Where(other, wanted, line)
            tiled = Tile(x, twice) }""",
        opset=19,
    )
    # ONNX Runtime's Gather loses strings, so NumPy is the reference.
    x, i = words(["a", "b"], ["c", ""]), ints(1, 1, 0)
    y = np.concatenate([x[i], x]).T
    found = y.ravel() == "c"
    expected = {"y": y, "found": found, "chosen": np.full(10, "c", object), "tiled": np.tile(x, (2, 1))}
    assert_same(smelt.build(model, device=device).run({"x": x, "i": i}), expected)


def test_arithmetic_on_strings_is_refused():
    with pytest.raises(smelt.Error, match="Add 'y'.*strings"):
        smelt.build(make_model("(string[2] x) => (string[2] y) { y = Add(x, x) }"), device="cpu")


@pytest.mark.parametrize(
    "attributes", ["maxsplit = 1", "maxsplit = 9", 'delimiter = "--"', 'delimiter = "-", maxsplit = 1']
)
def test_split(attributes):
    model = make_model(
        f"(string[N] x) => (string[N,?] y, int64[N] n) {{ y, n = StringSplit<{attributes}>(x) }}", opset=20
    )
    check_model(model, {"x": words("  a b  c ", "", "--é---x--", "one")})


def test_case_changes_beyond_ascii():
    model = make_model(
        '(string[N] x) => (string[?] y) { y = StringNormalizer<case_change_action = "UPPER", stopwords = ["ÉTÉ"]>(x) }'
    )
    engine = smelt.build(model, device="cpu")
    assert_same(engine.run({"x": words("été", "привет", "naïve")})["y"], words("ПРИВЕТ", "NAÏVE"))
    assert_same(engine.run({"x": words("Été")})["y"], words(""))
    with pytest.raises(smelt.InputError, match="StringNormalizer 'y'.*UTF-8"):
        engine.run({"x": words(b"\xff")})


def matcher(pattern):
    model = make_model('(string[N] x) => (bool[N] y) { y = RegexFullMatch<pattern = "">(x) }', opset=20)
    model.graph.node[0].attribute[0].s = pattern.encode()
    return model


@pytest.mark.parametrize(
    "pattern",
    [r"(?i)[a-c]+\d?", r".", r"(?P<word>\w+)\.\w{2,3}", r"\A[]x[:digit:].]*\z", r"(a|b)*c", r"[^é]|é+", r"\p{Ll}+"],
)
def test_patterns_match_as_re2_does(pattern):
    texts = words("aBc", "abc1", "é", "éé", "\r", "\n", "site.org", "]x1.", "", "ab" * 20000 + "c")
    check_model(matcher(pattern), {"x": texts})


@pytest.mark.parametrize(("pattern", "text"), [("(a", "cannot use the pattern"), (r"(a)\1", "invalid escape")])
def test_a_wrong_pattern_fails_the_build(pattern, text):
    with pytest.raises(smelt.Error, match=f"RegexFullMatch 'y'.*{text}"):
        smelt.build(matcher(pattern), device="cpu")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_words(mode, device):
    model = make_model(
        f"""(string[N,L] x) => (float[N,4] y) {{
            y = TfIdfVectorizer<mode = "{mode}", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
                pool_strings = ["a", "b", "a", "b", "b", "b"], ngram_counts = [0, 2], ngram_indexes = [3, 0, 2, 1],
                weights = [0.5, 2.0, 3.0, 4.0]>(x) }}"""
    )
    check_model(model, {"x": words(list("abbab"), list("cacbc"))}, device=device)


LETTERS = words(["b", "", "a"], ["é", "a", "b"], ["b", "", "a"])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Pad", [ints(0, 1, 0, 0), np.array("-", object)], {}, np.insert(LETTERS, 0, "-", 1)),
        ("Pad", [ints(1, 0, 0, 0)], {}, np.insert(LETTERS, 0, "", 0)),
        ("Pad", [ints(0, 0, 0, 1)], {"mode": "reflect"}, LETTERS[:, [0, 1, 2, 1]]),
        ("CenterCropPad", [ints(1, 5)], {}, words(["", "é", "a", "b", ""])),
        ("Trilu", [], {}, np.where(np.tri(3).T, LETTERS, "")),
        ("NonZero", [], {}, np.array(np.nonzero(LETTERS != ""))),
        ("Unique", [], {}, words("", "a", "b", "é")),
        ("Unique", [], {"axis": 0, "sorted": 0}, LETTERS[:2]),
    ],
)
def test_other_operators_take_strings(device, op, inputs, attributes, expected):
    model, feed = node_model(op, [LETTERS, *inputs], **attributes)
    assert_same(smelt.build(model, device=device).run(feed)["out0"], expected)
