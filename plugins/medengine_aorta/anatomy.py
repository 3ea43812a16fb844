"""The names that the aorta plugin's files share."""

BRANCHES = ("brachiocephalic", "left_carotid", "left_subclavian")
LABELS = {name: value for value, name in enumerate(("aorta", *BRANCHES), start=1)}
SEGMENTS = ("ascending", "arch", "descending")
POSITIONS = (
    "sinuses",
    "sinotubular_junction",
    "mid_ascending",
    "proximal_arch",
    "mid_arch",
    "proximal_descending",
    "mid_descending",
    "diaphragm",
    "abdominal",
)
LANDMARKS = ("valve", "brachiocephalic", "left_subclavian", "hiatus")
