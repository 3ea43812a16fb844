"""The page frame, and the tables, pictures and plots that plugins fill it with."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
