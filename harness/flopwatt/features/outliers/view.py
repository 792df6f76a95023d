"""A fleet's verdict in words: the findings, then what was and was not judged."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from flopwatt.analysis.grouping import grouped
from flopwatt.features.outliers.failures import status_words
from flopwatt.features.outliers.records import (
    LEAST_PEERS,
    Check,
    Finding,
    FleetVerdict,
    GroupVerdict,
    Kind,
    Omission,
    SharedFailure,
    Subject,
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


class PairWithoutResult(NodeWithoutResult, frozen=True):
    """A pair that has no run, though each of its nodes has one with another. `node` is `a,b`."""


class FleetOutcome(NamedTuple):
    verdict: FleetVerdict
    lacking: Sequence[NodeWithoutResult]
    # A sentence for each file that could not be used.
    unreadable: Sequence[str]

    @property
    def failed(self) -> bool:
        verdict = self.verdict
        return bool(verdict.findings or verdict.shared_failures or self.lacking or self.unreadable)


def noun(lacking: NodeWithoutResult) -> str:
    return "pair" if isinstance(lacking, PairWithoutResult) else "node"


def outliers_json(outcome: FleetOutcome) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(outcome.verdict),
        "findings": worst_first(outcome.verdict.findings),
        "nodes_without_result": [each for each in outcome.lacking if noun(each) == "node"],
        "pairs_without_result": [each for each in outcome.lacking if noun(each) == "pair"],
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
    for (what, folder), nodes in grouped(lacking, lambda each: (noun(each), each.folder)).items():
        blocks += [
            Heading(f"{what.capitalize()}s without a result in {folder}"),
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
    members, compared = _members(verdict), _compared(verdict)
    total = f"{_counted(members)} on {count(verdict.nodes, 'node')}"
    judged, unjudged = compared.total(), members - compared
    if verdict.findings:
        words = [f"{count(len(verdict.findings), 'finding')} among {total}."]
    elif verdict.shared_failures:
        words = [f"No one device stands out among {total}."]
    elif not judged:
        words = [f"Cannot judge the speed of {total}."]
    elif unjudged:
        words = [f"No findings among the {judged:,} compared, of {total}."]
    else:
        words = [f"No findings among {total}."]
    if unjudged and (judged or verdict.findings or verdict.shared_failures):
        words.append(f"Cannot judge the speed of {_counted(unjudged)}.")
    if shared := {each.case for each in verdict.shared_failures}:
        words.insert(0, f"{count(len(shared), 'case')} failed on most or all peers.")
    for what, own in grouped(lacking, noun).items():
        words.append(f"No result from {count(len({each.node for each in own}), what)}.")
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
    return f"{group.name}: {_count(group.devices, group.subject)} on {count(group.nodes, 'node')}"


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
            by_node = check.kind is Kind.ABSENT or group.subject is not Subject.DEVICE
            among = count(check.peers, "node" if by_node else "device")
            yield str(check.kind), f"{count(found, 'finding') if found else 'none'} among {among}"
        else:
            also = f"{count(found, 'finding')}; otherwise " if found else ""
            yield str(check.kind), also + _why_not(check)


def omission(left_out: Omission) -> str:
    return f"{left_out.what}{_where(left_out.nodes)}: {left_out.reason}"


def shared_failure(failure: SharedFailure) -> str:
    status = status_words(failure.status)
    text = f"{failure.case} with {failure.backend}: {status} on {failure.devices:,} of "
    text += f"{failure.peers:,} × {failure.group}{_where(failure.nodes)}"
    return f"{text}: {failure.reason}" if failure.reason else text


def _where(nodes: Sequence[str]) -> str:
    return f" ({abridged(nodes, _NAMED)})" if nodes else ""


def _why_not(check: Check) -> str:
    reason = check.reason or f"{count(check.peers, 'peer')}, needs {LEAST_PEERS}"
    return reason if reason.startswith("cannot judge") else f"cannot judge: {reason}"


def _members(verdict: FleetVerdict) -> Counter[Subject]:
    return sum((Counter({group.subject: group.devices}) for group in verdict.groups), Counter())


def _compared(verdict: FleetVerdict) -> Counter[Subject]:
    """How many had enough peers for their speed to be judged."""
    found: Counter[Subject] = Counter()
    for group in verdict.groups:
        found[group.subject] += sum(
            c.peers for c in group.checks if c.kind is Kind.SLOW and c.judged
        )
    return found


def _count(number: int, subject: Subject) -> str:
    if subject is Subject.RANKS:
        return f"{count(number, 'group')} of ranks"
    return count(number, subject)


def _counted(members: Counter[Subject]) -> str:
    parts = [_count(number, subject) for subject, number in members.items()]
    return " and ".join(parts) or _count(0, Subject.DEVICE)


def _tone(outcome: FleetOutcome) -> Tone:
    if outcome.failed:
        return "bad"
    compared, members = _compared(outcome.verdict), _members(outcome.verdict)
    return "good" if 0 < compared.total() == members.total() else "warning"


def _facts(finding: Finding, verdict: FleetVerdict) -> list[tuple[str, str]]:
    target = finding.target and target_label(finding.target, finding.options)
    case = " on ".join(filter(None, [finding.case, target]))
    facts = [
        ("what", finding.detail),
        ("partners", abridged(finding.partners, _NAMED)),
        ("UUID", finding.uuid),
        ("PCI", finding.pci),
        ("case", case),
        ("gap there", gap_of(finding)),
        ("differs in", contrasts(finding)),
        ("group", finding.group if len(verdict.groups) > 1 else None),
    ]
    return [(name, text) for name, text in facts if text]
