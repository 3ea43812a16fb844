"""A lesion mask holds ISUP grades. Grade 1 is non-aggressive; 2 and above is aggressive."""

import math

import numpy as np

from medengine import InputError, Labels, io
from medengine_prostate.names import CLASSES

GRADES = {f"isup_{grade}": grade for grade in range(1, 6)}
# A lone value that is no grade, such as 255, is read as the first structure and then refused.
STRUCTURES = io.Structures(
    dict.fromkeys(["ungraded", *GRADES], ()), ({"ungraded": 255, **GRADES},), minor_share=math.inf
)


def lesion_classes(grades: Labels) -> Labels:
    """1 for non-aggressive and 2 for aggressive, as the patch networks count."""
    if grades.select("ungraded").array.any():
        raise InputError(f"{grades.source.name}: a lesion's value must be its ISUP grade, 1 to 5")
    mild, *aggressive = GRADES
    array = grades.select(mild).array + np.uint8(2) * grades.select(*aggressive).array
    return Labels(array, grades.grid, {name: value for value, name in enumerate(CLASSES, start=1)})
