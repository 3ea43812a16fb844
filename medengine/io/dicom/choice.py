"""Which stack to read. Messages and records describe stacks by numbers, never by a header's free text."""

import re
from collections.abc import Callable

from medengine.errors import InputError
from medengine.io.dicom.frames import scan_frames
from medengine.io.dicom.headers import Header, text
from medengine.io.dicom.stacks import Stack
from medengine.io.dicom.studies import study_key
from medengine.io.files import listed

SAME_COVERAGE = 0.95
MIN_AXIAL_SLICES = 10
AXIAL_COSINE = 0.75

# Matched in this order against the lower-case words of the image type and the series description.
MR_ROLES = {
    "adc": r"(?<!e)adc\b|apparent diffusion",
    "dwi": r"\b([sc]?dwi|diff\w*|trace\w*|calc bval|b ?\d{3,4})\b",
    "t2": r"\bt2(?! ?(star|map))",
}
CT_ROLES = {
    "arterial": r"\b(art|arteri\w*|pancreatic phase)\b",
    "venous": r"\b(ven|veno\w*|venös\w*|veineu\w*|port|portal\w*|pv|pvp)\b",
}
SHARP_KERNEL = re.compile(r"LUNG|BONE|EDGE|SHARP|DETAIL|CHEST|CHST|^(Y[A-F]|[DEL]|U[C-E])$|^FC(3\d|5\d|8\d)")
NUMBERED_KERNEL = re.compile(r"^(?!FC)[A-Z]{1,2}(\d\d)")
FIRST_SHARP_NUMBER = 50
PROJECTION = re.compile(r"\b(mip|minip|vrt)\b")


def choose(
    stacks: list[Stack], name: object, *, modality: str | None, series: str | None, role: str | None
) -> list[Stack]:
    """The stack to read; several if they are the directions or repeats of one b-value, to be averaged."""
    if series is not None:
        stacks = _named(stacks, series.strip(), name)
    if len(studies := {study_key(stack.first.header.dataset) for stack in stacks}) > 1:
        order, patients = sorted(studies), len({key[0] for key in studies})
        options = [
            f"study {order.index(study_key(stack.first.header.dataset)) + 1}: {describe(stack, [stack])}"
            for stack in sorted(stacks, key=lambda stack: study_key(stack.first.header.dataset))
        ]
        raise InputError(
            f"{name}: holds {len(studies)} studies of {patients} patient(s); give one "
            f"study's folder, run them all with cases=, or choose with series= from {listed(options, '; ')}"
        )
    stacks = _preferring(stacks, lambda stack: stack.first.text("Modality") == modality)
    stacks = _preferring(stacks, lambda stack: len(stack.frames) > 1)
    if role in CT_ROLES | MR_ROLES:
        stacks = _in_role(stacks, str(role), name, insisted=series is not None)
    if role == "dwi":
        stacks = _at_highest_b(stacks)
    best = _best(stacks)
    if not best.first.b_value and not any(other.first.b_value for other in _siblings(best, stacks)):
        return [best]
    return _at_highest_b(_siblings(best, stacks))


def series_for(role: str | None, series: str | None) -> str | None:
    """One input's part of a setting such as `venous:3,arterial:2`; any other setting is for every input."""
    if series is None:
        return None
    parts = [re.fullmatch(r"\s*([a-z]\w*):\s*([\d.]+)\s*", part) for part in re.split("[,;]", str(series))]
    return {part[1]: part[2] for part in parts if part}.get(role or "") if all(parts) else str(series)


def holding(stacks: list[Stack], header: Header) -> list[Stack]:
    """The stacks with a file's slices and, for diffusion, the other b-values of their series."""
    own = [stack for stack in stacks if any(frame.header is header for frame in stack.frames)]
    if not own and scan_frames(header):
        # The file was left out as the copy of another.
        series_uid = text(header.dataset, "SeriesInstanceUID")
        own = [stack for stack in stacks if stack.first.text("SeriesInstanceUID") == series_uid]
    if own and own[0].first.b_value is not None:
        return _preferring(_siblings(own[0], stacks), lambda stack: stack.first.b_value is not None)
    return own


def _preferring(stacks: list[Stack], test: Callable[[Stack], object]) -> list[Stack]:
    return [stack for stack in stacks if test(stack)] or stacks


def _siblings(stack: Stack, stacks: list[Stack]) -> list[Stack]:
    def key(one: Stack) -> tuple[str, ...]:
        return (
            one.first.text("SeriesInstanceUID"),
            one.first.text("SeriesNumber"),
            str(_role_of(one, MR_ROLES)),
        )

    return [other for other in stacks if key(other) == key(stack)]


def _at_highest_b(stacks: list[Stack]) -> list[Stack]:
    highest = max(stack.first.b_value or 0 for stack in stacks)
    return [stack for stack in stacks if (stack.first.b_value or 0) == highest]


