"""Dividing cases by patient, so that nobody is on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from medengine.errors import InputError, UsageError
from medengine.learning.cache import Prepared
from medengine.learning.examples import Example

Patient = list[Prepared]


@dataclass(frozen=True)
class Split:
    cases: Sequence[Prepared]
    validation: Sequence[Prepared]


def check_apart(identities: Sequence[tuple[Example, Sequence[str]]]) -> None:
    """Refuse a patient, or a scan under two names, that is listed in two splits."""
    first: dict[str, Example] = {}
    for example, known_as in identities:
        for identity in known_as:
            if (other := first.setdefault(identity, example)).split != example.split:
                raise InputError(
                    f"cases {other.case} ({other.split}) and {example.case} ({example.split}) are of one "
                    "patient or hold one scan, so they must be in one split"
                )


def by_patient(cases: Sequence[Prepared]) -> list[Patient]:
    joined = DisjointSet(identity for case in cases for identity in case.identities)
    for case in cases:
        for identity in case.identities:
            joined.merge(case.scan, identity)
    patients: dict[str, Patient] = {}
    for case in sorted(cases, key=lambda case: case.example.case):
        patients.setdefault(joined[case.scan], []).append(case)
    return list(patients.values())


def hold_out(cases: Sequence[Prepared], share: float, balance: str | None, seed: int) -> Split:
    """The cases listed as validation, or else `share` of the patients, rounded to the nearest."""
    if listed := [case for case in cases if case.example.split == "validation"]:
        return _split(cases, listed)
    patients = _shuffled(cases, balance, seed)
    count = min(round(share * len(patients)), len(patients) - 1)
    chosen = [patients[int((index + 0.5) * len(patients) / count)] for index in range(count)]
    return _split(cases, [case for patient in chosen for case in patient])


def k_folds(cases: Sequence[Prepared], folds: int, balance: str | None, seed: int) -> list[Split]:
    patients = _shuffled(cases, balance, seed)
    if len(patients) < folds:
        raise UsageError(
            f"folds={folds} needs as many patients, and the list has {len(patients)} to train on"
        )
    return [_split(cases, [case for one in patients[fold::folds] for case in one]) for fold in range(folds)]


def _shuffled(cases: Sequence[Prepared], balance: str | None, seed: int) -> list[Patient]:
    """In random order within each value of the `balance` column, so that every n-th is a balanced draw."""
    if balance and not any(balance in case.example.values for case in cases):
        raise UsageError(f"balance={balance}: the case list has no such column")
    patients = by_patient(cases)
    mixed = [patients[index] for index in np.random.default_rng(seed).permutation(len(patients))]
    return sorted(mixed, key=lambda patient: patient[0].example.values.get(balance or "", ""))


def _split(cases: Sequence[Prepared], validation: Sequence[Prepared]) -> Split:
    held = set(validation)
    return Split([case for case in cases if case not in held], validation)
