"""Writes the generated part of docs/operators.md, from the library's operators and ONNX's node tests."""

import collections
import pickle
import textwrap
from pathlib import Path

import onnx
from node_cases import CASES, EXCEPTIONS, is_among

import smelt

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- scripts/operator-table writes the rest of this page. -->\n"
NODE_CASES = [name for name in CASES if not name.startswith("model_")]


def passing(names):
    return f"{sum(not is_among(name, EXCEPTIONS) for name in names)} of {len(names)}"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120)


def node_tests():
    share = sum(not is_among(name, EXCEPTIONS) for name in NODE_CASES) / len(NODE_CASES)
    rows = [
        [", ".join(f"`{name}`" for name in sorted(CASES) if is_among(name, [pattern])), reason]
        for pattern, reason in EXCEPTIONS.items()
    ]
    release = ".".join(onnx.__version__.split(".")[:2])
    summary = (
        f"Through `smelt.backend`, Smelt passes {passing(NODE_CASES)} node tests of ONNX {release} ({share:.1%}), and "
        f"{passing(CASES.keys() - NODE_CASES)} of the small models that ship with it. "
        "`scripts/test tests/python/test_onnx_node.py` runs them on each device present. "
        "ONNX's own runner counts one fewer, as it cannot compare the scalar in the sequence of `loop16_seq_none`. "
        "These are all the exceptions:"
    )
    return ["## ONNX's node tests", textwrap.fill(summary, 120), table(["Tests", "Reason"], rows)]


def default_domain(supported):
    versions, cases = collections.defaultdict(list), collections.defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.name in supported:
            versions[schema.name].append(schema.since_version)
    for name in NODE_CASES:
        nodes = pickle.loads(CASES[name])[0].graph.node
        if len(nodes) == 1 and not name.endswith("_expanded"):
            cases[nodes[0].op_type].append(name)
    rows = [
        [f"`{op}`", ", ".join(map(str, sorted(versions[op]))), passing(cases[op]) if cases[op] else ""]
        for op in sorted(versions)
    ]
    return [
        "## The default domain",
        table(["Operator", "Versions", "Tests of it alone that pass"], rows),
        "Withdrawn from ONNX or never in it, but written there by converters:",
        listed(op for op in supported if "." not in op and op not in versions),
    ]


def other_domains(supported):
    domains = collections.defaultdict(list)
    for domain, _, op in (name.rpartition(".") for name in supported if "." in name):
        domains[domain].append(op)
    rows = [[f"`{domain}`", ", ".join(f"`{op}`" for op in ops)] for domain, ops in domains.items()]
    return ["## Other domains", table(["Domain", "Operators"], rows)]


def updated_page():
    supported = smelt.supported_operators()
    parts = [*node_tests(), *default_domain(supported), *other_domains(supported)]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page())
