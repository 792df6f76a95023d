"""A fleet's verdict in words: the findings, then what was and was not judged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from flopwatt.analysis.grouping import grouped
from flopwatt.features.outliers.records import (
    LEAST_PEERS,
    Check,
    Finding,
    FleetVerdict,
    GroupVerdict,
    Kind,
    Omission,
    SharedFailure,
)
from flopwatt.output.document import Block, Document, Facts, Heading, Notes, Tone
from flopwatt.output.labels import target_label
from flopwatt.output.units import abridged, count

# How many nodes to name in text. JSON has them all.
_NAMED = 8
# Wrong outputs and absent cards are listed before all other findings.
_SEVERITY = {Kind.WRONG: 0, Kind.ABSENT: 1}
SHARED = "Failed on too many devices to blame one"


class NodeWithoutResult(Struct, frozen=True):
    """A node that a fleet's ledger lists, and whose run or soak is not in its folder."""

    node: str
    state: str
    folder: str


class FleetOutcome(NamedTuple):
    verdict: FleetVerdict
    lacking: Sequence[NodeWithoutResult]
    # A sentence for each file that could not be used.
    unreadable: Sequence[str]

    @property
    def failed(self) -> bool:
        verdict = self.verdict
        return bool(verdict.findings or verdict.shared_failures or self.lacking or self.unreadable)


def outliers_json(outcome: FleetOutcome) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(outcome.verdict),
        "findings": worst_first(outcome.verdict.findings),
        "nodes_without_result": outcome.lacking,
        "unreadable": outcome.unreadable,
    }


def outliers_document(outcome: FleetOutcome) -> Document:
    verdict, lacking, unreadable = outcome
    blocks: list[Block] = [Notes([headline(outcome)], _tone(outcome))]
    for finding in worst_first(verdict.findings):
        blocks += [Heading(f"{place(finding)}: {finding.kind}"), Facts(_facts(finding, verdict))]
    if verdict.shared_failures:
        lines = [shared_failure(each) for each in verdict.shared_failures]
        blocks += [Heading(SHARED), Notes(lines, "bad")]
    for folder, nodes in grouped(lacking, lambda each: each.folder).items():
        blocks += [
            Heading(f"Nodes without a result in {folder}"),
            Facts([(each.node, each.state) for each in nodes]),
            Notes(["`flopwatt fleet` with --resume runs them again."], "quiet"),
        ]
    if unreadable:
        blocks += [Heading("Could not be read, and so not judged"), Notes(unreadable, "bad")]
    for group in verdict.groups:
        blocks += [Heading(group_title(group)), Facts(list(outcomes(group, verdict)))]
    if verdict.caveats:
        lines = [f"{case}: {', '.join(labels)}" for case, labels in verdict.caveats.items()]
        blocks += [Heading("Caveats"), Notes(lines, "warning")]
    if left_out := [*verdict.notes, *map(omission, verdict.left_out)]:
        blocks += [Heading("Left out"), Notes(left_out)]
    return blocks


def headline(outcome: FleetOutcome) -> str:
    """The first line. It says how many devices could not be judged."""
    verdict, lacking, unreadable = outcome
    total = f"{count(verdict.devices, 'device')} on {count(verdict.nodes, 'node')}"
    judged = _compared(verdict)
    if verdict.findings:
        words = [f"{count(len(verdict.findings), 'finding')} among {total}."]
    elif verdict.shared_failures:
        words = [f"No one device stands out among {total}."]
    elif not judged:
        words = [f"Cannot judge the speed of {total}."]
    elif judged < verdict.devices:
        words = [f"No findings among the {judged:,} compared, of {total}."]
    else:
        words = [f"No findings among {total}."]
    if judged < verdict.devices and (judged or verdict.findings or verdict.shared_failures):
        words.append(f"Cannot judge the speed of {count(verdict.devices - judged, 'device')}.")
    if shared := {each.case for each in verdict.shared_failures}:
        words.insert(0, f"{count(len(shared), 'case')} failed on most or all peers.")
    if lacking:
        words.append(f"No result from {count(len({each.node for each in lacking}), 'node')}.")
    if unreadable:
        words.append(f"{count(len(unreadable), 'input')} could not be read.")
    return " ".join(words)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (_SEVERITY.get(f.kind, 2), -abs(f.gap or 0)))


