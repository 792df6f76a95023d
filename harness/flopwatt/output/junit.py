"""A gate's comparison as JUnit XML: one test a row."""

import re
from xml.etree import ElementTree

from flopwatt.analysis.verdicts import Change, Comparison, Verdict
from flopwatt.output.changes import case_name, headline, sentence, target_name
from flopwatt.output.escape import plain

# XML forbids these characters, and `plain` does not escape them.
_NONCHARACTERS = re.compile("[\ufffe\uffff]")


def to_junit(comparison: Comparison) -> bytes:
    """A row that fails the gate is a failure. One that passes with no verdict is skipped."""
    outcomes = [_outcome(row) for row in comparison.rows]
    counts = {
        "tests": len(outcomes),
        "failures": outcomes.count("failure"),
        "errors": 0,
        "skipped": outcomes.count("skipped"),
    }
    root = ElementTree.Element("testsuites", {name: str(n) for name, n in counts.items()})
    suite = _add(root, "testsuite", name=f"flopwatt {comparison.metric}", **root.attrib)
    properties = _add(suite, "properties")
    facts = [
        ("verdict", comparison.verdict),
        ("headline", headline(comparison)),
        ("base", comparison.base),
        ("new", comparison.new),
        *((d.name, f"{d.base or 'none'} -> {d.new or 'none'}") for d in comparison.differences),
        *(("note", note) for note in comparison.notes),
    ]
    for name, value in facts:
        _add(properties, "property", name=name, value=value)
    for row, outcome in zip(comparison.rows, outcomes, strict=True):
        test = _add(suite, "testcase", classname=target_name(row), name=case_name(row))
        said = sentence(row, comparison)
        details = {"message": said} if outcome != "system-out" else {}
        _add(test, outcome, **details).text = _text(said)
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return data + b"\n"


def _outcome(row: Change) -> str:
    if row.fails:
        return "failure"
    decided = row.verdict in (Verdict.SAME, Verdict.FASTER, Verdict.NEW)
    return "system-out" if decided and not row.outputs_differ else "skipped"


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _text(v) for k, v in attributes.items()})


def _text(text: str) -> str:
    return _NONCHARACTERS.sub(lambda found: ascii(found[0])[1:-1], plain(text))
