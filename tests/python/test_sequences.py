"""Sequences and optionals."""

import numpy as np
import pytest
from support import assert_same, check_model, ints, make_model, normal

import smelt


def test_a_sequence_of_known_tensors_costs_no_host_work(device):
    model = make_model(
        """(float[N,7] x) => (float[?,?,?] y, int64 count) <int64 three = {3}, int64 last = {-1}, int64 first = {0}> {
            parts = SplitToSequence<axis = 1>(x, three)  even = SequenceErase(parts)  one = SequenceAt(even, last)
            negated = Neg(one)  all = SequenceInsert(even, negated, first)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(all)  count = SequenceLength(all) }"""
    )
    engine = check_model(model, {"x": normal(2, 7)}, {"x": normal(5, 7)}, device=device)
    assert {kernel.place for kernel in engine.inspect().kernels} == {device}


def test_a_sequence_whose_length_is_data(device):
    model = make_model(
        """(float[2,N,3] x, int64[K] lengths, int64 i) => (float[?,?,?] y, seq(float[?,?]) rows, float[?,?,?] z) {
            parts = SplitToSequence<axis = 1>(x, lengths)  one = SequenceAt(parts, i)  z = Neg(one)
            fewer = SequenceErase(parts, i)  all = SequenceInsert(fewer, z)  y = ConcatFromSequence<axis = 1>(all)
            rows = SplitToSequence<axis = -2, keepdims = 0>(x) }"""
    )
    feeds = {"x": normal(2, 6, 3), "lengths": ints(1, 3, 2), "i": np.array(-2)}
    engine = check_model(model, feeds, {"x": normal(2, 1, 3), "lengths": ints(1), "i": np.array(0)}, device=device)
    with pytest.raises(smelt.InputError, match="SequenceAt 'one': the position 3 is outside a sequence of 3"):
        engine.run({**feeds, "i": 3})
    with pytest.raises(smelt.InputError, match="SplitToSequence 'parts'.*add up to 6"):
        engine.run({**feeds, "lengths": ints(1, 2)})


def test_a_loop_fills_a_sequence(device):
    model = make_model(
        """(float[3] x, int64 n) => (float[K] y) <bool go = {1}> {
            empty = SequenceEmpty()
            all = Loop(n, go, empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool c2, seq(float[]) s2) {
                f = Cast<to = 1>(i)  v = Mul(x, f)  s2 = SequenceInsert(s, v)  c2 = Identity(c) }>
            y = ConcatFromSequence<axis = 0>(all) }"""
    )
    engine = check_model(model, *({"x": normal(3), "n": np.array(n)} for n in (4, 1, 40)), device=device)
    with pytest.raises(smelt.InputError, match="ConcatFromSequence 'y'.*empty"):
        engine.run({"x": normal(3), "n": 0})


def test_mapping_over_fed_sequences(device):
    model = make_model(
        """(seq(float[?]) a, seq(float[?]) b, float k) => (seq(float[?]) sums, seq(float[?]) same) {
            sums, same = SequenceMap(a, b, k) <body = m (float[?] p, float[?] q, float s) => (float[?] r, float[?] t) {
                scaled = Mul(p, s)  r = Add(scaled, q)  t = Identity(p) }> }"""
    )
    feeds = {"a": [normal(2), normal(5)], "b": [normal(2), normal(1)], "k": normal()}
    engine = check_model(model, feeds, device=device)
    assert engine.run({"a": [], "b": (), "k": 1.0}) == {"sums": [], "same": []}
    assert not np.shares_memory(engine.run(feeds)["same"][0], feeds["a"][0])
    for wrong, text in (
        ([normal(2)], "SequenceMap 'sums'.*equally long"),
        ([normal(2), normal(1, 1)], "SequenceMap 'sums'.*rank 1, but got one of 1x1"),
        ([normal(2), ints(1)], "'b' must be float32"),
        (normal(2), "'b' is a sequence"),
    ):
        with pytest.raises(smelt.InputError, match=text):
            engine.run({**feeds, "b": wrong})


def test_optionals(device):
    model = make_model(
        """(float[2] x, optional(float[2]) bias) => (float[2] y, optional(float[2]) same) {
            given = OptionalHasElement(bias)  same = Identity(bias)
            y = If(given) <then_branch = a () => (float[2] s) { b = OptionalGetElement(bias)  s = Add(x, b) },
                           else_branch = e () => (float[2] n) { n = Neg(x) }> }"""
    )
    engine = smelt.build(model, device=device)
    x, bias = normal(2), normal(2)
    assert_same(engine.run({"x": x, "bias": bias}), {"y": x + bias, "same": bias})
    for feeds in ({"x": x}, {"x": x, "bias": None}):
        assert_same(engine.run(feeds), {"y": -x, "same": None})


def test_reading_an_empty_optional_names_the_node():
    model = make_model("(optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }")
    with pytest.raises(smelt.InputError, match="OptionalGetElement 'y': the optional is empty"):
        smelt.build(model, device="cpu").run({"x": None})