def place(finding: Finding) -> str:
    return " ".join(filter(None, [finding.node, finding.device]))


def percent(gap: float) -> str:
    return f"{gap:+z.1%}"


def gap_of(finding: Finding) -> str:
    """The gap as a percentage. Empty for an absent card, where it would read as a slowdown."""
    return "" if finding.gap is None or finding.kind is Kind.ABSENT else percent(finding.gap)


def contrasts(finding: Finding) -> str:
    return "; ".join(f"{c.name} {c.value} (peers: {c.peers})" for c in finding.differences)


def group_title(group: GroupVerdict) -> str:
    return f"{group.name}: {count(group.devices, 'device')} on {count(group.nodes, 'node')}"


def outcomes(group: GroupVerdict, verdict: FleetVerdict) -> Iterator[tuple[str, str]]:
    """The outcome of each check, in words."""
    kinds = [finding.kind for finding in verdict.findings if finding.group == group.name]
    shared = {each.case for each in verdict.shared_failures if each.group == group.name}
    for check in group.checks:
        found = kinds.count(check.kind)
        if check.kind is Kind.WRONG and shared:
            also = f"{count(found, 'finding')}; " if found else ""
            yield str(check.kind), f"{also}{count(len(shared), 'case')} failed on most or all"
        elif check.judged:
            among = count(check.peers, "node" if check.kind is Kind.ABSENT else "device")
            yield str(check.kind), f"{count(found, 'finding') if found else 'none'} among {among}"
        else:
            also = f"{count(found, 'finding')}; otherwise " if found else ""
            yield str(check.kind), also + _why_not(check)


def omission(left_out: Omission) -> str:
    return f"{left_out.what}{_where(left_out.nodes)}: {left_out.reason}"


def shared_failure(failure: SharedFailure) -> str:
    status = "wrong outputs" if failure.status == "wrong" else f"status {failure.status}"
    text = f"{failure.case} with {failure.backend}: {status} on {failure.devices:,} of "
    text += f"{failure.peers:,} × {failure.group}{_where(failure.nodes)}"
    return f"{text}: {failure.reason}" if failure.reason else text


def _where(nodes: Sequence[str]) -> str:
    return f" ({abridged(nodes, _NAMED)})" if nodes else ""


def _why_not(check: Check) -> str:
    reason = check.reason or f"{count(check.peers, 'peer')}, needs {LEAST_PEERS}"
    return reason if reason.startswith("cannot judge") else f"cannot judge: {reason}"


def _compared(verdict: FleetVerdict) -> int:
    """How many devices had enough peers for their speed to be judged."""
    checks = (check for group in verdict.groups for check in group.checks)
    return sum(check.peers for check in checks if check.kind is Kind.SLOW and check.judged)


def _tone(outcome: FleetOutcome) -> Tone:
    if outcome.failed:
        return "bad"
    return "good" if 0 < _compared(outcome.verdict) == outcome.verdict.devices else "warning"


def _facts(finding: Finding, verdict: FleetVerdict) -> list[tuple[str, str]]:
    target = finding.target and target_label(finding.target, finding.options)
    case = " on ".join(filter(None, [finding.case, target]))
    facts = [
        ("what", finding.detail),
        ("UUID", finding.uuid),
        ("PCI", finding.pci),
        ("case", case),
        ("gap there", gap_of(finding)),
        ("differs in", contrasts(finding)),
        ("group", finding.group if len(verdict.groups) > 1 else None),
    ]
    return [(name, text) for name, text in facts if text]
