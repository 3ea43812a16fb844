from ._resample import resample as resample