def _named(stacks: list[Stack], series: str, name: object) -> list[Stack]:
    def names(stack: Stack) -> tuple[str, ...]:
        description = str(stack.first.header.dataset.get("SeriesDescription") or "").strip().casefold()
        return stack.label, stack.label.split(".")[0], stack.first.text("SeriesInstanceUID"), description

    if found := [stack for stack in stacks if series and series.casefold() in names(stack)]:
        return found
    raise InputError(f"{name}: has no series {series}; choose with series= from {_options(stacks)}")


def _words(stack: Stack) -> str:
    description = stack.first.header.dataset.get("SeriesDescription") or ""
    return re.sub(r"[\W_]+", " ", f"{description} {stack.first.image_type}".casefold().replace("*", " star"))


def _role_of(stack: Stack, roles: dict[str, str]) -> str | None:
    """A CT description that names both phases is the protocol's name, and tells nothing."""
    found = [role for role, pattern in roles.items() if re.search(pattern, _words(stack))]
    if roles is CT_ROLES:
        return found[0] if len(found) == 1 and stack.phases == 1 else None
    if stack.first.b_value and "adc" not in found:
        return "dwi"
    return next(iter(found), None)


def _in_role(stacks: list[Stack], role: str, name: object, insisted: bool) -> list[Stack]:
    roles = CT_ROLES if role in CT_ROLES else MR_ROLES
    found = [stack for stack in stacks if _role_of(stack, roles) == role]
    if roles is CT_ROLES and not _one_acquisition(found):
        found = []
    if found:
        return found
    unnamed = all(_role_of(stack, roles) is None for stack in stacks)
    if (len(stacks) == 1 and (insisted or unnamed)) or (
        roles is CT_ROLES and unnamed and _one_acquisition(stacks)
    ):
        return stacks
    raise InputError(
        f"{name}: which series is {role} is unclear; give its folder or one of its slices, or choose with "
        f"series={role}:N from {_options(stacks)}"
    )


def _one_acquisition(stacks: list[Stack]) -> bool:
    """Whether stacks are reconstructions of one pass: they started together, or their names say no other."""
    times = [stack.seconds for stack in stacks]
    if len(stacks) < 2:
        return True
    if any(stack.phases != 1 for stack in stacks):
        return False
    if None in times:
        return all(_role_of(stack, CT_ROLES) for stack in stacks)
    return max(filter(None, times), default=0) - min(filter(None, times), default=0) < 5


def _is_axial(stack: Stack) -> bool:
    return bool(abs(stack.normal[2]) > AXIAL_COSINE)


def _is_sharp(stack: Stack) -> bool:
    kernel = stack.first.text("ConvolutionKernel").upper().split("\\")[0]
    numbered = NUMBERED_KERNEL.match(kernel)
    return bool(SHARP_KERNEL.search(kernel) or (numbered and int(numbered[1]) >= FIRST_SHARP_NUMBER))


def _best(stacks: list[Stack]) -> Stack:
    """By coverage, then a soft kernel, then the thinnest slices. Projections and reformats come last."""
    stacks = _preferring(stacks, lambda stack: not PROJECTION.search(_words(stack)))
    enough = min(MIN_AXIAL_SLICES, max(len(stack.frames) for stack in stacks))
    if any(_is_axial(stack) and len(stack.frames) >= enough for stack in stacks):
        stacks = _preferring(stacks, _is_axial)
    widest = max(stacks, key=lambda stack: stack.coverage_mm)
    least = min(SAME_COVERAGE * widest.coverage_mm, widest.coverage_mm - widest.slice_mm) + 1e-3
    stacks = _preferring(stacks, lambda stack: stack.coverage_mm >= least)
    return min(
        stacks, key=lambda stack: (_is_sharp(stack), round(stack.slice_mm, 2), -round(stack.coverage_mm))
    )


def describe(stack: Stack, among: list[Stack]) -> str:
    first, count = stack.first, len(stack.frames)
    modality = text(first.header.dataset, "Modality")
    facts = [f"{count} {modality[:4]} slices of {stack.slice_mm:.3g} mm over {stack.coverage_mm:.0f} mm"]
    facts += [] if _is_axial(stack) else ["not axial"]
    facts += ["sharp kernel"] if _is_sharp(stack) else []
    facts += [] if first.b_value is None else [f"b={first.b_value:g}"]
    facts += (
        [f"looks {role}"] if (role := _role_of(stack, MR_ROLES if modality == "MR" else CT_ROLES)) else []
    )
    times = [other.seconds for other in among if other.seconds is not None]
    if stack.seconds is not None and len(set(times)) > 1:
        facts.append(f"at {stack.seconds - min(times):.0f} s")
    return f"{stack.label} ({', '.join(facts)})"


def _options(stacks: list[Stack]) -> str:
    return listed([describe(stack, stacks) for stack in stacks], "; ")
